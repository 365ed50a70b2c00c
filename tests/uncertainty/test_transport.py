import jax
import numpy as np
import pytest
from scipy import optimize, spatial, stats

import jaxcombat as jc
from jaxcombat.uncertainty.deviations import SCALE
from jaxcombat.uncertainty.transport import worst_law


def lowest_mean(values, cost, weights, radius):
    """The linear programme over all transport plans."""
    samples, candidates = cost.shape
    rows = np.kron(np.eye(samples), np.ones(candidates))
    return optimize.linprog(np.tile(values, samples), [cost.ravel()], [radius], rows, weights).fun


@pytest.mark.parametrize("radius", [0.0, 1e-3, 0.3, 1.5, 100.0])
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-7), (False, 1e-4)])
def test_the_worst_law_is_the_linear_programmes_and_lies_in_the_ball(radius, x64, tolerance):
    for seed in range(8):
        generator = np.random.default_rng(seed)
        candidates, weights = generator.normal(size=(15, 6)), generator.dirichlet(np.ones(6))
        values = generator.normal(size=15)
        if seed % 2:  # ties, and a sample that appears twice
            values, candidates[1] = values.round(), candidates[0]
            values[1] = values[0]
        cost = spatial.distance.cdist(candidates[:6], candidates)
        with jax.enable_x64(x64):
            chances = np.asarray(jax.jit(worst_law)(values, cost, weights, radius), float)
        assert chances.min() >= 0
        assert chances.sum() == pytest.approx(1, abs=tolerance)
        optimum = lowest_mean(values, cost, weights, radius)
        assert chances @ values == pytest.approx(optimum, abs=tolerance)
        distance = stats.wasserstein_distance_nd(candidates[:6], candidates, weights, chances)
        assert distance <= radius + tolerance


@pytest.mark.parametrize("sizes", [(30, 30), (20, 31), (5, 5000), (1, 9)])
def test_the_distance_along_one_axis_is_the_closed_form(sizes):
    first, second = (
        np.random.default_rng(size + i).normal(i, 1, size) for i, size in enumerate(sizes)
    )
    sets = (np.outer(speeds, [0, 0, 0, 1, 0, 0]) for speeds in (first, second))
    expected = stats.wasserstein_distance(first, second) / SCALE.speed
    assert jc.wasserstein(*sets) == pytest.approx(expected)


def test_unequal_sets_are_as_far_as_scipy_finds_them():
    first, second = np.split(np.random.default_rng(0).normal(size=(40, 6)), [17])
    expected = stats.wasserstein_distance_nd(first, second)
    assert jc.wasserstein(first * SCALE, second * SCALE) == pytest.approx(expected)


def test_a_shifted_set_is_as_far_as_its_shift_in_scales():
    samples = np.random.default_rng(0).normal(size=(50, 6)) * SCALE
    assert jc.wasserstein(samples, samples + np.array([6, 0, 0, 0, 0.012, 0])) == pytest.approx(5)


def test_empty_and_huge_sets_are_refused():
    with pytest.raises(ValueError, match="at least one sample"):
        jc.wasserstein(np.zeros((0, 6)), np.zeros((3, 6)))
    with pytest.raises(ValueError, match="too large"):
        jc.wasserstein(np.zeros((10**5, 6)), np.zeros((10**5, 6)))
