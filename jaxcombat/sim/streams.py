"""Random numbers by hashing a counter, for the simulator's many small draws.

Splitting a threefry key for every fight at every step costs more than the physics. A stream is
instead 64 bits of identity in two plain arrays, and a draw is a few multiplications and shifts.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcombat.fusion import once

# Odd strides that keep a stream's draws apart from its children.
_DRAW_STRIDE = np.uint32(0x9E3779B9)
_CHILD_STRIDE = np.uint32(0x85EBCA6B)


@jax.jit
def _mix(word: Array) -> Array:
    """A bijection of 32 bits in which each input bit reaches every output bit."""
    # The multipliers are those that Chris Wellons's hash prospector found ("lowbias32").
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


class Stream(NamedTuple):
    """Numbered draws and numbered child streams, all independent of each other."""

    low: Array  # [] uint32
    high: Array  # [] uint32

    @classmethod
    def of(cls, key: "Key") -> "Stream":
        if isinstance(key, Stream):
            return key
        words = jax.random.key_data(key)
        if words.ndim != 1:
            raise ValueError(f"Expected one key but got {words.shape[:-1]}. Use jax.vmap for many.")
        return cls(words[-1], words[0])

    @property
    def key(self) -> Array:
        """The stream as an ordinary key, for users' functions."""
        return jax.random.wrap_key_data(jnp.stack([self.high, self.low]), impl="threefry2x32")

    def child(self, number: ArrayLike) -> "Stream":
        # Two Feistel rounds: a bijection, so two fights' streams never merge.
        counter = _CHILD_STRIDE * (jnp.asarray(number).astype(jnp.uint32) + 1)
        high = once(self.high ^ _mix(self.low + counter))
        return Stream(once(self.low + _mix(high)), high)

    def bits(self, number: ArrayLike) -> Array:
        """32 random bits for each entry of `number`."""
        counter = _DRAW_STRIDE * (jnp.asarray(number).astype(jnp.uint32) + 1)
        return _mix((self.low + counter) ^ self.high)

    def uniform(
        self, number: ArrayLike, low: Array | float = 0.0, high: Array | float = 1.0
    ) -> Array:
        # The top 24 bits are exact in float32. Signed integers convert faster than unsigned.
        fraction = (self.bits(number) >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24
        return low + (high - low) * fraction

    def integer(self, number: ArrayLike, count: ArrayLike, most: int = 2**16) -> Array:
        """An integer in [0, count), for a count of at most `most`."""
        bits, count = self.bits(number), jnp.asarray(count).astype(jnp.uint32)
        if most > 2**16:
            return (bits % count).astype(jnp.int32)
        # The top half of the 64-bit bits · count. Unlike `%`, this vectorises.
        return (((bits >> 16) * count + (((bits & 0xFFFF) * count) >> 16)) >> 16).astype(jnp.int32)


# Built-in parts take either. Between them it stays a stream, as packing a key costs a pass.
Key = Array | Stream
