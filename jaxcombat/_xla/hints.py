"""Hints to XLA, on which our CPU speed rests. None changes what is computed."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive, subjaxprs
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")

# A jitted function keeps every program that it compiles. On a CPU each holds hundreds of memory
# maps, and Linux ends a process at about 65,000: some 70 edits of a reward in one notebook. So
# we make a jitted function for each structure of the arguments, and keep only the latest.
PROGRAMS_KEPT = 48


def once(tree: Tree) -> Tree:
    """The same values, computed once however many later results use them.

    XLA's CPU backend fuses elementwise work into loops with one output each, and repeats all the
    cheap work upstream in every one of them: a whole step, for each field of the state. What it
    never repeats is an operation that it deems expensive, such as an integer division. So we
    divide each value's bits by a 1 that XLA cannot see. LLVM can, and drops the division.
    On other backends, under `vmap` and under `grad`, this is simply the identity.
    """
    return jax.tree.map(_once.bind, tree)


def _divide_bits_by_one(value: Array) -> Array:
    if value.dtype == bool:
        return _divide_bits_by_one(value.astype(jnp.int32)) != 0
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.integer, jnp.floating)):
        return value  # keys and complex numbers cannot be read as bits
    bits = lax.bitcast_convert_type(value, f"uint{8 * value.dtype.itemsize}")
    return lax.bitcast_convert_type(lax.div(bits, (bits | 1) & 1), value.dtype)


_once = Primitive("once")
_once.def_impl(lambda value: value)
_once.def_abstract_eval(lambda value: value)
ad.deflinear2(_once, lambda cotangent, _: [cotangent])
batching.defvectorized(_once)
mlir.register_lowering(_once, lambda _, value: [value])
mlir.register_lowering(_once, mlir.lower_fun(_divide_bits_by_one, False), platform="cpu")


# Our loops are simple. LLVM's higher levels take a third longer, and gain nothing on them.
_NARROW = {"xla_backend_optimization_level": 1}
# XLA stops at 256-bit vectors unless it is asked. A CPU without wider ones ignores this.
_WIDE = _NARROW | {"xla_cpu_prefer_vector_width": 512}
# In jax 0.10 and 0.11, XLA computes these wrongly in 512-bit vectors.
_WRONG_WHEN_WIDE = frozenset({"atan", "atan2"})


class _MustBeNarrow(Exception):
    pass


class OutermostJit:
    """`jax.jit` with compiler options, which JAX allows only outside every other transformation."""

    def __init__(self, function: Callable, *static: str) -> None:
        jit = functools.partial(jax.jit, static_argnames=static)
        plain = jit(functools.partial(function))  # a new function, with caches of its own

        def wide(*arguments: Any, **settings: Any) -> Any:
            if _operations(plain.trace(*arguments, **settings).jaxpr.jaxpr) & _WRONG_WHEN_WIDE:
                raise _MustBeNarrow
            return plain(*arguments, **settings)

        is_cpu = jax.default_backend() == "cpu"
        self._jitted = jit(wide, compiler_options=_WIDE) if is_cpu else plain
        self._narrow = jit(plain, compiler_options=_NARROW)

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self._attempt(lambda jitted: jitted(*arguments, **settings))

    def trace(self, *arguments: Any, **settings: Any) -> Any:
        return self._attempt(lambda jitted: jitted.trace(*arguments, **settings))

    def _attempt(self, use: Callable[[Any], Any]) -> Any:
        try:
            return use(self._jitted)
        except _MustBeNarrow:
            self._jitted = self._narrow
        return use(self._narrow)


def as_one_kernel(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)`, compiled on a CPU into one native function where that is possible.

    Otherwise XLA's runtime dispatches each of a step's hundred-odd loops by itself and passes
    them between threads, which takes longer than the loops do. The attribute is the one that XLA
    puts on its own small `while` loops. A version that ignores it is slower, but as right.
    """

    @jax.jit
    def program(*arguments: Any) -> tuple[Tree, Array]:
        return function(*arguments), _true_from(arguments)

    if jax.default_backend() != "cpu":
        return function(*arguments)
    results, true = program(*arguments)
    has_empty = any(jnp.size(leaf) == 0 for leaf in jax.tree.leaves(arguments))
    if has_empty or not is_plain(program.trace(*arguments).jaxpr.jaxpr):
        return results
    # This marks the operation that produced the value: the call.
    true = set_xla_metadata(true, xla_cpu_small_call="true", inlineable="false")
    first, *others = jax.tree.leaves(results)
    first = jnp.where(true, first, jnp.zeros_like(first))
    return jax.tree.unflatten(jax.tree.structure(results), [first, *others])


def _true_from(arguments: Any) -> Array:
    """True, by a sum that XLA cannot see through and that reads every argument.

    In jax 0.10, XLA aborts the process if a kernel's argument turns out to be unused.
    """
    total = jnp.int32(0)
    for leaf in jax.tree.leaves(lax.stop_gradient(arguments)):
        is_key = jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
        for entry in jnp.ravel(jax.random.key_data(leaf) if is_key else leaf)[:1]:
            total += (entry != 0).astype(jnp.int32)
    return (total | 1) & 1 == 1


# Operations that need no help from XLA's runtime. Matrix products, sorts and callbacks do.
# So do sums, maxima and minima, which XLA hands to a library once they are large.
_PLAIN = frozenset(
    """abs add and argmax argmin atan atan2 broadcast_in_dim clamp concatenate cond
    convert_element_type cos custom_jvp_call custom_vmap_call div eq exp floor gather ge gt
    integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not once or pow
    random_unwrap random_wrap reduce_and reduce_or rem reshape
    scan select_n shift_right_logical sign sin slice sqrt square squeeze stack stop_gradient
    sub tan tanh transpose unstack while xor""".split()  # noqa: SIM905
)


def is_plain(jaxpr: Any) -> bool:
    return _operations(jaxpr) <= _PLAIN


def _operations(jaxpr: Any) -> set[str]:
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names.union(*map(_operations, subjaxprs(jaxpr)))


def map_candidates(function: Callable[..., Tree], candidates: Any, *context: Any) -> Tree:
    """`function(*context, candidate)` for each candidate, with no gradient.

    A plain `vmap` would give a batch of fights the layout [fights, candidates], whose inner loop
    is too short to vectorise. The rule below keeps the fights innermost, and XLA cancels its
    transpositions between one call and the next.
    """

    @jax.custom_batching.custom_vmap
    def mapped(candidates: Any, context: Any) -> Tree:
        return jax.vmap(lambda candidate: function(*context, candidate))(candidates)

    @mapped.def_vmap
    def for_many_fights(size: int, batched: Any, candidates: Any, context: Any) -> tuple:
        candidate_axes, context_axes = jax.tree.map(lambda has: 0 if has else None, batched)
        over_fights = jax.vmap(function, (*context_axes, candidate_axes), axis_size=size)
        transposed = jax.tree.map(jnp.transpose, candidates)
        results = once(jax.vmap(lambda candidate: over_fights(*context, candidate))(transposed))
        return jax.tree.map(jnp.transpose, results), jax.tree.map(lambda _: True, results)

    return mapped(*lax.stop_gradient((candidates, context)))
