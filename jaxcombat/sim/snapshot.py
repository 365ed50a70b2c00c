"""Users' functions, frozen as they are at the moment they are handed in.

`jax.jit` knows a function by its identity, so it goes on running old code after a global that
the function reads has changed. A snapshot is the traced program itself, and is compared by its
text: an edit takes effect, and an unchanged function compiles nothing.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct


@dataclasses.dataclass(frozen=True)
class _Program:
    name: str
    source: object  # tells apart functions whose text hides different constants in an inner jit
    text: str
    outputs: Any  # their tree structure
    jaxpr: Any = dataclasses.field(compare=False, repr=False)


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
    return isinstance(leaf, float) or hasattr(leaf, "dtype")


def snapshot(role: str, part: Any, call: Callable, *examples: Any) -> tuple[Snapshot, Any]:
    """Trace `call(part, *examples)`. Returns the snapshot and the shapes of its result."""
    source = getattr(part, "func", part)
    source = source if hasattr(source, "__name__") else type(source)
    leaves, structure = jax.tree.flatten(part)
    numbers = [jnp.asarray(leaf, jnp.asarray(leaf).dtype) for leaf in leaves if _is_number(leaf)]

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
    program = _Program(source.__name__, source, text, jax.tree.structure(shapes), traced.jaxpr)
    return Snapshot(numbers, [jnp.asarray(value) for value in traced.consts], program), shapes
