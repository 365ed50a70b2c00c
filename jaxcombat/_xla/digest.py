"""A hash of what a traced program computes, down to its rarest branch and its constants.

Each value is hashed from the operation and the values that make it. Names, the order of
statements, unused work and the boundaries of inner `jit`s therefore play no part.
"""

import enum
import hashlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# These say how a result is computed, or where, and not what it is.
_INCIDENTAL = {"name", "precision", "sharding", "out_sharding", "unroll"}


def is_key(value: object) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digest(jaxpr: Jaxpr, inputs: Sequence[str], portable: bool) -> str:
    """`inputs` stand for the program's constants and then its arguments.

    A callback's Python cannot be seen. It counts by its address, unless the digest is `portable`
    between processes.
    """
    return hashed(_outputs(jaxpr, inputs, portable))


def of_value(value: object) -> str:
    with jax.ensure_compile_time_eval():
        array = np.asarray(jax.random.key_data(value) if is_key(value) else value)  # type: ignore[arg-type]
    return hashed(array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())


def _outputs(jaxpr: Jaxpr, inputs: Sequence[str], portable: bool) -> list[str]:
    """The hash of each output, and last that of all effects, such as printing."""
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))
    effects = []

    def read(atoms: Sequence) -> list[str]:
        return [of_value(a.val) if isinstance(a, Literal) else known[a] for a in atoms]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, read(equation.invars)
        if name in _CALLS:
            *results, whole = _called(equation.params[_CALLS[name]], operands, portable)
        else:
            names = sorted(equation.params.keys() - _INCIDENTAL)
            whole = hashed(name, operands, [_setting(equation.params[k], portable) for k in names])
            results = [hashed(whole, index) for index in range(len(equation.outvars))]
        known.update(zip(equation.outvars, results, strict=True))
        if equation.effects:
            effects.append(whole)
    return [*read(jaxpr.outvars), hashed(effects)]


def _called(inner: Jaxpr, operands: Sequence[str], portable: bool) -> list[str]:
    constants = [of_value(value) for value in getattr(inner, "consts", ())]
    return _outputs(getattr(inner, "jaxpr", inner), [*constants, *operands], portable)


def _setting(value: object, portable: bool) -> object:
    if isinstance(value, tuple | list):
        return [_setting(item, portable) for item in value]
    if isinstance(inner := getattr(value, "jaxpr", value), Jaxpr):  # a branch, or a loop's body
        return _called(value, list(map(str, range(len(inner.invars)))), portable)  # type: ignore[arg-type]
    is_data = value is None or isinstance(
        value, int | float | str | enum.Enum | np.generic | np.dtype
    )
    return repr(value) if is_data or not portable else type(value).__name__
