"""Hazardous and hot maths: finite gradients at singular poses, and trigonometry that vectorises.

On a CPU, XLA calls the C library for each sine, one number at a time. In float32 we use
polynomials instead (minimax fits, good to about 2e-7), which compile to vector instructions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Tree = TypeVar("Tree")
# One number: an array inside the simulator, though users may write a plain one.
Number = Array | float

# Coefficients of x⁰, x², x⁴, ... in sin(x)/x and cos(x) up to π/2, and in arctan(x)/x up to 1.
_SINE = (1.0, -0.166666605, 0.00833308817, -0.00019811113, 2.60893336e-06)
_COSINE = (1.0, -0.499999995, 0.0416666407, -0.00138884035, 2.47618866e-05, -2.60771112e-07)
_ARCTAN = (
    *(1.0, -0.333324631, 0.199756086, -0.140503779),
    *(0.0999546228, -0.0606098931, 0.0250355409, -0.00490988143),
)
# Keeps divisors off zero. Small beside any length or load, yet its square still fits float32.
_TINY = 1e-12


def _even_polynomial(coefficients: Sequence[float], x: Array) -> Array:
    square = x * x
    total = coefficients[-1] * square
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * square
    return total + coefficients[0]


@jax.jit
def sin_cos(angle: Array) -> tuple[Array, Array]:
    if angle.dtype != jnp.float32:
        return jnp.sin(angle), jnp.cos(angle)
    angle = wrap(angle)
    is_behind = jnp.abs(angle) > math.pi / 2
    folded = jnp.where(is_behind, jnp.where(angle < 0, -math.pi, math.pi) - angle, angle)
    cosine = _even_polynomial(_COSINE, folded)
    return folded * _even_polynomial(_SINE, folded), jnp.where(is_behind, -cosine, cosine)


@jax.jit
def angle_from(along: Array, across: Array) -> Array:
    """The angle in [0, π] between an axis and a vector, given its parts along and across it.

    Unlike `arccos` it keeps small angles in float32, and its gradient is finite everywhere.
    The zero vector gets π/2, which favours neither side of a fight.
    """
    size = jnp.abs(along)
    steep = across >= size
    ratio = jnp.where(steep, size, across) / jnp.maximum(jnp.where(steep, across, size), _TINY)
    single = ratio.dtype == jnp.float32
    angle = ratio * _even_polynomial(_ARCTAN, ratio) if single else jnp.arctan(ratio)
    angle = jnp.where(steep, math.pi / 2 - angle, angle)
    return jnp.where(along < 0, math.pi - angle, angle)


def arctan(value: Number) -> Array:
    return math.pi / 2 - angle_from(value, jnp.ones_like(value))


def length(*parts: ArrayLike) -> Array:
    """The Euclidean norm, with gradient 0 at the origin where `jnp.linalg.norm` has NaN."""
    squared = sum(jnp.square(part) for part in parts)
    vanishes = squared < _TINY
    return jnp.where(vanishes, 0.0, jnp.sqrt(jnp.where(vanishes, 1.0, squared)))


def wrap(angle: Number) -> Array:
    """The same angle in [-π, π]."""
    return angle - 2 * math.pi * jnp.floor(angle * (0.5 / math.pi) + 0.5)


def sign(value: Number) -> Array:
    """-1 or 1, never 0."""
    return jnp.where(value < 0, -jnp.ones_like(value), 1)


def select(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


class LongSum(NamedTuple):
    """Kahan's sum. In float32 a plain one of ten million equal terms is a tenth off."""

    total: Array
    excess: Array  # what rounding has added to the total, and the next term takes off

    @classmethod
    def zero(cls, like: ArrayLike) -> "LongSum":
        return cls(jnp.zeros_like(like), jnp.zeros_like(like))

    def plus(self, term: Array) -> "LongSum":
        term = term - self.excess
        total = self.total + term
        return LongSum(total, (total - self.total) - term)
