"""A network with memory: an LSTM that sums up the history, and a head that acts on it."""

from typing import NamedTuple, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.agents.networks import LSTM, Params, Recurrent, apply_head
from jaxcombat.agents.protocol import Task

Head = Params | list[Params]  # a list for TD3's twin critics


class Weights(TypedDict):
    lstm: Params
    head: Head


class Memory(NamedTuple):
    """Each environment's recurrent state before a step."""

    actor: Recurrent
    critic: Recurrent
    last_action: Array  # [num_envs, action_size]; one-hot if discrete

    def cleared(self, done: Array) -> "Memory":
        return jax.tree.map(lambda part: jnp.where(done[:, None], 0, part), self)


def init_weights(lstm: LSTM, key: Array, task: Task, head: Head) -> Weights:
    history = jnp.zeros((1, task.observation_size + task.action_size), jnp.float32)
    return {"lstm": lstm.init(key, lstm.blank(), history).get("params", {}), "head": head}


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
    state, summary = lstm.apply({"params": weights["lstm"]}, state, history, done)
    return state, jnp.concatenate([obs.astype(state.cell.dtype), jnp.asarray(summary)], -1)


class Actor(struct.PyTreeNode):
    """The trained controller."""

    weights: Weights
    lstm: LSTM = struct.field(pytree_node=False)
    head: nn.Module = struct.field(pytree_node=False)
    action_size: int = struct.field(pytree_node=False)
    discrete: bool = struct.field(pytree_node=False, default=False)

    def initial_memory(self) -> tuple[Recurrent, Array]:
        return self.lstm.blank(), jnp.zeros(self.action_size, jnp.float32)

    def step(self, memory: tuple[Recurrent, Array], obs: Array) -> tuple[tuple, Array]:
        state, features = remember(self.lstm, self.weights, memory[0], obs[None], memory[1][None])
        outputs = apply_head(self.head, self.weights["head"], features[0])
        if self.discrete:
            index = jnp.argmax(outputs).astype(jnp.int32)
            return (state, jax.nn.one_hot(index, self.action_size, dtype=jnp.float32)), index
        action = jnp.tanh(outputs)
        return (state, action.astype(jnp.float32)), action


class Value(struct.PyTreeNode):
    """A critic's opinion of an observation, from a blank memory, in the reward's own units."""

    actor: Actor
    weights: Weights
    reward_scale: Array
    head: nn.Module = struct.field(pytree_node=False)

    def __call__(self, obs: Array) -> Array:
        state, last_action = blank = self.actor.initial_memory()
        _, features = remember(self.actor.lstm, self.weights, state, obs[None], last_action[None])
        weights, inputs = self.weights["head"], [features[0]]
        if isinstance(weights, list):  # TD3's critics score the actor's action
            weights, inputs = weights[0], [features[0], self.actor.step(blank, obs)[1]]
        return apply_head(self.head, weights, *inputs)[0] / self.reward_scale
