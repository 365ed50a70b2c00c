"""The filter against filterpy, ridge regression, the dense formula and finite differences."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.kalman import ExtendedKalmanFilter
from jax.flatten_util import ravel_pytree

from benchmarks.ekf import degenerate_run, fit_raw, health, raw_states
from jaxcombat.checks import largest_value
from jaxcombat.ekf import ekf, kalman, raise_if_stalled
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

STRUCTURES = ["full", "layer", "neuron", "diagonal"]


def test_full_covariance_agrees_with_filterpy(float64):
    batch = 67  # two slices, one of them padded
    params, inputs, targets = problem(steps=10, batch=batch)
    weights, unravel = ravel_pytree(params)
    outputs = jax.jit(jax.vmap(lambda w, x: network(unravel(w[:, 0]), x), (None, 0)))
    jacobian = jax.jit(jax.jacfwd(outputs))
    textbook = ExtendedKalmanFilter(dim_x=weights.size, dim_z=batch)
    textbook.x = np.array(weights)[:, None]
    textbook.P, textbook.Q, textbook.R = 0.3 * textbook.P, 0.01 * textbook.Q, 0.5 * textbook.R
    innovations = []
    for x, y in zip(np.array(inputs), np.array(targets), strict=True):
        textbook.predict()
        textbook.update(
            y[:, None],
            lambda w, x=x: np.array(jacobian(w, x))[..., 0],
            lambda w, x=x: np.array(outputs(w, x))[:, None],
        )
        innovations.append((textbook.y.T @ np.linalg.solve(textbook.S, textbook.y)).item() / batch)

    optimiser = ekf("full", **NOISE | {"forgetting": 0.0})
    params, state, info = run(optimiser, params, network, inputs, targets)
    assert_close(flat(params), textbook.x[:, 0])
    assert_close(state.covariance[0][0], textbook.P)
    assert_close(info.normalised_innovation, innovations)
    assert_close(info.loss[-1], np.mean(textbook.y**2))
    assert_close(info.min_variance[-1], textbook.P.diagonal().min())
    assert_close(info.max_variance[-1], textbook.P.diagonal().max())


@pytest.mark.parametrize("structure", ["layer", "neuron"])
def test_a_linear_model_is_ridge_regression(float64, structure):
    _, inputs, targets = problem(steps=8)
    optimiser = ekf(structure, prior_variance=0.3, observation_noise=0.5, forgetting=0.0)
    params, state, _ = run(optimiser, {"w": np.zeros(3), "b": 0.0}, linear, inputs, targets)

    design = np.c_[np.ones(40), inputs.reshape(40, 3)]
    inverse = np.linalg.inv(design.T @ design + 0.5 / 0.3 * np.eye(4))
    assert_close(flat(params), inverse @ design.T @ targets.ravel())
    variance = optimiser.predictive_variance(params, state, linear, design[:, 1:])
    assert_close(variance, 0.5 * np.diag(design @ inverse @ design.T))


@pytest.mark.parametrize(("structure", "shape"), [("neuron", (3, 1)), ("diagonal", (1, 1))])
def test_one_block_equals_full(float64, structure, shape):
    _, inputs, targets = problem()
    arguments = np.ones(shape), lambda w, x: jnp.tanh(x[: len(w)] @ w)[0], inputs, targets
    blocked, full = (run(ekf(name, **NOISE), *arguments) for name in (structure, "full"))
    assert_close(flat(blocked), flat(full))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_gradients_agree_with_finite_differences(float64, structure):
    params, inputs, targets = problem()
    targets = targets.at[0, 0].set(np.nan).at[1].set(np.nan)  # a row left out, and a step skipped

    def loss(optimiser, params, shift):
        params, state, _ = run(optimiser, params, network, inputs, targets + shift)
        variance = optimiser.predictive_variance(params, state, network, inputs[0])
        return network(params, jnp.ones(3)) ** 2 + variance.sum()

    assert_gradient_is_right(loss, ekf(structure, **NOISE), params, np.zeros(targets.shape))


def test_strips_do_not_change_the_result(float64, monkeypatch):
    params, inputs, targets = problem()
    whole = run(ekf(**NOISE), params, network, inputs, targets)
    monkeypatch.setattr(kalman, "STRIP_SIZE", 20)
    kalman._in_slices.clear_cache()
    in_strips = run(ekf(**NOISE), params, network, inputs, targets)
    kalman._in_slices.clear_cache()
    assert_close(flat(in_strips), flat(whole))


def test_float32_covariance_stays_healthy_on_degenerate_data():
    report = health(degenerate_run(ekf("full"), steps=500))
    assert report["skipped"] == 0
    assert report["asymmetry"] < 1e-6
    assert report["least eigenvalue"] > 0
    assert report["greatest eigenvalue"] < 0.101


@pytest.mark.parametrize("structure", ["layer", "full"])
def test_float32_learns_from_raw_states_as_float64_does(structure):
    inputs, targets = raw_states()
    inputs, targets = inputs[:150], targets[:150]
    for scale in (1e-7, 1.0):  # the largest inputs are then about 0.001 and 10,000
        state, info = fit_raw(ekf(structure), scale * inputs, targets)
        assert state.skipped == 0
        assert info.min_variance.min() > 0
    if structure != "layer":
        assert health(state)["least eigenvalue"] > 0
    with jax.enable_x64():
        _, exact = fit_raw(ekf(structure), inputs, targets)
        assert exact.loss.dtype == np.float64
    assert np.mean(np.array(info.loss[-50:])) < 2 * np.mean(np.array(exact.loss[-50:]))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_memory_grows_no_faster_than_the_batch(structure):
    params, optimiser = problem()[0], ekf(structure)

    def largest_array(batch):
        arguments = params, optimiser.init(params), network, np.ones((batch, 3)), np.ones(batch)
        return largest_value(jax.make_jaxpr(lambda: optimiser.update(*arguments))().jaxpr)

    assert largest_array(4096) <= 16 * largest_array(256)


def test_full_forgetting_freezes_the_covariance():
    params, inputs, targets = problem()
    optimiser = ekf(forgetting=1.0)
    together, _, _ = run(optimiser, params, network, inputs, targets)
    afresh = jax.jit(lambda w, *batch: optimiser.update(w, optimiser.init(w), network, *batch)[0])
    for batch in zip(inputs, targets, strict=True):
        params = afresh(params, *batch)
    np.testing.assert_allclose(flat(together), flat(params), atol=1e-5)


@pytest.mark.parametrize("structure", ["layer", "neuron"])
def test_bad_steps_are_skipped_and_counted(structure):
    params, inputs, targets = problem(steps=5)
    inputs, targets = inputs.at[1, 0, 0].set(np.inf), targets.at[2::2].set(np.nan)
    moved, state, info = run(ekf(structure, **NOISE), params, network, inputs, targets)
    good = np.array([0, 3])
    expected, clean, _ = run(ekf(structure, **NOISE), params, network, inputs[good], targets[good])
    np.testing.assert_allclose(flat(moved), flat(expected), atol=1e-6)
    np.testing.assert_allclose(flat(state.covariance), flat(clean.covariance), atol=1e-6)
    assert info.skipped.tolist() == [0, 1, 2, 2, 3]
    assert info.consecutive_skipped.tolist() == [0, 1, 2, 0, 1]
    raise_if_stalled(state, limit=2)
    with pytest.raises(FloatingPointError, match="skipped 2 steps in a row"):
        raise_if_stalled(info, limit=2)


def test_a_failed_cholesky_is_skipped():
    params, inputs, targets = problem()
    state = ekf().init(params)
    broken = state.replace(covariance=jax.tree.map(lambda block: -100 * block, state.covariance))
    moved, after, info = ekf().update(params, broken, network, inputs[0], targets[0])
    assert info.skipped == 1
    np.testing.assert_array_equal(
        flat((moved, after.covariance)), flat((params, broken.covariance))
    )


def test_settings_are_vmapped_and_changed_without_tracing_again():
    params, inputs, targets = problem()
    traces = []

    def predict(params, x):
        traces.append(1)
        return network(params, x)

    @jax.jit
    def last_loss(optimiser):
        return run(optimiser, params, predict, inputs, targets)[2].loss[-1]

    separate = [last_loss(ekf(observation_noise=noise)) for noise in (0.5, 2.0)]
    assert len(traces) == 1
    swept = jax.vmap(lambda noise: last_loss(ekf(observation_noise=noise)))(jnp.array([0.5, 2.0]))
    np.testing.assert_allclose(swept, separate, rtol=1e-4)
    assert separate[0] != separate[1]


def test_the_state_survives_savez(tmp_path):
    state = ekf().init(problem()[0])
    name = jax.tree_util.keystr
    np.savez(tmp_path / "s.npz", **{name(p): leaf for p, leaf in jax.tree.leaves_with_path(state)})
    with np.load(tmp_path / "s.npz") as stored:
        loaded = jax.tree.map_with_path(lambda path, _: stored[name(path)], state)
    np.testing.assert_array_equal(flat(loaded), flat(state))


def test_half_precision_weights_get_a_float32_covariance():
    _, inputs, targets = problem()
    model = nn.Dense(1, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16)
    params = model.init(jax.random.key(0), inputs[0, 0])
    moved, state, _ = run(ekf(), params, lambda p, x: model.apply(p, x)[0], inputs, targets)
    assert moved["params"]["kernel"].dtype == jnp.bfloat16
    assert state.covariance[0].dtype == jnp.float32
    assert state.skipped == 0


@pytest.mark.parametrize("structure", ["layer", "neuron"])
def test_every_product_of_the_filter_has_the_highest_precision(structure):
    params, inputs, targets = problem()

    def predict(weights, x):  # with no product of its own
        return jnp.sum(weights * x)

    def learn(optimiser, weights):
        arguments = predict, inputs[0]
        weights, state, _ = optimiser.update(
            weights, optimiser.init(weights), *arguments, targets[0]
        )
        return optimiser.predictive_variance(weights, state, *arguments).sum() + weights.sum()

    program = jax.jit(jax.value_and_grad(learn)).lower(ekf(structure), params[0][0][:, 0])
    products = [line for line in program.as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
