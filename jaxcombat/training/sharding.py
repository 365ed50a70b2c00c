"""Which device holds what. Given that, XLA splits the work and adds the communication."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcombat.checks import require_count
from jaxcombat.store.plan import Plan
from jaxcombat.training.loop import TrainState

Tree = TypeVar("Tree")


def _grid(devices: int, members: int) -> tuple[int, int]:
    """Devices across members and across fights. Members come first, as they never communicate."""
    across_members = math.gcd(devices, members)
    return across_members, devices // across_members


def choose(wanted: int | None, members: int, num_envs: int) -> list[jax.Device]:
    """The first `wanted` devices, or else as many as can get equal shares."""

    def fits(count: int) -> bool:
        return num_envs % _grid(count, members)[1] == 0

    present = jax.devices()
    if wanted is not None:
        require_count("devices", wanted, 1, len(present))
    if jax.process_count() > 1:
        if wanted not in (None, len(present)):
            raise ValueError(f"Several processes train on all of their {len(present)} devices.")
        wanted = len(present)
    count = wanted or max(filter(fits, range(1, len(present) + 1)))
    if not fits(count):
        raise ValueError(
            f"{count} devices cannot share num_envs={num_envs:,} evenly. "
            f"Make it a multiple of {_grid(count, members)[1]}."
        )
    return present[:count]


def of_state(
    devices: list[jax.Device], plan: Plan, state: TrainState, members: int, stacked: Sequence[bool]
) -> tuple[NamedSharding, ...]:
    """For each leaf of the state. `stacked` says which have an axis of members, if any do."""
    mesh = Mesh(np.reshape(devices, _grid(len(devices), members)), ("members", "fights"))
    num_envs = plan.schedule.num_envs

    def double_first(leaf: Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((2 * num_envs, *leaf.shape[1:]), leaf.dtype)

    # A learner does not say which of its axes count fights. They are those that double with them.
    task = plan.task._replace(num_envs=2 * num_envs)
    doubled = state.replace(
        agent=jax.eval_shape(lambda: plan.agent.init(jax.random.key(0), task)),
        **jax.tree.map(double_first, {k: getattr(state, k) for k in ("fights", "obs", "returns")}),
    )

    def of_leaf(leaf: Array, larger: Array, is_stacked: bool) -> NamedSharding:
        sizes = list(zip(leaf.shape, larger.shape, strict=True))
        counts_fights = (num_envs, 2 * num_envs)
        axes = [None] * sizes.index(counts_fights) + ["fights"] if counts_fights in sizes else []
        return NamedSharding(mesh, PartitionSpec(*["members"] * is_stacked, *axes))

    leaves = jax.tree.leaves(state)
    return tuple(map(of_leaf, leaves, jax.tree.leaves(doubled), stacked or [False] * len(leaves)))


def constrain(tree: Tree, shardings: tuple) -> Tree:
    """Inside a program."""
    if not shardings:
        return tree
    return jax.lax.with_sharding_constraint(tree, shaped_like(tree, shardings))


def place(tree: Tree, shardings: tuple) -> Tree:
    """Spread a pytree of which every process holds the whole."""
    if not shardings:
        return detached(tree)

    def spread(leaf: Array, where: NamedSharding) -> Array:
        if where.is_fully_addressable:
            return jax.device_put(leaf, where)
        return jax.make_array_from_callback(leaf.shape, where, leaf.__getitem__)

    return jax.tree.map(spread, tree, shaped_like(tree, shardings))


def shaped_like(tree: Tree, leaves: Iterable) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def local(tree: Tree) -> Tree:
    """The whole of a pytree, within this process's reach. All processes must call it together."""
    first = jax.tree.leaves(tree)[0]
    if first.is_fully_addressable:
        return tree
    everywhere = NamedSharding(first.sharding.mesh, PartitionSpec())
    gathered = jax.jit(_identity, out_shardings=everywhere)(tree)
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), gathered)


def _identity(tree: Tree) -> Tree:
    return tree


def detached(tree: Tree) -> Tree:
    """Tied to no device, so that it can go to any."""
    return tree if jax.device_count() == 1 else jax.device_put(jax.device_get(tree))
