"""The layer form: exact where it can be, and safe where it cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.ekf import batches
from benchmarks.ekf import problem as q_network
from jaxcombat.ekf import ekf, layer
from tests.ekf.helpers import (
    NOISE,
    assert_close,
    assert_gradient_is_right,
    flat,
    linear,
    network,
    problem,
    run,
)


def shared(params, x):
    """Linear too, but the kernel is used twice, so the filter cannot see its two factors."""
    return linear(params, x) + x @ (0 * params["w"])


@pytest.mark.parametrize("predict", [linear, shared])
def test_it_equals_the_full_form_where_the_product_is_exact(float64, predict):
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(6, 150, 3)), random.normal(size=(6, 150, 2))
    noise = random.uniform(0.5, 2, (6, 150, 1)) * np.array([1.0, 4.0])
    extras = {"noise": noise, "mask": random.random((6, 150)) < 0.8}
    start = {"w": random.normal(size=(3, 2)), "b": np.zeros(2)}

    def results(optimiser):
        params, state, _ = run(optimiser, start, predict, inputs, targets, **extras)
        variance = jax.jit(lambda: optimiser.predictive_variance(params, state, predict, inputs[0]))
        return flat((params, variance()))

    assert_close(results(ekf("layer", forgetting=0.0)), results(ekf("full", forgetting=0.0)))


@pytest.mark.parametrize("widest", [1024, 1])
def test_forgetting_gives_ridge_regression_with_fading_weights(float64, monkeypatch, widest):
    monkeypatch.setattr(layer, "WIDEST", widest)  # one-hot inputs make a diagonal exact too
    random = np.random.default_rng(0)
    inputs, targets = np.eye(3)[random.integers(3, size=(5, 8))], random.normal(size=(5, 8, 2))
    optimiser = ekf("layer", prior_variance=0.3, forgetting=0.2)
    params, state, _ = run(optimiser, np.zeros((3, 2)), lambda w, x: x @ w, inputs, targets)

    information, weights = np.eye(3) / 0.3, np.zeros((3, 2))
    for x, y in zip(inputs, targets, strict=True):
        information = 0.8 * information + 0.2 * np.eye(3) / 0.3 + x.T @ x
        weights += np.linalg.solve(information, x.T @ (y - x @ weights))
    assert_close(params, weights)
    variance = optimiser.predictive_variance(params, state, lambda w, x: x @ w, np.eye(3))
    assert_close(variance[:, 0], 1 / information.diagonal())


def test_gradients_pass_through_sampled_rows_and_kept_bases(float64, monkeypatch):
    monkeypatch.setattr(layer, "SMALL_MODEL", 0)
    monkeypatch.setattr(layer, "SAMPLED_ROWS", 3)
    params, inputs, targets = problem(steps=9)

    def loss(optimiser, params, targets):
        return network(run(optimiser, params, network, inputs, targets)[0], jnp.ones(3)) ** 2

    assert_gradient_is_right(loss, ekf("layer", **NOISE), params, targets)


def test_a_step_that_overflows_damps_the_next():
    inputs, targets = np.ones((40, 1)), np.full((40, 1), 1000.0)
    params, _, info = run(ekf("layer"), np.zeros(()), lambda w, x: jnp.exp(w * x), inputs, targets)
    assert info.skipped[0] == 1
    assert info.consecutive_skipped[-1] == 0
    assert params > 0


def test_it_learns_across_a_wide_range_of_settings():
    params, predict = q_network(32)
    inputs, targets = batches(150, 256)
    learn = jax.jit(lambda optimiser: run(optimiser, params, predict, inputs, targets)[2])
    for prior in (0.01, 1.0, 1e4):
        for forgetting in (0.0, 0.05, 1.0):
            info = learn(ekf("layer", prior_variance=prior, forgetting=forgetting))
            assert info.skipped[-1] == 0
            assert info.loss[-10:].mean() < 0.2 * targets.var(), (prior, forgetting)
