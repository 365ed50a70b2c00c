"""A network with memory: an LSTM that sums up the history, and a head that acts on it."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.agents.networks import LSTM, MLP, Critic, Recurrent
from jaxcombat.agents.protocol import Task

Weights = dict[str, Any]  # {"lstm": ..., "head": ...}


def init_lstm(lstm: LSTM, key: Array, task: Task) -> Any:
    history = jnp.zeros((1, task.observation_size + task.action_size), jnp.float32)
    return lstm.init(key, lstm.blank(), history).get("params", {})


def init_head(role: str, head: nn.Module, outputs: int, key: Array, *inputs: Array) -> Any:
    output, variables = head.init_with_output(key, *inputs)
    if jnp.size(output) != outputs:
        raise ValueError(
            f"The {role} must return {outputs} numbers, not shape {jnp.shape(output)}."
        )
    return variables["params"]


def remember(
    lstm: LSTM,
    weights: Weights,
    state: Recurrent,
    obs: Array,
    last_action: Array,
    done: Array | None = None,
) -> tuple[Recurrent, Array]:
    """What a head sees at each time: the LSTM's summary, and the observation on a skip path."""
    history = jnp.concatenate([obs, last_action], -1).astype(state.cell.dtype)
    summary: Any
    state, summary = lstm.apply({"params": weights["lstm"]}, state, history, done)
    return state, jnp.concatenate([obs.astype(summary.dtype), summary], -1)


def apply_head(head: nn.Module, weights: Any, *inputs: Array) -> Array:
    """Apply a network that was written for one sample over any leading axes."""
    batch = inputs[0].shape[:-1]
    flat = (array.reshape(-1, array.shape[-1]) for array in inputs)
    apply = functools.partial(head.apply, {"params": weights})
    # Ours take a whole batch too, and need to see it for their faster gradient.
    outputs = apply(*flat) if isinstance(head, MLP | Critic) else jax.vmap(apply)(*flat)
    return jnp.reshape(outputs, (*batch, -1))  # type: ignore[arg-type]


class Actor(struct.PyTreeNode):
    """The trained controller."""

    weights: Weights
    lstm: LSTM = struct.field(pytree_node=False)
    head: nn.Module = struct.field(pytree_node=False)
    action_size: int = struct.field(pytree_node=False)
    discrete: bool = struct.field(pytree_node=False, default=False)

    def initial_memory(self) -> tuple[Recurrent, Array]:
        return self.lstm.blank(), jnp.zeros(self.action_size, jnp.float32)

    def step(self, memory: tuple[Recurrent, Array], obs: Array) -> tuple[Any, Array]:
        state, features = remember(self.lstm, self.weights, memory[0], obs[None], memory[1][None])
        outputs = apply_head(self.head, self.weights["head"], features[0])
        if self.discrete:
            index = jnp.argmax(outputs).astype(jnp.int32)
            return (state, jax.nn.one_hot(index, self.action_size, dtype=jnp.float32)), index
        action = jnp.tanh(outputs)
        return (state, action.astype(jnp.float32)), action


class Value(struct.PyTreeNode):
    """A critic's opinion of the actor's action, in the reward's own units.

    Both networks start from a blank memory, so that the value depends on the observation alone.
    """

    actor: Actor
    weights: Weights
    reward_scale: float
    head: nn.Module = struct.field(pytree_node=False)

    def __call__(self, obs: Array) -> Array:
        state, last_action = blank = self.actor.initial_memory()
        _, action = self.actor.step(blank, obs)
        _, features = remember(self.actor.lstm, self.weights, state, obs[None], last_action[None])
        value = apply_head(self.head, self.weights["head"][0], features[0], action)
        return value[0] / self.reward_scale
