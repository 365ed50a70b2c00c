import numpy as np
import pytest
from scipy import stats

from jaxcombat.arena.statistics import estimate


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 5, 7, 8, 16, 33])
def test_the_interquartile_mean_is_scipys_trimmed_mean(runs):
    values = np.random.default_rng(runs).standard_cauchy((runs, 3, 2))
    np.testing.assert_allclose(estimate(values).value, stats.trim_mean(values, 0.25, axis=0))


def test_the_interval_is_scipys_for_trimmed_means():
    values = np.random.default_rng(0).lognormal(size=400)
    ours = estimate(values)
    theirs = stats.mstats.trimmed_mean_ci(values, limits=(0.25, 0.25))
    np.testing.assert_allclose(ours[1:] - ours.value, theirs - ours.value, rtol=0.005)


def test_an_estimate_repeats_and_one_run_has_no_spread():
    assert estimate([1, 5, 2, 9, 4]) == estimate([1, 5, 2, 9, 4])
    assert estimate([3.0]) == (3, 3, 3)


@pytest.mark.parametrize("runs", [2, 3, 4, 5, 8, 9, 12])
def test_the_interval_covers_the_truth_with_few_runs_too(runs):
    _, low, high = estimate(np.random.default_rng(runs).normal(size=(runs, 1000)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.975
