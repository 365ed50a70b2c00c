"""A replay buffer that stays on the device and gives windows of consecutive steps."""

from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import share_out
from jaxcombat.agents.learning import write_row
from jaxcombat.agents.protocol import Experience

Extras = TypeVar("Extras")


class Windows(struct.PyTreeNode, Generic[Extras]):
    steps: Experience  # [length, count, ...]
    valid: Array  # [length, count] bool; false after an episode's last step
    extras: Extras  # [count, ...], as stored with each window's first step


class Replay(struct.PyTreeNode, Generic[Extras]):
    """A ring of rows. Each row holds one step of every environment."""

    steps: Experience  # [rows, num_envs, ...]
    extras: Extras  # [rows, num_envs, ...], such as recurrent states
    written: Array  # [] int32, rows ever added

    @classmethod
    def empty(cls, rows: int, example: Experience, extras: object = ()) -> "Replay":
        def ring(row: Array) -> Array:
            return jnp.zeros((rows, *row.shape), row.dtype)

        return cls(jax.tree.map(ring, example), jax.tree.map(ring, extras), jnp.int32(0))

    def add(self, experience: Experience, extras: object = ()) -> "Replay":
        head = self.written % len(self.steps.reward)
        steps, extras = write_row((self.steps, self.extras), (experience, extras), head)
        return Replay(steps, extras, self.written + 1)

    def sample(self, key: Array, count: int, length: int = 1) -> Windows[Extras]:
        """Uniformly drawn windows. At least `length` rows must have been added."""
        rows, num_envs = self.steps.reward.shape
        oldest = jnp.maximum(self.written - rows, 0)
        # Counted in rows ever written, a window cannot cross the write head.
        choices = jnp.stack([self.written - oldest - length + 1, num_envs]).astype(jnp.uint32)
        draws = jax.random.bits(key, (2, count), jnp.uint32) % choices[:, None]
        age, env = draws.astype(jnp.int32)
        row = (oldest + age + jnp.arange(length)[:, None]) % rows
        steps = share_out(jax.tree.map(lambda ring: ring[row, env], self.steps), axis=1)
        endings_before = jnp.cumsum(steps.done, axis=0) - steps.done
        extras = share_out(jax.tree.map(lambda ring: ring[row[0], env], self.extras), axis=0)
        return Windows(steps, endings_before == 0, extras)
