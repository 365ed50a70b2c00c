"""The default networks, and how any network is checked and called. Each takes one sample."""

import functools
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors, serialization
from jax import Array

from jaxcombat._xla.hints import host_waits_at_branches

Params = Mapping[str, object]  # of one Flax module

_RULES = (
    "A network is a fixed function of one sample: it gets no other argument, no random key and no "
    "variables but its params. Use LayerNorm in place of BatchNorm, weight decay (optax.adamw) in "
    "place of Dropout, and a param under jax.lax.stop_gradient for a constant."
)
# Uniform, since the usual truncated normal takes longer to compile.
_INITIAL = nn.initializers.lecun_uniform()


class MLP(nn.Module):
    outputs: int
    hidden_sizes: tuple[int, ...] = (128, 128)

    @nn.compact
    def __call__(self, features: Array) -> Array:
        for index, size in enumerate(self.hidden_sizes):
            layer = nn.Dense(size, kernel_init=_INITIAL, name=f"hidden_{index}")
            features = nn.relu(layer(features))
        return nn.Dense(self.outputs, kernel_init=_INITIAL, name="output")(features)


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
        drives = nn.Dense(4 * self.size, kernel_init=_INITIAL, name="input")(inputs)
        feedback = self.param("feedback", _INITIAL, (self.size, 4 * self.size), jnp.float32)

        def step(state: Recurrent, now: tuple[Array, Array | None]) -> tuple[Recurrent, Array]:
            drive, forgets = now
            gates = drive + state.hidden @ feedback
            admit, keep, emit, candidate = jnp.split(gates, 4, axis=-1)
            # The 1 makes a new network remember by default.
            cell = nn.sigmoid(keep + 1) * state.cell + nn.sigmoid(admit) * jnp.tanh(candidate)
            hidden = nn.sigmoid(emit) * jnp.tanh(cell)
            state = Recurrent(cell, hidden)
            if forgets is not None:
                state = jax.tree.map(lambda part: jnp.where(forgets[..., None], 0, part), state)
            return state, hidden

        unroll = host_waits_at_branches() and len(drives) <= 9
        return jax.lax.scan(step, state, (drives, done), unroll=unroll)


class FromNNX(nn.Module):
    """An NNX module as it was handed in. Held as bytes, it compares by value and cannot change."""

    structure: jax.tree_util.PyTreeDef
    initial: bytes

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        leaves = serialization.msgpack_restore(self.initial)
        graph, initial = jax.tree.unflatten(self.structure, leaves)
        weights = self.param("module", lambda _: jax.tree.map(jnp.asarray, initial))
        return sys.modules["flax.nnx"].merge(graph, weights)(*inputs)


def as_linen(role: str, network: object) -> nn.Module:
    if isinstance(network, nn.Module):
        return network
    nnx = sys.modules.get("flax.nnx")  # never imported here: on some versions of JAX that fails
    if nnx is None or not isinstance(network, nnx.Module):
        raise TypeError(f"The {role} must be an instance of a Flax module, not {network!r}.")
    graph, weights, others = nnx.split(network, nnx.Param, ...)
    if kinds := sorted({type(variable).__name__ for _, variable in nnx.to_flat_state(others)}):
        raise ValueError(f"The {role} keeps {', '.join(kinds)}. {_RULES}")
    leaves, structure = jax.tree.flatten((graph, nnx.to_pure_dict(weights)))
    return FromNNX(structure, serialization.msgpack_serialize(leaves), name=type(network).__name__)


def init_head(role: str, head: nn.Module, outputs: int, key: Array, *inputs: Array) -> Params:
    try:
        variables = head.init(key, *inputs)
        if others := sorted(set(variables) - {"params"}):
            raise ValueError(f"It keeps {', '.join(others)}")
        output = jax.eval_shape(head.apply, variables, *inputs)  # only `init` has a key
    except (errors.FlaxError, TypeError, ValueError) as error:
        shapes = " and ".join(str(array.shape) for array in inputs)
        raise ValueError(f"The {role} failed on inputs of {shapes}: {error}\n{_RULES}") from error
    if getattr(output, "size", None) != outputs:
        raise ValueError(f"The {role} must return {outputs} numbers in one array, not {output}.")
    return variables.get("params", {})


def apply_head(head: nn.Module, weights: Any, *inputs: Array) -> Array:
    """Apply a network that was written for one sample over any leading axes."""
    batch, apply = inputs[0].shape[:-1], functools.partial(head.apply, {"params": weights})
    if batch:  # without even an axis of one, the filter can see each gradient's two factors
        apply = jax.vmap(apply)
        inputs = tuple(array.reshape(-1, array.shape[-1]) for array in inputs)
    return jnp.reshape(jnp.asarray(apply(*inputs)), (*batch, -1))
