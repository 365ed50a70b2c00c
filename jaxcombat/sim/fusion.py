"""One hint to the compiler, on which the simulator's CPU speed rests.

XLA's CPU backend fuses elementwise work into loops with one output each, and repeats all the
cheap work upstream in every one of them: a whole step, once for each field of the state.
What it never repeats is an operation that it deems expensive, such as an integer division.
So `once` divides a value's bits by a 1 that XLA cannot see. The value is then computed in one
loop and shared, and LLVM, which does see the 1, drops the division.

To JAX it is the identity: on other backends, under `vmap` and under `grad`.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def _divide_bits_by_one(value: Array) -> Array:
    if value.dtype == bool:
        return _divide_bits_by_one(value.astype(jnp.int32)) != 0
    bits = lax.bitcast_convert_type(value, f"uint{8 * value.dtype.itemsize}")
    hidden_one = (bits | 1) & 1
    return lax.bitcast_convert_type(lax.div(bits, hidden_one), value.dtype)


_once = Primitive("once")
_once.def_impl(lambda value: value)
_once.def_abstract_eval(lambda value: value)
ad.deflinear2(_once, lambda cotangent, _: [cotangent])
batching.defvectorized(_once)
mlir.register_lowering(_once, lambda _, value: [value])
mlir.register_lowering(_once, mlir.lower_fun(_divide_bits_by_one, False), platform="cpu")


def once(tree: Tree) -> Tree:
    """The same values, computed once however many later results use them."""
    return jax.tree.map(_once.bind, tree)
