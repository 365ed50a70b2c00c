"""Users' functions, frozen as they are at the moment they are handed in.

`jax.jit` knows a function by its identity, so it goes on running old code after a global that
the function reads has changed. A snapshot is the traced program itself, and is compared by its
text: an edit takes effect, and an unchanged function compiles nothing.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.extend.core import Literal


@dataclasses.dataclass(frozen=True)
class _Program:
    name: str
    source: object  # tells apart functions whose text hides different rules for derivatives
    text: str
    digest: str  # of the constants that the text leaves out
    outputs: Any  # their tree structure
    jaxpr: Any = dataclasses.field(compare=False, repr=False)

    def __deepcopy__(self, memo: dict) -> "_Program":
        return self  # it never changes, and JAX's parts of it cannot be copied


class Snapshot(struct.PyTreeNode):
    """Called like the function. Its numbers and the arrays that it read are leaves."""

    numbers: list  # the leaves of a `jax.tree_util.Partial` or of any other pytree
    constants: list
    program: _Program = struct.field(pytree_node=False)

    @property
    def name(self) -> str:
        return self.program.name

    def __call__(self, *arguments: Any) -> Any:
        inputs = jax.tree.leaves((self.numbers, arguments))
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *inputs)
        return jax.tree.unflatten(self.program.outputs, outputs)


def _is_number(leaf: object) -> bool:
    return isinstance(leaf, float | np.generic | np.ndarray | jax.Array)


def strongly_typed(value: Any, dtype: Any = None) -> jax.Array:
    """An array of a fixed type, which no later write to a user's NumPy array can reach."""
    array = jnp.asarray(np.array(value) if isinstance(value, np.ndarray) else value)
    return array if _is_key(array) else array.astype(array.dtype if dtype is None else dtype)


def _is_key(value: Any) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)


def _buried_constants(jaxpr: Any) -> Iterator[Any]:
    """The values inside a program: its literals, and the arrays that an inner jit read."""
    inputs = [variable for equation in jaxpr.eqns for variable in equation.invars]
    yield from (entry.val for entry in (*inputs, *jaxpr.outvars) if isinstance(entry, Literal))
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else (parameter,):
                if hasattr(inner, "eqns"):
                    yield from getattr(inner, "consts", ())
                    yield from _buried_constants(getattr(inner, "jaxpr", inner))


def _digest(jaxpr: Any) -> str:
    digest = hashlib.sha256()
    for value in _buried_constants(jaxpr):
        with jax.ensure_compile_time_eval():
            words = jax.random.key_data(value) if _is_key(value) else value
        digest.update(np.asarray(words).tobytes())
    return digest.hexdigest()


def snapshot(role: str, part: Any, call: Callable, *examples: Any) -> tuple[Snapshot, Any]:
    """Trace `call(part, *examples)`. Returns the snapshot and the shapes of its result."""
    source = getattr(part, "func", part)
    source = source if hasattr(source, "__name__") else type(source)
    leaves, structure = jax.tree.flatten(part)
    numbers = [strongly_typed(leaf) for leaf in leaves if _is_number(leaf)]

    def run(traced: list, *arguments: Any) -> Any:
        remaining = iter(traced)
        filled = [next(remaining) if _is_number(leaf) else leaf for leaf in leaves]
        return call(jax.tree.unflatten(structure, filled), *arguments)

    try:
        traced, shapes = jax.make_jaxpr(run, return_shape=True)(numbers, *examples)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"The {role} {source.__name__!r} cannot be traced by JAX. Use jax.numpy in place of "
            f"numpy and math, and jnp.where in place of `if`. ({str(error).splitlines()[0]})"
        ) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TypeError(f"The {role} {source.__name__!r} failed: {error}") from error
    text = traced.jaxpr.pretty_print(use_color=False)
    outputs = jax.tree.structure(shapes)
    program = _Program(source.__name__, source, text, _digest(traced.jaxpr), outputs, traced.jaxpr)
    constants = [strongly_typed(value) for value in traced.consts]
    return Snapshot(numbers, constants, program), shapes
