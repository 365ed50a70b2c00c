"""A pytree of many scalars as a few arrays, since a call from Python pays for each array."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Equal layouts are one object, so that `jit` compares them at a glance."""

    structure: Any
    places: tuple[tuple[int, int | None], ...]  # for each leaf: which array, and which row of it


_layout = functools.lru_cache(maxsize=1024)(Layout)


class Packed(struct.PyTreeNode):
    """Scalars of one type are the rows of one array. Larger leaves stay as they are."""

    arrays: tuple[Array, ...]
    layout: Layout = struct.field(pytree_node=False)

    def unpack(self) -> Any:
        leaves = [
            self.arrays[index] if row is None else self.arrays[index][row]
            for index, row in self.layout.places
        ]
        return jax.tree.unflatten(self.layout.structure, leaves)


def pack(tree: Any) -> Packed:
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[Any, list[Array]] = {}
    places = []
    for number, leaf in enumerate(map(jnp.asarray, leaves)):
        name = number if leaf.ndim else str(leaf.dtype)
        group = groups.setdefault(name, [])
        places.append((list(groups).index(name), None if leaf.ndim else len(group)))
        group.append(leaf)
    arrays = tuple(group[0] if group[0].ndim else jnp.stack(group) for group in groups.values())
    return Packed(arrays, _layout(structure, tuple(places)))
