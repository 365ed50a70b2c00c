"""The distributions from which PPO draws actions. A sample is [..., action_size] under both."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_LOG_ROOT_2_PI = 0.5 * math.log(2 * math.pi)


class SquashedNormal(NamedTuple):
    """An action is the tanh of a normal sample.

    Probabilities are those of the sample: tanh's own factor cancels in a ratio of two of them.
    """

    mean: Array  # [..., action_size]
    log_spread: Array  # [action_size]

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self.log_spread) * noise

    def action(self, sample: Array) -> Array:
        return jnp.tanh(sample)

    def log_probability(self, sample: Array) -> Array:
        noise = (sample - self.mean) * jnp.exp(-self.log_spread)
        return -jnp.sum(noise**2 / 2 + self.log_spread + _LOG_ROOT_2_PI, -1)

    def entropy(self) -> Array:
        return jnp.sum(self.log_spread + _LOG_ROOT_2_PI + 0.5)


class Categorical(NamedTuple):
    """Samples are one-hot, since the gradient of an index is a scatter, which is slow."""

    logits: Array  # [..., action_size]

    def sample(self, key: Array) -> Array:
        index = jax.random.categorical(key, self.logits)
        return jax.nn.one_hot(index, self.logits.shape[-1], dtype=self.logits.dtype)

    def action(self, sample: Array) -> Array:
        return jnp.argmax(sample, -1).astype(jnp.int32)

    def log_probability(self, sample: Array) -> Array:
        return jnp.sum(sample * jax.nn.log_softmax(self.logits), -1)

    def entropy(self) -> Array:
        return -self.log_probability(jax.nn.softmax(self.logits))
