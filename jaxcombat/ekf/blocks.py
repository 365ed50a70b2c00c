"""Which weights share a block of the covariance.

The three structures differ only here. Each cuts the parameters into groups of equally large
blocks, so that one batched matrix product serves a whole group.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcombat.ekf.types import Params


@dataclasses.dataclass(frozen=True)
class Leaf:
    index: int  # in the flattened parameters
    path: jax.tree_util.KeyPath
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclasses.dataclass(frozen=True)
class Group:
    """Leaves whose trailing axes count the same blocks. A block takes a column of each."""

    leaves: tuple[Leaf, ...]
    blocks: int

    @property
    def weights(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def covariance_shape(self) -> tuple[int, int, int]:
        size = self.weights // self.blocks
        return self.blocks, size, size

    def gather(self, arrays: Sequence[jax.Array]) -> jax.Array:
        """This group's part of the flattened parameters, as [blocks, size]."""
        return jnp.vstack([arrays[leaf.index].reshape(-1, self.blocks) for leaf in self.leaves]).T

    def scatter(self, values: jax.Array) -> dict[int, jax.Array]:
        """The inverse of `gather`: arrays by their index in the flattened parameters."""
        ends = np.cumsum([leaf.size // self.blocks for leaf in self.leaves])
        parts = zip(self.leaves, jnp.split(values.T, ends[:-1]), strict=True)
        return {leaf.index: part.reshape(leaf.shape) for leaf, part in parts}


def _full(leaves: list[Leaf]) -> list[Group]:
    return [Group(tuple(leaves), blocks=1)]


def _diagonal(leaves: list[Leaf]) -> list[Group]:
    return [Group((leaf,), blocks=leaf.size) for leaf in leaves]


def _per_neuron(leaves: list[Leaf]) -> list[Group]:
    layers = itertools.groupby(leaves, key=lambda leaf: leaf.path[:-1])
    return [group for _, siblings in layers for group in _layer(list(siblings))]


def _layer(siblings: list[Leaf]) -> list[Group]:
    """Pair weights with their bias by shape, so that no naming scheme is assumed."""
    if len(siblings) == 2:
        weights, bias = sorted(siblings, key=lambda leaf: -len(leaf.shape))
        if _is_bias(bias.shape, weights.shape):
            return [Group((weights, bias), blocks=bias.size)]
    return [_alone(leaf) for leaf in siblings]


def _is_bias(bias: tuple[int, ...], weights: tuple[int, ...]) -> bool:
    if len(weights) <= 1:  # a single neuron, or a normalisation's scale
        return bias in ((), weights)
    return 0 < len(bias) < len(weights) and weights[-len(bias) :] == bias


def _alone(leaf: Leaf) -> Group:
    # A column of a lookup table spans the vocabulary: too large for a block, and no neuron.
    if jax.tree_util.keystr(leaf.path[-1:], simple=True) == "embedding":
        return Group((leaf,), blocks=leaf.size)
    return Group((leaf,), blocks=leaf.shape[-1] if len(leaf.shape) > 1 else 1)


STRUCTURES: dict[str, Callable[[list[Leaf]], list[Group]]] = {
    "full": _full,
    "neuron": _per_neuron,
    "diagonal": _diagonal,
}


def find_groups(structure: str, params: Params) -> tuple[Group, ...]:
    """Cut the parameters into groups. Only their shapes are read."""
    leaves = [
        Leaf(index, path, np.shape(array))
        for index, (path, array) in enumerate(jax.tree.leaves_with_path(params))
    ]
    return tuple(STRUCTURES[structure]([leaf for leaf in leaves if leaf.size]))


def add_steps(params: Params, groups: Sequence[Group], steps: Sequence[jax.Array]) -> Params:
    """Add one [blocks, size] step per group to the parameters, which keep their types."""
    arrays, tree = jax.tree.flatten(params)
    for group, step in zip(groups, steps, strict=True):
        for index, change in group.scatter(step).items():
            arrays[index] = (arrays[index] + change).astype(jnp.result_type(arrays[index]))
    return jax.tree.unflatten(tree, arrays)
