"""`loop.init` and `loop.chunk`, compiled for a batch's members and spread over the hardware."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Traced
from jax.tree_util import Partial

from jaxcombat._xla.blocks import FEW, cores, on_cores
from jaxcombat._xla.hints import host_waits_at_branches
from jaxcombat._xla.programs import Program, jit, program
from jaxcombat.agents.protocol import Agent
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env
from jaxcombat.store.describe import encode, user_code
from jaxcombat.store.plan import Hook, Plan
from jaxcombat.training import loop
from jaxcombat.training.hooks import staged
from jaxcombat.training.loop import Tally, TrainState

Tree = TypeVar("Tree")

FEWEST_FIGHTS_FOR_A_CORE = 64  # a member with fewer is quicker vmapped with the others


def _grid(devices: int, members: int) -> tuple[int, int]:
    """Devices across members and across fights. Members come first, as they never communicate."""
    across_members = math.gcd(devices, members)
    return across_members, devices // across_members


def _choose_devices(wanted: int | None, members: int, num_envs: int) -> list[jax.Device]:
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


def _shardings(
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


def _constrain(tree: Tree, shardings: tuple) -> Tree:
    """Inside a program."""
    if not shardings:
        return tree
    return jax.lax.with_sharding_constraint(tree, shaped_like(tree, shardings))


def _place(tree: Tree, shardings: tuple) -> Tree:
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


def _local(tree: Tree) -> Tree:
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
    if jax.device_count() == 1:
        return tree
    return jax.tree.map(
        lambda a: jnp.asarray(jax.device_get(a)) if isinstance(a, Array) else a, tree
    )


Flags = tuple[bool, ...]  # for each leaf of a pytree, whether it has a first axis of members
Code = Callable[[], tuple[Agent, Hook | None]]  # a pytree that gives the agent and the hook


class Inputs(NamedTuple):
    code: Code
    env: Env
    key: np.ndarray  # [2] uint32


class Layout(NamedTuple):
    """What decides the compiled programs, besides the shapes."""

    num_envs: int
    inputs: Flags = ()  # empty for a run by itself, which needs no vmap
    state: Flags = ()
    shardings: tuple = ()  # for each leaf of the state; empty on one device
    in_rounds: bool = False


class Programs:
    """Trains the members, and hands each its own state as if it had trained alone.

    On a CPU each core takes one member at a time. Elsewhere they are vmapped into one program.
    """

    def __init__(self, plans: Sequence[Plan], devices: int | None = None) -> None:
        first, self.count, self._members = plans[0], len(plans), _inputs(plans)
        self._inputs, layout = self._members[0], Layout(first.schedule.num_envs)
        self.shapes = program(_init, self._inputs, layout=layout).trace(self._inputs).out_info
        self.devices = _choose_devices(devices, self.count, layout.num_envs)
        is_one_cpu = [device.platform for device in self.devices] == ["cpu"]
        is_apart = self.count == 1 or (is_one_cpu and layout.num_envs >= FEWEST_FIGHTS_FOR_A_CORE)
        # How many members advance together. Each of them holds two states for that time.
        self.width = min(2 * cores(), self.count) if is_apart else self.count
        if not is_apart:
            flags = (*_differing(self._members)[:-1], True)  # the keys, even of equal seeds
            self._inputs = _map(_stack_numbers, flags, *self._members)
            layout = layout._replace(inputs=flags, state=_varying(self._inputs, flags, layout))
        if len(self.devices) > 1:
            shardings = _shardings(self.devices, first, self.shapes, self.count, layout.state)
            layout = layout._replace(shardings=shardings)
        self._layout, self._init = layout, program(_init, self._inputs, layout=layout)
        self._example = self._inputs.code, self._init.trace(self._inputs).out_info, np.int32(0)
        self._round = loop.round_length(first.agent)
        self._usual = first.schedule.next_row(0)  # iterations in the first chunk
        self._whole: TrainState | None = None  # all members' state, as the programs left it
        self._handed: dict[int, TrainState] = {}  # the parts of it that were handed out

    @property
    def is_vmapped(self) -> bool:
        return bool(self._layout.inputs)

    def trace_chunk(self) -> Traced:
        return self._chunk(self._example, self._usual).trace(*self._example)

    def start_compiling(self, with_init: bool) -> None:
        if not self._layout.shardings:  # which the shapes alone do not tell
            self._compiling(self._example, self._usual)
        if with_init:
            self._init.start_compiling(self._inputs, is_brief=True)

    def start(self, members: Sequence[int]) -> dict[int, TrainState]:
        if self._layout.inputs or self._layout.shardings:
            return self._hand_out(self._init(self._inputs), members)
        inputs = {member: self._members[member] for member in members}
        return {m: program(_init, own, layout=self._layout)(own) for m, own in inputs.items()}

    def chunk(
        self, states: dict[int, TrainState], iterations: int
    ) -> dict[int, tuple[TrainState, Tally]]:
        """Advance the given members, which must stand at the same iteration."""
        ends = int(next(iter(states.values())).iteration), iterations
        if not (self._layout.inputs or self._layout.shardings):
            calls = [(self._members[m].code, states[m], np.int32(iterations)) for m in states]
            jobs = [functools.partial(self._compiling(c, *ends).result(), *c) for c in calls]
            results = zip(states, on_cores(operator.call, jobs), strict=True)
            return {member: (state, jax.device_get(tally)) for member, (state, tally) in results}
        is_kept = all(state is self._handed.get(member) for member, state in states.items())
        inputs = self._inputs.code, self._whole if is_kept else self._join(states)
        arguments = *inputs, np.int32(iterations)
        whole, tally = self._compiling(arguments, *ends).result()(*arguments)
        tally = jax.device_get(_local(tally))
        return {
            member: (
                state,
                jax.tree.map(lambda a, m=member: a[m], tally) if self.count > 1 else tally,
            )
            for member, state in self._hand_out(whole, states).items()
        }

    def _compiling(self, arguments: tuple, *counts: int) -> Future[Compiled]:
        is_brief = self._layout.num_envs <= FEW
        return self._chunk(arguments, *counts).start_compiling(*arguments, is_brief=is_brief)

    def _chunk(self, arguments: tuple, *counts: int) -> Program[tuple[TrainState, Tally]]:
        in_rounds = host_waits_at_branches() and not any(n % self._round for n in counts)
        return program(_chunk, *arguments, layout=self._layout._replace(in_rounds=in_rounds))

    def _join(self, states: dict[int, TrainState]) -> TrainState:
        whole = next(iter(states.values()))
        if self.count > 1:  # a member that sits out is played by another, whose result is dropped
            members = [states.get(member, whole) for member in range(self.count)]
            whole = _stack(members, flags=self._layout.state)
        return _place(whole, self._layout.shardings)

    def _hand_out(self, whole: TrainState, members: Iterable[int]) -> dict[int, TrainState]:
        here, flags = _local(whole), self._layout.state
        self._handed = {m: _take(here, m, flags=flags) if flags else here for m in members}
        self._whole = whole
        return dict(self._handed)


def _init(inputs: Inputs, layout: Layout) -> TrainState:
    if not layout.inputs:
        return _constrain(_init_member(inputs, layout), layout.shardings)
    init = functools.partial(_init_member, layout=layout)
    state = jax.vmap(init, (_axes(layout.inputs, inputs),))(inputs)
    state = _map(lambda varies, leaf: leaf if varies else leaf[0], layout.state, state)
    return _constrain(state, layout.shardings)


def _init_member(inputs: Inputs, layout: Layout) -> TrainState:
    (agent, hook), key = inputs.code(), jnp.asarray(inputs.key)
    return loop.init(agent, inputs.env, key, layout.num_envs, hook, not layout.shardings)


def _chunk(
    code: Code, state: TrainState, iterations: Array, layout: Layout
) -> tuple[TrainState, Tally]:
    def chunk(code: Code, state: TrainState) -> tuple[TrainState, Tally]:
        return loop.chunk(*code(), state, iterations, not layout.shardings, layout.in_rounds)

    if layout.inputs:
        axes = _axes(layout.state, state)
        chunk = jax.vmap(chunk, (_axes(layout.inputs, code), axes), (axes, 0))
    if not layout.shardings:
        return chunk(code, state)
    with jax.sharding.use_abstract_mesh(layout.shardings[0].mesh.abstract_mesh):  # for `share_out`
        state, tally = chunk(code, state)
    return _constrain(state, layout.shardings), tally


def _map(function: Callable, flags: Flags, *trees: Tree) -> Tree:
    """`function(flag, *leaves)` over pytrees of one structure. Flags left over are ignored."""
    return shaped_like(trees[0], map(function, flags, *map(jax.tree.leaves, trees)))


def _axes(flags: Flags, tree: Tree) -> Tree:
    return _map(lambda varies, _: 0 if varies else None, flags, tree)


@jit
def _stack(states: list[TrainState], flags: Flags) -> TrainState:
    return _map(lambda varies, *leaves: jnp.stack(leaves) if varies else leaves[0], flags, *states)


@jit
def _take(whole: TrainState, member: int, flags: Flags) -> TrainState:
    return _map(lambda varies, leaf: leaf[member] if varies else leaf, flags, whole)


def _varying(inputs: Inputs, flags: Flags, layout: Layout) -> Flags:
    """Which leaves of the state can come to differ between members, as `vmap` itself finds.

    The rest are kept once. That matters most for counters: a `cond` on a batched one would run
    both branches, and a write at a batched index would become a scatter.
    """
    found: list[bool] = []
    look = jax.custom_batching.custom_vmap(lambda state: 0)

    @look.def_vmap
    def note(size: int, batched: list, state: TrainState) -> tuple[int, bool]:
        found[:] = jax.tree.leaves(batched)
        return 0, False

    def member(inputs: Inputs, iterations: Array) -> int:
        return look(loop.chunk(*inputs.code(), _init_member(inputs, layout), iterations)[0])

    jax.eval_shape(jax.vmap(member, (_axes(flags, inputs), None)), inputs, np.int32(0))
    return tuple(found)


def _inputs(plans: Sequence[Plan]) -> list[Inputs]:
    hooks, envs = zip(*map(staged, plans), strict=True)
    codes = [Partial(_pair, plan.agent, hook) for plan, hook in zip(plans, hooks, strict=True)]
    if user_code(encode(plans[0].agent, {}, "")) or plans[0].hook is not None:
        codes = _closed_over(codes)
    return detached(list(map(Inputs, codes, envs, (plan.keys(1)[0] for plan in plans))))


def _pair(agent: Agent, hook: Hook | None) -> tuple[Agent, Hook | None]:
    return agent, hook


def _closed_over(codes: list[Partial]) -> list[Partial]:
    """A user's agent or hook need be no pytree, so only what differs becomes an argument.

    The closure is new at each call, so that it is compiled anew and is never stale.
    """
    flags = _differing(codes)

    def rebuild(*swept: object) -> tuple[Agent, Hook | None]:
        remaining = iter(swept)
        return _map(lambda varies, leaf: next(remaining) if varies else leaf, flags, codes[0])()

    return [Partial(rebuild, *itertools.compress(jax.tree.leaves(code), flags)) for code in codes]


def _differing(trees: Sequence[object]) -> Flags:
    return tuple(
        not all(leaf is first or np.array_equal(leaf, first) for leaf in others)
        for first, *others in zip(*map(jax.tree.leaves, trees), strict=True)
    )


def _stack_numbers(varies: bool, *leaves: object) -> object:
    if not varies:
        return leaves[0]
    # A Python float would not widen the learner's float32 under x64, so its stack must not.
    return np.asarray(leaves, np.float32 if isinstance(leaves[0], float) else None)
