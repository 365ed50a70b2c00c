import json

import numpy as np
import pytest
from scipy import stats

import jaxcombat as jc


def report_of(**counts):
    outcomes = np.repeat([jc.Outcome[name].value for name in counts], list(counts.values()))
    ones = np.ones(len(outcomes), np.float32)
    return jc.Report(outcomes, 2 * ones, -3 * ones, np.full(len(outcomes), 40, np.int32))


@pytest.mark.parametrize("episodes", [1, 10, 37, 1024])
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 0.97, 1])
def test_intervals_are_wilsons(episodes, share):
    wins = round(share * episodes)
    report = report_of(WIN=wins, LOSS=episodes - wins)
    low, high = report.intervals["WIN"]
    expected = stats.binomtest(wins, episodes).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx(tuple(expected), abs=1e-7)
    assert 0 <= low <= report.win_rate <= high <= 1


def test_only_a_lock_is_a_win():
    report = report_of(WIN=1, LOSS=2, OPPONENT_CRASH=3, MUTUAL=4, TIMEOUT=10)
    assert report.win_rate == 0.05
    rates = {"LOSS": 0.1, "OPPONENT_CRASH": 0.15, "CRASH": 0, "MUTUAL": 0.2, "TIMEOUT": 0.5}
    assert report.rates == {"WIN": 0.05, **rates}


def test_the_summary_is_plain_json():
    summary = report_of(WIN=3, CRASH=1).summary()
    assert json.loads(json.dumps(summary)) == summary
    means = [summary[f"mean_{name}"] for name in ("return", "opponent_return", "length")]
    assert (summary["win_rate"], means) == (0.75, [2, -3, 40])


def test_it_prints_as_a_table_of_every_ending():
    lines = repr(report_of(WIN=75, CRASH=25)).splitlines()
    assert lines[1].split() == ["WIN", "75.0%", "65.7%", "to", "82.5%"]
    assert [line.split()[0] for line in lines[1:7]] == [ending.name for ending in jc.Outcome][1:]
