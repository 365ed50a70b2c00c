import numpy as np
import pytest
from scipy import stats

from jaxcombat.arena.statistics import estimate, interquartile_mean


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 5, 7, 8, 16, 33])
def test_the_interquartile_mean_is_scipys_trimmed_mean(runs):
    values = np.random.default_rng(runs).standard_cauchy((runs, 3, 2))
    np.testing.assert_allclose(interquartile_mean(values), stats.trim_mean(values, 0.25, axis=0))


def test_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(0).lognormal(size=(24, 3)) * [1, 10, 100]

    def trimmed(sample, axis):
        return stats.trim_mean(sample, 0.25, axis=axis)

    low, high = stats.bootstrap((values,), trimmed, method="percentile", rng=1).confidence_interval
    ours = estimate(values)
    np.testing.assert_allclose(ours.value, trimmed(values, 0))
    # Both are random. An interval of 90% would be off by 8% of the width at each end.
    assert np.all(np.abs([ours.low - low, ours.high - high]) < 0.06 * (high - low))


def test_an_estimate_repeats_and_one_run_has_no_spread():
    assert estimate([1, 5, 2, 9, 4]) == estimate([1, 5, 2, 9, 4])
    assert estimate([3.0]) == (3, 3, 3)


@pytest.mark.parametrize("runs", [2, 3, 4, 5, 8, 9, 12])
def test_the_interval_covers_the_truth_with_few_runs_too(runs):
    _, low, high = estimate(np.random.default_rng(runs).normal(size=(runs, 1000)))
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.97
