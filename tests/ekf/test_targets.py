"""Vector outputs, noise, masks and labels, against ridge regression and a textbook filter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from jax.flatten_util import ravel_pytree

from jaxcombat.ekf import ekf
from tests.ekf.helpers import NOISE, assert_close, flat, linear, problem, run


def test_vectors_noise_and_a_mask_give_weighted_ridge_regression(float64):
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(3, 45, 3)), random.normal(size=(3, 45, 2))
    noise, mask = random.uniform(0.1, 2, targets.shape), random.random(targets.shape) < 0.7
    targets[0, :5, 0], mask[1, 0] = np.nan, False
    design = np.c_[np.ones(135), inputs.reshape(135, 3)]
    weights = (mask * np.isfinite(targets) / noise).reshape(135, 2).T
    inputs[1, 0] = np.nan  # padding

    optimiser = ekf("full", prior_variance=0.3, forgetting=0.0)
    start = {"b": np.zeros(2), "w": np.zeros((3, 2))}
    params, state, _ = run(optimiser, start, linear, inputs, targets, noise=noise, mask=mask)
    variance = optimiser.predictive_variance(params, state, linear, design[:, 1:])
    for output, weight in enumerate(weights):
        inverse = np.linalg.inv(design.T * weight @ design + np.eye(4) / 0.3)
        expected = inverse @ design.T @ (weight * np.nan_to_num(targets[..., output].ravel()))
        assert_close(flat(params).reshape(4, 2)[:, output], expected)
        assert_close(variance[:, output], np.diag(design @ inverse @ design.T))


def bernoulli(logits, labels):
    chances = scipy.special.expit(logits)
    loss = -np.log(np.where(labels, chances, 1 - chances)).mean()
    return (
        labels - chances,
        np.diag(chances * (1 - chances)),
        np.diag(chances * (1 - chances)),
        loss,
    )


def categorical(logits, label):
    """The last class is left out, since the others determine it."""
    chances = scipy.special.softmax(logits)
    slope = np.diag(chances) - np.outer(chances, chances)
    residual = np.eye(3)[label] - chances
    return residual[:-1], slope[:-1], slope[:-1, :-1], -np.log(chances[label])


@pytest.mark.parametrize("moments", [bernoulli, categorical])
def test_labels_follow_the_textbook_filter(float64, moments):
    """It measures the labels' mean, whose noise is their variance under the model."""
    random = np.random.default_rng(0)
    params = random.normal(size=(3, 4)), random.normal(size=(4, 3))
    inputs = random.normal(size=(4, 6, 3))
    labels = random.random((4, 6, 3)) < 0.5 if moments is bernoulli else inputs.argmax(-1)

    def predict(params, x):
        return jnp.tanh(x @ params[0]) @ params[1]

    weights, unravel = ravel_pytree(params)
    logits = jax.jit(lambda w, x: predict(unravel(w), x))
    slopes, covariance = jax.jit(jax.jacfwd(logits)), 0.3 * np.eye(24)
    for x, y in zip(inputs, labels, strict=True):
        residual, links, noises, losses = zip(*map(moments, logits(weights, x), y), strict=True)
        jacobian = scipy.linalg.block_diag(*links) @ slopes(weights, x).reshape(-1, 24)
        covariance = 0.95 * covariance + (0.05 * 0.3 + 0.01) * np.eye(24)
        innovation = jacobian @ covariance @ jacobian.T + scipy.linalg.block_diag(*noises)
        gain, residual = covariance @ jacobian.T @ np.linalg.inv(innovation), np.ravel(residual)
        weights, covariance = weights + gain @ residual, covariance - gain @ jacobian @ covariance

    optimiser = ekf("full", likelihood=moments.__name__, **NOISE | {"observation_noise": 1.0})
    params, state, info = run(optimiser, params, predict, inputs, labels)
    assert_close(flat(params), weights)
    assert_close(state.covariance[0][0], covariance)
    assert_close(info.loss[-1], np.mean(losses))
    surprise = residual @ np.linalg.solve(innovation, residual) / len(residual)
    assert_close(info.normalised_innovation[-1], surprise)


@pytest.mark.parametrize("structure", ["full", "layer"])
def test_a_saturated_logit_learns_from_a_label_that_it_gets_wrong(structure):
    optimiser, arguments = (
        ekf(structure, likelihood="categorical"),
        (np.ones((1, 1, 1)), np.ones((1, 1))),
    )
    params, state, _ = run(optimiser, np.array([[200.0, -200.0]]), lambda w, x: x @ w, *arguments)
    assert state.skipped == 0
    np.testing.assert_allclose(params, [[199.9, -199.9]], rtol=1e-6)


def test_a_batch_that_is_all_masked_changes_no_weight_and_is_not_a_skip():
    _, inputs, targets = problem()
    start, mask = {"b": 0.0, "w": np.ones(3)}, np.zeros(targets.shape, bool)
    params, state, _ = run(ekf("layer"), start, linear, inputs, targets, mask=mask)
    assert_close(flat(params), flat(start))
    assert state.skipped == 0
