"""Random numbers by hashing a counter, for the simulator's many small draws.

Splitting a threefry key for every fight at every step costs more than the physics. A stream is
instead 64 bits of identity in two plain arrays, and a draw is a few multiplications and shifts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

from jaxcombat._xla.hints import once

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
        """From a key of any kind, or from its words."""
        if isinstance(key, Stream):
            return key
        if not hasattr(key, "dtype"):
            raise TypeError(f"key must be a JAX key such as jax.random.key(0), not {key!r}.")
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        words = jax.random.key_data(key) if is_typed else jnp.asarray(key)
        if words.ndim != 1:
            raise ValueError(f"Expected one key but got {words.shape[:-1]}. Use jax.vmap for many.")
        return cls(words[-1], words[0])

    @property
    def key(self) -> Array:
        """The stream as an ordinary key, for users' functions."""
        return jax.random.wrap_key_data(self.words, impl="threefry2x32")

    @property
    def words(self) -> Array:
        return jnp.stack([self.high, self.low], axis=-1)

    def child(self, number: ArrayLike, keep: Callable[[Array], Array] = once) -> "Stream":
        # Two Feistel rounds: a bijection, so two fights' streams never merge.
        counter = _CHILD_STRIDE * (jnp.asarray(number).astype(jnp.uint32) + 1)
        high = keep(self.high ^ _mix(self.low + counter))
        return Stream(keep(self.low + _mix(high)), high)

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


def hashed_key(key: Array) -> Array:
    """The key, for `jax.random` and Flax to draw from its stream instead of by threefry.

    On a CPU each use of threefry is a loop of its own, and takes a tenth of a second to compile.
    Worth: 1.08 at the start. Stored runs also go on with these numbers.
    """
    return jax.random.wrap_key_data(Stream.of(key).words, impl=_HASHED)


def _numbers(shape: tuple[int, ...]) -> Array:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _fold_in(words: Array, number: ArrayLike) -> Array:
    # One key is cheaper to derive again, wherever it is used, than to give a loop of its own.
    return Stream(words[1], words[0]).child(number, keep=lambda word: word).words


def _random_bits(words: Array, width: int, shape: tuple[int, ...]) -> Array:
    bits, numbers = Stream(words[1], words[0]).bits, _numbers(shape)
    if width <= 32:
        return bits(numbers).astype(f"uint{width}")
    return bits(2 * numbers).astype(jnp.uint64) << 32 | bits(2 * numbers + 1)


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: Stream.of(jax.random.key(seed)).words,
    split=lambda words, shape: _fold_in(words, _numbers(shape)),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="stream",
)
