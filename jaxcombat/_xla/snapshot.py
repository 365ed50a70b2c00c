"""Users' functions, frozen as they are at the moment they are handed in.

`jax.jit` knows a function by its identity, so it goes on running old code after a global that
the function reads has changed. A snapshot is the traced program itself, and is compared by its
digest: an edit takes effect, and an unchanged function compiles nothing.
"""

import dataclasses
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.extend.core import Jaxpr
from jax.tree_util import PyTreeDef
from jax.typing import DTypeLike

from jaxcombat._xla.digest import digest, is_key
from jaxcombat.checks import name_of


class _Recipe(NamedTuple):
    """All that tracing needs. It holds the shapes of the part's numbers, and not their values."""

    call: Callable
    structure: PyTreeDef
    leaves: list
    examples: tuple
    x64: bool

    def run(self, numbers: list[Array], *arguments: object) -> object:
        remaining = iter(numbers)
        filled = [next(remaining) if _is_shape(leaf) else leaf for leaf in self.leaves]
        return self.call(jax.tree.unflatten(self.structure, filled), *arguments)


@dataclasses.dataclass(frozen=True)
class _Program:
    name: str
    source: object  # tells apart functions that differ only in their rules for derivatives
    digest: str
    outputs: PyTreeDef
    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)
    recipe: _Recipe = dataclasses.field(compare=False, repr=False)

    def __deepcopy__(self, memo: dict) -> "_Program":
        return self  # it never changes, and JAX's parts of it cannot be copied

    def __reduce__(self) -> tuple[Callable, tuple]:
        """Nor can they be pickled, so whoever unpickles it traces the function again."""
        return _traced_again, (self.name, self.source, self.recipe, _digest(self.jaxpr, True))


class Snapshot(struct.PyTreeNode):
    """Called like the function. Its numbers and the arrays that it read are leaves."""

    numbers: list[Array]  # the leaves of a `jax.tree_util.Partial` or of any other pytree
    constants: list[Array]
    program: _Program = struct.field(pytree_node=False)

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def original(self) -> object:
        """The pytree that was handed in, with the present numbers."""
        return self.program.recipe._replace(call=lambda part: part).run(self.numbers)

    @property
    def shapes(self) -> Any:
        """Of what it returns."""
        avals = (variable.aval for variable in self.program.jaxpr.outvars)
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]  # type: ignore[attr-defined]
        return jax.tree.unflatten(self.program.outputs, shapes)

    def __call__(self, *arguments: object) -> Any:
        inputs = jax.tree.leaves((self.numbers, arguments))
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *inputs)
        # A constant would come back as Python's own number, and ~True is -2.
        return jax.tree.unflatten(self.program.outputs, map(jnp.asarray, outputs))


def strongly_typed(value: object, dtype: DTypeLike | None = None) -> Array:
    """An array of a fixed type, which no later write to a user's NumPy array can reach."""
    array = jnp.asarray(np.array(value) if isinstance(value, np.ndarray) else value)
    return array if is_key(array) else array.astype(array.dtype if dtype is None else dtype)


def snapshot(role: str, part: object, call: Callable, *examples: object) -> Snapshot:
    """Trace `call(part, *examples)`."""
    source = getattr(part, "func", part)
    source = source if hasattr(source, "__name__") else type(source)
    leaves, structure = jax.tree.flatten(part)
    numbers = []
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, float | np.generic | np.ndarray | Array):
            numbers.append(strongly_typed(leaf))
            leaves[index] = jax.ShapeDtypeStruct(numbers[-1].shape, numbers[-1].dtype)
    name = getattr(source, "__name__", name_of(part))
    recipe = _Recipe(call, structure, leaves, examples, jax.enable_x64.value)
    try:
        program, constants = _trace(name, source, recipe)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"The {role} {name!r} cannot be traced by JAX. Use jax.numpy in place of numpy and "
            f"math, and jnp.where in place of `if`. ({str(error).splitlines()[0]})"
        ) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TypeError(f"The {role} {name!r} failed: {error}") from error
    return Snapshot(numbers, [strongly_typed(value) for value in constants], program)


def _is_shape(leaf: object) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _trace(name: str, source: object, recipe: _Recipe) -> tuple[_Program, list]:
    numbers = list(filter(_is_shape, recipe.leaves))
    with jax.enable_x64(recipe.x64):
        traced, shapes = jax.make_jaxpr(recipe.run, return_shape=True)(numbers, *recipe.examples)
    jaxpr, outputs = traced.jaxpr, jax.tree.structure(shapes)
    return _Program(name, source, _digest(jaxpr, False), outputs, jaxpr, recipe), traced.consts


def _digest(jaxpr: Jaxpr, portable: bool) -> str:
    inputs = [f"{i} {v.aval}" for i, v in enumerate((*jaxpr.constvars, *jaxpr.invars))]
    return digest(jaxpr, inputs, portable) + "".join(inputs)


def _traced_again(name: str, source: object, recipe: _Recipe, expected: str) -> _Program:
    program, _ = _trace(name, source, recipe)
    if _digest(program.jaxpr, True) != expected:
        raise pickle.UnpicklingError(
            f"{name!r} computes something else here than when it was handed to jaxcombat.make, as "
            "when a global that it reads differs. Pass such numbers in a jax.tree_util.Partial."
        )
    return program
