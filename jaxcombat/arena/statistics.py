"""Summaries of a few noisy runs, as Agarwal et al. (2021) recommend them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000


class Estimate(NamedTuple):
    """An interquartile mean and its 95% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the middle half along the first axis. Under four values it is the mean."""
    ordered = np.sort(np.asarray(values, float), axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(axis=0)


def estimate(values: ArrayLike) -> Estimate:
    """From [runs, ...], with a percentile bootstrap over the runs. The draws are fixed."""
    values = np.asarray(values, float)
    draws = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    means = [interquartile_mean(values[draw]) for draw in draws]
    return Estimate(interquartile_mean(values), *np.quantile(means, [0.025, 0.975], axis=0))
