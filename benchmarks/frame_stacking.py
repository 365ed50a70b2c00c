"""The baseline for an LSTM: a learner without memory that is shown the last few observations."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from flax import struct


def push(frames, obs):
    return jnp.concatenate([obs, frames[..., : -obs.shape[-1]]], axis=-1)


class StackedPolicy(struct.PyTreeNode):
    inner: Any
    width: int = struct.field(pytree_node=False)

    def initial_memory(self):
        return jnp.zeros(self.width), self.inner.initial_memory()

    def step(self, memory, obs):
        frames = push(memory[0], obs)
        inner, action = self.inner.step(memory[1], frames)
        return (frames, inner), action


@dataclasses.dataclass(frozen=True)
class Stacked:
    """Wraps a TD3. Its state is the inner one and each fight's frames, newest first."""

    inner: Any
    frames: int = 4

    def _widened(self, task):
        return task._replace(observation_size=self.frames * task.observation_size)

    def configure(self, task):
        return dataclasses.replace(self, inner=self.inner.configure(self._widened(task)))

    def init(self, key, task):
        task = self._widened(task)
        return self.inner.init(key, task), task.blank().obs

    def act(self, state, key, obs):
        frames = push(state[1], obs)
        inner, action = self.inner.act(state[0], key, frames)
        return (inner, frames), action

    def update(self, state, key, experience):
        inner, frames = state
        stacked = experience._replace(obs=frames, next_obs=push(frames, experience.next_obs))
        inner, metrics = self.inner.update(inner, key, stacked)
        return (inner, jnp.where(experience.done[:, None], 0, frames)), metrics

    def policy(self, state):
        return StackedPolicy(self.inner.policy(state[0]), state[1].shape[-1])
