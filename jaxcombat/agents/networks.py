"""The default networks. Each is written for one sample."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat.checks import require_count

# Uniform, since the usual truncated normal takes longer to compile.
_INITIAL = nn.initializers.lecun_uniform()


@jax.custom_vjp
def _product(inputs: Array, kernel: Array) -> Array:
    """`inputs @ kernel`, with a gradient that is faster on a CPU.

    XLA gives a product with a transposed left side, as a kernel's gradient is, to a library
    that is slower than its usual one. Transposing first costs less than that loses.
    """
    return inputs @ kernel


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    rows, row_cotangents = (array.reshape(-1, array.shape[-1]) for array in (inputs, cotangent))
    return cotangent @ kernel.T, once(rows.T) @ row_cotangents


_product.defvjp(lambda *saved: (_product(*saved), saved), _product_backward)


def _dense(size: int, name: str) -> nn.Dense:
    return nn.Dense(
        size,
        kernel_init=_INITIAL,
        name=name,
        dot_general=lambda x, kernel, *_, **__: _product(x, kernel),
    )


def checked_sizes(hidden_sizes: Any) -> tuple[int, ...]:
    if not isinstance(hidden_sizes, tuple | list):
        raise TypeError(f"hidden_sizes is a tuple such as (64, 64), not {hidden_sizes!r}.")
    for size in hidden_sizes:
        require_count("Each of hidden_sizes", size)
    return tuple(hidden_sizes)


class MLP(nn.Module):
    outputs: int
    hidden_sizes: tuple[int, ...] = (128, 128)

    @nn.compact
    def __call__(self, features: Array) -> Array:
        for index, size in enumerate(self.hidden_sizes):
            layer = _dense(size, name=f"hidden_{index}")
            features = nn.relu(layer(features))
        return _dense(self.outputs, name="output")(features)


class Critic(nn.Module):
    hidden_sizes: tuple[int, ...] = (128, 128)

    @nn.compact
    def __call__(self, features: Array, action: Array) -> Array:
        return MLP(1, self.hidden_sizes, name="layers")(jnp.concatenate([features, action], -1))


class Recurrent(NamedTuple):
    cell: Array  # [..., size]
    hidden: Array  # [..., size]


class LSTM(nn.Module):
    """An LSTM over a sequence. With size 0 it has no weights, no state and no cost.

    Flax's cell multiplies by the input weights once per step. Here one product serves all steps.
    """

    size: int

    def blank(self, *batch: int) -> Recurrent:
        return Recurrent(*jnp.zeros((2, *batch, self.size), jnp.float32))

    @nn.compact
    def __call__(
        self, state: Recurrent, inputs: Array, done: Array | None = None
    ) -> tuple[Recurrent, Array]:
        """From inputs [time, ..., features], the last state and outputs [time, ..., size].

        It forgets everything after a step at which `done` [time, ...] holds.
        """
        if self.size == 0:
            return state, inputs[..., :0]
        drives = _dense(4 * self.size, name="input")(inputs)
        feedback = self.param("feedback", _INITIAL, (self.size, 4 * self.size), jnp.float32)

        def step(state: Recurrent, now: tuple[Array, Any]) -> tuple[Recurrent, Array]:
            drive, forgets = now
            gates = drive + _product(state.hidden, feedback)
            admit, keep, emit, candidate = jnp.split(gates, 4, axis=-1)
            # The 1 makes a new network remember by default.
            cell = nn.sigmoid(keep + 1) * state.cell + nn.sigmoid(admit) * jnp.tanh(candidate)
            hidden = nn.sigmoid(emit) * jnp.tanh(cell)
            state = Recurrent(cell, hidden)
            if forgets is not None:
                state = jax.tree.map(lambda part: jnp.where(forgets[..., None], 0, part), state)
            return state, hidden

        return jax.lax.scan(step, state, (drives, done))
