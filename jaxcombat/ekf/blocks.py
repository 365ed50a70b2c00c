"""Which weights share a block of the covariance.

Each structure cuts the parameters into groups of equally large blocks, so that one batched matrix
product serves a whole group.
"""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcombat.ekf.types import Params

STRUCTURES = "full", "layer", "neuron", "diagonal"


@dataclasses.dataclass(frozen=True)
class Leaf:
    index: int  # in the flattened parameters
    path: jax.tree_util.KeyPath
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def words(self) -> set[str]:
        """The words and numbers in its path: "w1" and "b1" share one."""
        return set(re.findall(r"[a-z]+|\d+", jax.tree_util.keystr(self.path).lower()))

    @property
    def is_table(self) -> bool:
        name = jax.tree_util.keystr(self.path, simple=True, separator="/")
        return name.removesuffix("/value").rpartition("/")[2] == "embedding"  # nnx adds "value"


@dataclasses.dataclass(frozen=True)
class Group:
    """Leaves whose trailing axes count the same blocks. A block takes a column of each."""

    leaves: tuple[Leaf, ...]
    blocks: int

    @property
    def size(self) -> int:
        """The weights in each block."""
        return sum(leaf.size for leaf in self.leaves) // self.blocks

    def gather(self, arrays: Sequence[jax.Array]) -> jax.Array:
        """This group's part of the flattened parameters, as [blocks, size]."""
        return jnp.vstack([arrays[leaf.index].reshape(-1, self.blocks) for leaf in self.leaves]).T

    def scatter(self, values: jax.Array) -> dict[int, jax.Array]:
        """The inverse of `gather`: arrays by their index in the flattened parameters."""
        ends = np.cumsum([leaf.size // self.blocks for leaf in self.leaves])
        parts = zip(self.leaves, jnp.split(values.T, ends[:-1]), strict=True)
        return {leaf.index: part.reshape(leaf.shape) for leaf, part in parts}


def _layers(leaves: list[Leaf]) -> list[Group]:
    """Pair weights with a bias that fits their shape. Paths only decide between several."""
    fitting = [pair for pair in itertools.permutations(leaves, 2) if _may_pair(*pair, leaves)]
    groups, free = [], set(leaves)
    fitting.sort(key=lambda pair: _affinity(pair[0], pair[1], leaves), reverse=True)
    for weights, bias in fitting:
        if {weights, bias} <= free:
            free -= {weights, bias}
            groups.append(Group((weights, bias), blocks=bias.size))
    return sorted([*groups, *map(_alone, free)], key=lambda group: group.leaves[0].index)


def _may_pair(weights: Leaf, bias: Leaf, leaves: list[Leaf]) -> bool:
    if weights.shape == bias.shape:  # a normalisation's scale and bias
        return len(bias.shape) <= 1 and weights.index < bias.index and _twins(weights, bias, leaves)
    if not bias.shape:  # a single neuron
        return len(weights.shape) == 1 and len(weights.path) == len(bias.path)
    is_other = weights.is_table or "scale" in bias.words
    return not is_other and weights.shape[-len(bias.shape) :] == bias.shape


def _affinity(weights: Leaf, bias: Leaf, leaves: list[Leaf]) -> tuple[bool, bool, int]:
    # Two vectors side by side may as well be two layers' biases, so matrices choose before them.
    is_matrix = len(weights.shape) > 1
    is_weight = is_matrix or "scale" in weights.words | bias.words
    return is_weight and _twins(weights, bias, leaves), is_matrix, len(weights.words & bias.words)


def _twins(first: Leaf, second: Leaf, leaves: list[Leaf]) -> bool:
    """Whether some branch of the tree holds these two leaves and no other."""
    depth = next(i for i, key in enumerate(first.path) if key != second.path[i])
    return sum(leaf.path[:depth] == first.path[:depth] for leaf in leaves) == 2


def _alone(leaf: Leaf) -> Group:
    # A column of a lookup table spans the vocabulary: too large for a block, and no neuron.
    if leaf.is_table:
        return Group((leaf,), blocks=leaf.size)
    return Group((leaf,), blocks=leaf.shape[-1] if len(leaf.shape) > 1 else 1)


def find_groups(structure: str, params: object) -> list[Group]:
    """Cut the parameters into groups. Only their shapes are read."""
    arrays = enumerate(jax.tree.leaves_with_path(params))
    leaves = [Leaf(index, path, np.shape(x)) for index, (path, x) in arrays if np.size(x)]
    if structure == "full":
        return [Group(tuple(leaves), blocks=1)]
    if structure == "diagonal":
        return [Group((leaf,), blocks=leaf.size) for leaf in leaves]
    return _layers(leaves)


def add_steps(params: Params, groups: Sequence[Group], steps: Sequence[jax.Array]) -> Params:
    """Add one [blocks, size] step per group to the parameters, which keep their types."""
    arrays, tree = jax.tree.flatten(params)
    for group, step in zip(groups, steps, strict=True):
        for index, change in group.scatter(step).items():
            arrays[index] = (arrays[index] + change).astype(jnp.result_type(arrays[index]))
    return jax.tree.unflatten(tree, arrays)
