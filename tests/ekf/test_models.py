"""Blocks and fast paths on awkward models, against the dense formula with P masked."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.flatten_util import ravel_pytree

from jaxcombat.ekf import ekf
from jaxcombat.ekf import jacobian as linearisation
from jaxcombat.ekf.blocks import find_groups
from tests.ekf.helpers import assert_close, problem, run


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
        outputs, jacobians = map(np.array, reference(weights, inputs))
        covariance, step = 0.95 * covariance + (0.05 * 0.3 + 0.01) * identity, 0 * identity[0]
        for rows in np.array_split(np.arange(batch), -(-batch // 64)):
            jacobian = jacobians[rows]
            innovation = jacobian @ covariance @ jacobian.T + np.eye(len(rows))
            gain = covariance @ jacobian.T @ np.linalg.inv(innovation)
            step += gain @ (targets[rows] - outputs[rows] - jacobian @ step)
            covariance = mask * (covariance - gain @ jacobian @ covariance)
        weights = weights + step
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
    assert_matches_dense_formula("neuron", *build(plain), batch=131)


@pytest.mark.parametrize("product", [lambda w, x: w @ x, lambda w, x: x @ w.T])
def test_a_square_kernel_applied_transposed(float64, product):
    def predict(params, x):
        return jnp.sum(jnp.sin(product(params["kernel"], x[0]) + params["bias"]))

    assert_matches_dense_formula("neuron", build(used_twice)[0]["params"]["Dense_0"], predict)


def test_dense_layers_take_the_fast_path():
    params, predict = build(plain)
    groups = find_groups("neuron", params)
    model = linearisation.Model(predict, params, np.ones((5, 3, 4)), groups)
    jacobians = jax.eval_shape(lambda: model.jacobians(slice(None), jnp.ones((5, 1))))
    assert [type(jacobian) for jacobian in jacobians] == [linearisation.Outer] * 3


def test_leaves_without_flax_names():
    params = {
        "empty": np.zeros((0, 3)),
        "heads": (np.zeros((5, 2, 3)), np.zeros((2, 3))),
        "scaled": (np.zeros((4, 6)), 1.0),
        "vector": np.zeros(7),
    }
    shapes = [block.shape for block in ekf().init(params).covariance]
    assert shapes == [(6, 6, 6), (6, 4, 4), (1, 1, 1), (1, 7, 7)]


def as_nnx(layers):
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))
    dense = [nnx.Linear(*kernel.shape, rngs=nnx.Rngs(0)) for kernel, _ in layers]
    for module, (kernel, bias) in zip(dense, layers, strict=True):
        module.kernel, module.bias = nnx.Param(kernel), nnx.Param(bias)
    graph, state = nnx.split(nnx.Sequential(dense[0], jnp.tanh, dense[1], jnp.tanh, dense[2]))
    return state, lambda state, x: nnx.merge(graph, state)(x)[0]


def named(*paths):
    """Lay out three kernels and their biases under these paths."""

    def predict(params, x):
        w1, b1, w2, b2, w3, b3 = map(flatten_dict(params, sep="/").get, paths)
        return (jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3)[0]

    def lay_out(layers):
        arrays = dict(zip(paths, jax.tree.leaves(layers), strict=True))
        return unflatten_dict(arrays, sep="/"), predict

    return lay_out


LINEN = named(*(f"Dense_{i}/{name}" for i in range(3) for name in ("kernel", "bias")))
LAYOUTS = {
    "flat": named("w1", "b1", "w2", "b2", "w3", "b3"),
    "by kind": named("w/in", "b/in", "w/middle", "b/middle", "w/out", "out_bias"),
    "misleading": named("w1", "b2", "w2", "b1", "a", "z"),
    "nnx": as_nnx,
}


@functools.cache
def learned(lay_out):
    random = np.random.default_rng(0)
    sizes = (3, 4), (4, 4), (4, 1)
    layers = [tuple(jnp.array(random.normal(size=s)) for s in (size, size[1])) for size in sizes]
    _, inputs, targets = problem()
    params, predict = lay_out(layers)
    params, _, _ = run(ekf(), params, predict, inputs, targets)
    return jax.vmap(predict, (None, 0))(params, inputs[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_follow_the_layers_whatever_their_names(float64, layout):
    assert_close(learned(LAYOUTS[layout]), learned(LINEN))
