"""Blocks and fast paths on awkward models, against the dense formula with P masked."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxcombat.ekf import ekf
from jaxcombat.ekf.blocks import find_groups
from jaxcombat.ekf.jacobian import OuterJacobian, linearise


def plain(x):
    return nn.Dense(2)(nn.relu(nn.Dense(3, use_bias=False)(nn.tanh(nn.Dense(4)(x[0])))))


def used_twice(x):
    layer = nn.Dense(4)
    return layer(nn.tanh(layer(x[0])))


def tied(x):
    layer = nn.Dense(4)
    return nn.tanh(layer(x[0])) @ layer.variables["params"]["kernel"].T


def bias_used_again(x):
    layer = nn.Dense(4)
    return nn.tanh(layer(x[0])) * layer.variables["params"]["bias"]


def over_a_sequence(x):
    return nn.tanh(nn.Dense(4)(x))


def unused_layer(x):
    nn.Dense(2)(x[0])
    return nn.Dense(2)(x[1])


def normalised(x):
    return nn.Dense(2)(nn.LayerNorm()(nn.Dense(3)(x[0])))


def convolution(x):
    return nn.tanh(nn.Conv(3, (2,))(x))


def recurrent(x):
    return nn.RNN(nn.LSTMCell(2, param_dtype=jnp.float64))(x[None])


def embedding(x):
    return nn.Embed(3, 2)((x[0] > 0).astype(int))


class Model(nn.Module):
    layers: object

    @nn.compact
    def __call__(self, x):
        return jnp.sum(jnp.sin(self.layers(x)))


def build(layers):
    """Random float64 weights, so that no bias is zero, and the model's `predict`."""
    model, random = Model(layers), np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((3, 4)))
    return jax.tree.map(lambda leaf: random.normal(size=leaf.shape) / 2, shapes), model.apply


def block_labels(structure, params):
    """One label per weight, written from Flax's names: equal labels share a block."""
    labels = []
    for path, leaf in jax.tree.leaves_with_path(params):
        alone = structure == "diagonal" or path[-1].key == "embedding"
        for index in np.ndindex(leaf.shape):
            labels.append(str((path, index) if alone else (path[:-1], index[-1])))
    return np.array(labels)


def assert_matches_dense_formula(structure, params, predict, batch=5):
    random = np.random.default_rng(1)
    labels = block_labels(structure, params)
    mask, identity = labels[:, None] == labels, np.eye(len(labels))
    weights, unravel = ravel_pytree(params)
    reference = jax.jit(
        jax.vmap(jax.value_and_grad(lambda w, x: predict(unravel(w), x)), (None, 0))
    )
    covariance = 0.3 * identity

    optimiser = ekf(structure, prior_variance=0.3, process_noise=0.01, forgetting=0.05)
    update = jax.jit(lambda params, state, x, y: optimiser.update(params, state, predict, x, y))
    state = optimiser.init(params)
    for _ in range(3):
        inputs, targets = random.normal(size=(batch, 3, 4)), random.normal(size=batch)
        params, state, _ = update(params, state, inputs, targets)
        outputs, jacobian = map(np.array, reference(weights, inputs))
        covariance = 0.95 * covariance + (0.05 * 0.3 + 0.01) * identity
        innovation = jacobian @ covariance @ jacobian.T + np.eye(batch)
        gain = covariance @ jacobian.T @ np.linalg.inv(innovation)
        weights = weights + gain @ (targets - outputs)
        covariance = mask * (covariance - gain @ jacobian @ covariance)
    np.testing.assert_allclose(ravel_pytree(params)[0], weights, rtol=0, atol=1e-9)

    _, jacobian = reference(weights, inputs)
    variance = jax.jit(lambda: optimiser.predictive_variance(params, state, predict, inputs))()
    np.testing.assert_allclose(variance, np.diag(jacobian @ covariance @ jacobian.T), atol=1e-9)


@pytest.mark.parametrize(
    "layers",
    [
        plain,
        used_twice,
        tied,
        bias_used_again,
        over_a_sequence,
        unused_layer,
        normalised,
        convolution,
        recurrent,
        embedding,
    ],
)
def test_per_neuron_blocks(float64, layers):
    assert_matches_dense_formula("neuron", *build(layers))


def test_diagonal_blocks(float64):
    assert_matches_dense_formula("diagonal", *build(plain))


def test_a_large_batch(float64):
    assert_matches_dense_formula("neuron", *build(plain), batch=130)


def test_a_jitted_predict(float64):
    params, predict = build(plain)
    assert_matches_dense_formula("neuron", params, jax.jit(predict))


@pytest.mark.parametrize("product", [lambda w, x: w @ x, lambda w, x: x @ w.T])
def test_a_square_kernel_applied_transposed(float64, product):
    def predict(params, x):
        return jnp.sum(jnp.sin(product(params["kernel"], x[0]) + params["bias"]))

    assert_matches_dense_formula("neuron", build(used_twice)[0]["params"]["Dense_0"], predict)


def test_dense_layers_take_the_fast_path():
    params, predict = build(plain)
    groups = find_groups("neuron", params)
    _, jacobians = jax.eval_shape(lambda: linearise(predict, params, np.ones((5, 3, 4)), groups))
    assert [type(jacobian) for jacobian in jacobians] == [OuterJacobian] * 3


def test_leaves_without_flax_names():
    params = {
        "empty": np.zeros((0, 3)),
        "heads": (np.zeros((5, 2, 3)), np.zeros((2, 3))),
        "scaled": (np.zeros((4, 6)), 1.0),
        "vector": np.zeros(7),
    }
    shapes = [block.shape for block in ekf().init(params).covariance]
    assert shapes == [(6, 6, 6), (6, 4, 4), (1, 1, 1), (1, 7, 7)]
