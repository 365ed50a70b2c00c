"""Hints to XLA, on which our CPU speed rests. None changes what is computed.

Beside each stands its worth: the time without it over the time with it, by `benchmarks.hints`.
"""

import os
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, Primitive, subjaxprs
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")

# On any other release, the hints that could abort the process or spoil a result are off.
TESTED_RELEASES = ("0.10.2", "0.11.2", "0.12.2")


def _is_tested_cpu() -> bool:
    return jax.default_backend() == "cpu" and jax.__version__ in TESTED_RELEASES


def host_waits_at_branches() -> bool:
    """On an accelerator the host asks it the outcome of each `cond` and each loop of open length.

    It also pays for every kernel that it launches. So there we do needless work in place of
    branching, and unroll short loops. On a CPU that would only lengthen the compilation.
    `benchmarks.launches` counts what it saves.
    """
    return jax.default_backend() != "cpu"


def share_out(tree: Tree, axis: int) -> Tree:
    """In a program that divides fights among devices, divide this axis of a batch likewise."""
    devices = jax.sharding.get_abstract_mesh().shape.get("fights", 1)
    if devices == 1 or any(leaf.shape[axis] % devices for leaf in jax.tree.leaves(tree)):
        return tree
    return lax.with_sharding_constraint(tree, jax.P(*[None] * axis, "fights"))


def once(tree: Tree) -> Tree:
    """The same values, computed once however many later results use them.

    XLA's CPU backend fuses elementwise work into loops with one output each, and repeats all the
    cheap work upstream in every one of them: a whole step, for each field of the state. What it
    never repeats is an operation that it deems expensive, such as an integer division. So we
    divide each value's bits by a 1 that XLA cannot see. LLVM can, and drops the division.
    On other backends, under `vmap` and under `grad`, this is simply the identity. Worth: 3.8.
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


def compiler_options(jaxpr: Jaxpr, is_brief: bool = False) -> dict[str, str | bool | int]:
    """Wide vectors where they are known to be right, and a lighter optimisation.

    A program `is_brief` if it will take longer to compile than to run.
    """
    if not _is_tested_cpu():
        return {}
    # Our loops are simple. LLVM's higher levels gain nothing on them. Worth: 1.2 at the start.
    options: dict[str, str | bool | int] = {"xla_backend_optimization_level": 1}
    if jax.__version__ == "0.10.2":
        # XLA's older code generator is quicker, and its loops are slower. Worth: 1.25 at the start.
        options["xla_cpu_use_fusion_emitters"] = not is_brief
    if not is_brief and operations(jaxpr) <= RIGHT_WHEN_WIDE:
        # XLA stops at 256-bit vectors unless it is asked. A CPU without wider ones ignores this.
        # Worth: 1.4 with AVX-512.
        options["xla_cpu_prefer_vector_width"] = 512
    chosen = os.environ.get("XLA_FLAGS", "")  # by the user, who has the last word
    return {name: value for name, value in options.items() if name not in chosen}


def as_one_kernel(function: Callable[..., Tree], *arguments: object) -> Tree:
    """`function(*arguments)`, compiled on a CPU into one native function where that is possible.

    Otherwise XLA's runtime dispatches each of a step's hundred-odd loops by itself and passes
    them between threads, which takes longer than the loops do. The attribute is the one that XLA
    puts on its own small `while` loops. A version that ignores it is slower, but as right.
    Worth: 1.8.
    """

    @jax.jit
    def program(*arguments: object) -> tuple[Tree, Array]:
        return function(*arguments), _true_from(arguments)

    if not _is_tested_cpu():
        return function(*arguments)
    results, true = program(*arguments)
    has_empty = any(jnp.size(leaf) == 0 for leaf in jax.tree.leaves(arguments))
    if has_empty or not operations(program.trace(*arguments).jaxpr.jaxpr) <= PLAIN:
        return results
    # This marks the operation that produced the value: the call.
    true = set_xla_metadata(true, xla_cpu_small_call="true", inlineable="false")
    first, *others = jax.tree.leaves(results)
    first = jnp.where(true, first, jnp.zeros_like(first))
    return jax.tree.unflatten(jax.tree.structure(results), [first, *others])


def _true_from(arguments: object) -> Array:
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
PLAIN = frozenset(
    """abs add and argmax argmin atan atan2 broadcast_in_dim clamp concatenate cond
    convert_element_type cos custom_jvp_call custom_vmap_call div eq exp floor gather ge gt
    integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not once or pow
    random_unwrap random_wrap reduce_and reduce_or rem reshape
    scan select_n shift_right_logical sign sin slice sqrt square squeeze stack stop_gradient
    sub tan tanh transpose unstack while xor""".split()  # noqa: SIM905
)
# A test compares each of these in wide and narrow vectors. XLA has got the arctangents wrong.
RIGHT_WHEN_WIDE = (PLAIN - {"atan", "atan2"}) | frozenset(
    """add_any bitcast_convert_type copy cumsum custom_vjp_call dot_general dynamic_slice
    dynamic_update_slice erf_inv expm1 pad random_bits random_fold_in random_split reduce_max
    reduce_min reduce_sum rev rsqrt scatter scatter-add shift_left split
    one_minus_square xla_metadata_value""".split()  # noqa: SIM905
)


def operations(jaxpr: Jaxpr) -> set[str]:
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names.union(*map(operations, subjaxprs(jaxpr)))


def map_candidates(function: Callable[..., Tree], candidates: object, *context: object) -> Tree:
    """`function(*context, candidate)` for each candidate, with no gradient.

    A plain `vmap` would give a batch of fights the layout [fights, candidates], whose inner loop
    is too short to vectorise. The rule below keeps the fights innermost, and XLA cancels its
    transpositions between one call and the next. Worth: 1.35 against `genetic`.
    """

    @jax.custom_batching.custom_vmap
    def mapped(candidates: object, context: tuple) -> Tree:
        return jax.vmap(lambda candidate: function(*context, candidate))(candidates)

    @mapped.def_vmap
    def for_many_fights(size: int, batched: list, candidates: object, context: tuple) -> tuple:
        candidate_axes, context_axes = jax.tree.map(lambda has: 0 if has else None, batched)
        over_fights = jax.vmap(function, (*context_axes, candidate_axes), axis_size=size)
        transposed = jax.tree.map(jnp.transpose, candidates)
        results = once(jax.vmap(lambda candidate: over_fights(*context, candidate))(transposed))
        return jax.tree.map(jnp.transpose, results), jax.tree.map(lambda _: True, results)

    return mapped(*lax.stop_gradient((candidates, context)))
