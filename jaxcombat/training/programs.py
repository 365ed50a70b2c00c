"""`loop.init` and `loop.chunk`, compiled: vmapped over a batch's members, sharded over devices."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcombat._xla.hints import PROGRAMS_KEPT, OutermostJit
from jaxcombat.store.describe import encode, user_code
from jaxcombat.training import loop, sharding
from jaxcombat.training.loop import Tally, TrainState
from jaxcombat.training.plan import Plan

Flags = tuple[bool, ...]  # for each leaf of a pytree, whether it has a first axis of members


class Inputs(NamedTuple):
    code: Callable[[], tuple[Any, Any]]  # a pytree that gives the agent and the hook
    env: Any
    key: Array  # [2] uint32


class Layout(NamedTuple):
    """What decides the compiled programs, besides the shapes."""

    num_envs: int
    inputs: Flags = ()  # empty for a run by itself, which needs no vmap
    state: Flags = ()
    shardings: tuple = ()  # for each leaf of the state; empty on one device


class Programs:
    """Trains all members at once, and hands each its own state as if it had trained alone."""

    def __init__(self, plans: Sequence[Plan], devices: Any = None) -> None:
        first, self.count = plans[0], len(plans)
        is_users = bool(user_code(encode(first.agent, {}, ""))) or first.hook is not None
        alone, self._inputs, flags = _inputs(plans, is_users)
        layout = Layout(first.schedule.num_envs)
        # A user's code is compiled anew, so that it is never stale.
        compiled = _compiled.__wrapped__ if is_users else _compiled
        self._init, self._chunk = compiled(jax.tree.structure(alone), layout, self.count)
        self.shapes = self._init.trace(alone, layout=layout).out_info  # of one member's state
        if self.count > 1:
            layout = layout._replace(inputs=flags, state=_varying(self._inputs, flags, layout))
        self.devices = sharding.choose(devices, self.count, layout.num_envs)
        if len(self.devices) > 1:
            shardings = sharding.of_state(
                self.devices, first, self.shapes, self.count, layout.state
            )
            layout = layout._replace(shardings=shardings)
        self._layout = layout
        self._whole: Any = None  # all members' state, where and as the programs left it
        self._handed: dict[int, TrainState] = {}  # the parts of it that were handed out

    def trace_chunk(self) -> Any:
        state = self._init.trace(self._inputs, layout=self._layout).out_info
        return self._chunk.trace(self._inputs.code, state, np.int32(0), layout=self._layout)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Compile the chunk on another core meanwhile. JAX's own cache hands it to `chunk`."""
        with ThreadPoolExecutor(1) as pool:
            if not self._layout.shardings:  # which the shapes alone do not tell it
                pool.submit(self.trace_chunk().lower().compile)
            yield

    def start(self) -> dict[int, TrainState]:
        return self._hand_out(self._init(self._inputs, layout=self._layout), range(self.count))

    def chunk(
        self, states: dict[int, TrainState], iterations: int
    ) -> dict[int, tuple[TrainState, Tally]]:
        """Advance the given members, which must stand at the same iteration."""
        is_kept = all(state is self._handed.get(member) for member, state in states.items())
        whole = self._whole if is_kept else self._join(states)
        whole, tally = self._chunk(
            self._inputs.code, whole, np.int32(iterations), layout=self._layout
        )
        tally = jax.device_get(sharding.local(tally))
        return {
            member: (
                state,
                jax.tree.map(lambda a, m=member: a[m], tally) if self.count > 1 else tally,
            )
            for member, state in self._hand_out(whole, states).items()
        }

    def _join(self, states: dict[int, TrainState]) -> TrainState:
        whole = next(iter(states.values()))
        if self.count > 1:  # a member that sits out is played by another, whose result is dropped
            whole = _stack([states.get(m, whole) for m in range(self.count)], self._layout.state)
        return sharding.place(whole, self._layout.shardings)

    def _hand_out(self, whole: TrainState, members: Any) -> dict[int, TrainState]:
        here, flags = sharding.local(whole), self._layout.state
        self._handed = {m: _take(here, m, flags) if flags else here for m in members}
        self._whole = whole
        return dict(self._handed)


@functools.lru_cache(PROGRAMS_KEPT // 4)  # each is a few times the size of a rollout's
def _compiled(*kind: Any) -> tuple[Any, Any]:
    return OutermostJit(_init, "layout"), OutermostJit(_chunk, "layout")


def _init(inputs: Inputs, layout: Layout) -> TrainState:
    if not layout.inputs:
        return sharding.constrain(_init_member(inputs, layout), layout.shardings)
    init = functools.partial(_init_member, layout=layout)
    state = jax.vmap(init, (_axes(layout.inputs, inputs),))(inputs)
    state = _map(lambda varies, leaf: leaf if varies else leaf[0], layout.state, state)
    return sharding.constrain(state, layout.shardings)


def _init_member(inputs: Inputs, layout: Layout) -> TrainState:
    (agent, hook), key = inputs.code(), jax.random.wrap_key_data(inputs.key)
    return loop.init(agent, inputs.env, key, layout.num_envs, hook, not layout.shardings)


def _chunk(code: Any, state: TrainState, iterations: Array, layout: Layout) -> Any:
    def chunk(code: Any, state: TrainState) -> tuple[TrainState, Tally]:
        agent, hook = code()
        return loop.chunk(agent, hook, state, iterations, not layout.shardings)

    if layout.inputs:
        axes = _axes(layout.state, state)
        chunk = jax.vmap(chunk, (_axes(layout.inputs, code), axes), (axes, 0))
    state, tally = chunk(code, state)
    return sharding.constrain(state, layout.shardings), tally


def _map(function: Callable, flags: Flags, *trees: Any) -> Any:
    """`function(flag, *leaves)` over pytrees of one structure. Flags left over are ignored."""
    leaves = map(function, flags, *map(jax.tree.leaves, trees))
    return jax.tree.unflatten(jax.tree.structure(trees[0]), leaves)


def _axes(flags: Flags, tree: Any) -> Any:
    return _map(lambda varies, _: 0 if varies else None, flags, tree)


@jax.jit(static_argnums=1)
def _stack(states: list[TrainState], flags: Flags) -> TrainState:
    return _map(lambda varies, *leaves: jnp.stack(leaves) if varies else leaves[0], flags, *states)


@jax.jit(static_argnums=2)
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
    def note(size: int, batched: Any, state: TrainState) -> tuple[int, bool]:
        found[:] = jax.tree.leaves(batched)
        return 0, False

    def member(inputs: Inputs, iterations: Array) -> Any:
        return look(loop.chunk(*inputs.code(), _init_member(inputs, layout), iterations)[0])

    jax.eval_shape(jax.vmap(member, (_axes(flags, inputs), None)), inputs, np.int32(0))
    return tuple(found)


def _inputs(plans: Sequence[Plan], is_users: bool) -> tuple[Inputs, Inputs, Flags]:
    """The first member's inputs, all members' together, and which leaves of those are stacked."""
    staged = [(plan.agent, *plan.staged()) for plan in plans]
    codes = [Partial(_pair, agent, hook) for agent, hook, _ in staged]
    if is_users:
        codes = _closed_over(codes)
    members = [Inputs(c, s[2], p.keys[0]) for c, s, p in zip(codes, staged, plans, strict=True)]
    if len(members) == 1:
        return members[0], members[0], ()
    flags = (*_differing(members)[:-1], True)  # the keys are stacked even if the seeds are equal
    return members[0], _map(_stack_numbers, flags, *members), flags


def _pair(agent: Any, hook: Any) -> tuple[Any, Any]:
    return agent, hook


def _closed_over(codes: list[Partial]) -> list[Partial]:
    """A user's agent or hook need be no pytree, so only what differs becomes an argument."""
    flags = _differing(codes)

    def rebuild(*swept: Any) -> tuple[Any, Any]:
        remaining = iter(swept)
        return _map(lambda varies, leaf: next(remaining) if varies else leaf, flags, codes[0])()

    return [Partial(rebuild, *itertools.compress(jax.tree.leaves(code), flags)) for code in codes]


def _differing(trees: Sequence[Any]) -> Flags:
    return tuple(
        not all(leaf is first or np.array_equal(leaf, first) for leaf in others)
        for first, *others in zip(*map(jax.tree.leaves, trees), strict=True)
    )


def _stack_numbers(varies: bool, *leaves: Any) -> Any:
    if not varies:
        return leaves[0]
    # A Python float would not widen the learner's float32 under x64, so its stack must not.
    return np.asarray(leaves, np.float32 if isinstance(leaves[0], float) else None)
