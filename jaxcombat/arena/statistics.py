"""Summaries of a few noisy runs, and ratings.

Ratings are on the Elo scale: the Bradley-Terry model, fitted to all fights at once. A pilot rated
d above another is expected to score 1 / (1 + 10^(-d / 400)) against it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxcombat.game.rules import Outcome

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(values: ArrayLike) -> Estimate:
    """The mean of the middle half of [runs, ...], NaN apart. Under four runs it is the mean.

    The interval is Yuen's for trimmed means. A bootstrap's is far too narrow with few seeds.
    """
    from scipy.special import stdtrit  # slow to import, and needed only here

    values = np.asarray(values, float)
    count = np.isfinite(values).sum(0)
    cut, kept = count // 4, count - count // 4 * 2
    edges = np.take_along_axis(np.sort(values, 0), np.array([cut, cut + kept - 1]), 0)
    clipped = np.clip(values, *edges)
    middle = (np.nansum(clipped, 0) - cut * edges.sum(0)) / kept
    error = np.sqrt(count * np.nanvar(clipped, 0) / np.maximum(kept * (kept - 1), 1))
    reach = error * stdtrit(np.maximum(kept - 1, 1), 0.975)
    return Estimate(middle, middle - reach, middle + reach)


MEAN_RATING = 1000.0
_PER_LOGIT = 400 / math.log(10)
# Each pilot is credited with this many starts won against each other one (Jeffreys's prior).
# Without it, one that never loses would have an infinite rating.
_PRIOR = 0.5


def score(outcomes: np.ndarray) -> np.ndarray:
    """1 if only the other side is out, 0 if only own is, and otherwise a half."""
    won = np.isin(outcomes, [Outcome.WIN, Outcome.OPPONENT_CRASH])
    lost = np.isin(outcomes, [Outcome.LOSS, Outcome.CRASH])
    return 0.5 + 0.5 * won - 0.5 * lost


def lead(won: np.ndarray, conceded: np.ndarray) -> np.ndarray:
    """How far one pilot is rated above another, from the points that each took from the other."""
    return _PER_LOGIT * np.log((won + _PRIOR) / (conceded + _PRIOR))


def fit(points: np.ndarray) -> np.ndarray:
    """The likeliest ratings [..., n], from the points [..., n, n] that row took from column."""
    count = points.shape[-1]
    games, logits = points + points.swapaxes(-1, -2), np.zeros(points.shape[:-1])
    for _ in range(200):  # Newton's method, which as a rule needs about ten steps
        expected = 1 / (1 + np.exp(logits[..., None, :] - logits[..., :, None]))
        slope = (points - games * expected).sum(-1)
        weights = games * expected * expected.swapaxes(-1, -2)
        # Only differences matter. The constant pins the mean, and makes the matrix invertible.
        curvature = np.eye(count) * weights.sum(-1, keepdims=True) - weights + 1
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        size = np.abs(step).max(-1, keepdims=True)
        logits += step / np.maximum(size, 1)  # a longer step could overshoot
        if size.max() < 1e-6:
            break
    return MEAN_RATING + _PER_LOGIT * logits


def rate(scores: np.ndarray) -> Estimate:
    """Ratings [n] and 95% intervals, from row's score against column on each start [n, n, starts].

    All fights from one start share its luck, so the bootstrap reweights whole starts. It is
    Rubin's Bayesian one, with the prior among its data: the plain one would give a pilot that
    never lost an interval of no width. The draws are fixed.
    """
    rng = np.random.default_rng(0)
    points = [scores @ rng.exponential(size=scores.shape[-1]) for _ in range(RESAMPLES)]
    resampled = fit(points + rng.gamma(_PRIOR, size=np.shape(points)))
    return Estimate(fit(scores.sum(-1) + _PRIOR), *np.quantile(resampled, [0.025, 0.975], axis=0))
