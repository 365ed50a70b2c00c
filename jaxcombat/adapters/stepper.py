"""A batch of fights stepped from Python, on which all the NumPy interfaces stand.

A step computes for microseconds, so the call is what costs, and it pays for each array. The
environment and the state are therefore packed, and all results come back in one table.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from jax import Array
from jax.tree_util import PyTreeDef

from jaxcombat._xla import programs
from jaxcombat._xla.digest import is_key
from jaxcombat._xla.hints import as_one_kernel
from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import jit, program
from jaxcombat._xla.streams import Stream
from jaxcombat.adapters import processes
from jaxcombat.adapters.spaces import action_bounds, as_env, checked_actions, observation_bounds
from jaxcombat.checks import require_count, require_known
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.env.rollout import require_room
from jaxcombat.env.settings import Settings
from jaxcombat.game.flight import Aircraft
from jaxcombat.game.rules import Outcome, terminates
from jaxcombat.game.step import Use, draws
from jaxcombat.parts.actions import ActionSpace
from jaxcombat.pilots.base import Told

RENDER_MODES = ["rgb_array"]
# The columns of a seat's row. After these come the reward's terms, and then the observation.
REWARD, OUTCOME, OWN, OPPONENT, FIRST_TERM = 0, 1, slice(2, 8), slice(8, 14), 14
# What a reset does to a fight.
KEEP, FOLLOW, SEED = range(3)

Packed = dict[str, Array]
Seeds = int | Sequence[int | None] | None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    structure: PyTreeDef
    places: tuple  # for each leaf: which array, which row of it, and its kind if it is a key

    def unpack(self, arrays: Packed) -> Any:
        return self.structure.unflatten(
            jax.random.wrap_key_data(arrays[name][row], impl=kind) if kind else arrays[name][row]
            for name, row, kind in self.places
        )


def _pack(tree: object) -> tuple[Packed, Layout]:
    """Scalars of one type become the rows of one array. Keys become words, as NumPy needs."""
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[str, list[Array]] = {}
    places = []
    for number, leaf in enumerate(map(jnp.asarray, leaves)):
        kind = jax.random.key_impl(leaf) if is_key(leaf) else None
        name = str(number if leaf.ndim or kind else leaf.dtype)
        places.append((name, len(groups.setdefault(name, [])), kind))
        groups[name].append(jax.random.key_data(leaf) if kind else leaf)
    return {name: jnp.stack(rows) for name, rows in groups.items()}, Layout(structure, (*places,))


def _row(env: Env, state: State, seat: int, outcome: Array | int, terms: list) -> Array:
    columns = sum(terms), outcome, *state.own, *state.opponent, *terms, *env.features(state, seat)
    return jnp.stack([jnp.asarray(column, env.dtype) for column in columns])


def _step(env: Env, state: State, actions: Array, seats: int) -> tuple[State, list[Array]]:
    state, turns = env.play(state, [Told(action, env.actions) for action in actions], scored=seats)
    return state, [
        _row(env, state, seat, turn.transition.outcome, list(turn.terms.values()))
        for seat, turn in enumerate(turns[:seats])
    ]


def _reset(env: Env, state: State, order: Array, seats: int) -> tuple[State, list[Array]]:
    what, high, low = order
    stream = select(what == SEED, Stream(low, high), draws(state.stream, Use.NEXT_EPISODE))
    state = select(what == KEEP, state, env.begin(stream, [Told()] * seats))
    zeros = [0] * len(env.term_names)
    return state, [_row(env, state, seat, Outcome.RUNNING.value, zeros) for seat in range(seats)]


def _for_all(*arguments: object, one: Callable, seats: int, layouts: tuple) -> tuple[Packed, Array]:
    """`_step` or `_reset` for a batch of packed states, whose last axis counts the fights."""

    def packed(env: Packed, state: Packed, given: Array) -> tuple[Packed, Array]:
        after, rows = one(layouts[0].unpack(env), layouts[1].unpack(state), given, seats)
        return _pack(after)[0], jnp.stack(rows)

    return as_one_kernel(jax.vmap(packed, (None, -1, 0), -1), *arguments)


@jit
def _prepare(env: Env, seats: int) -> tuple[Packed, Packed, tuple, Array]:
    """The packed environment, a blank state, the layouts of both, and the features' bounds."""
    state, layout = jax.eval_shape(lambda: _pack(env.begin(jax.random.key(0), [Told()] * seats)))
    packed, outer = _pack(env)
    return packed, jax.tree.map(jnp.zeros_like, state), (outer, layout), observation_bounds(env)


class Facts(NamedTuple):
    """What an interface needs to know of the environment, with nothing of JAX's in it."""

    name: str
    term_names: list[str]
    episode_steps: int
    rate: float  # steps in a second
    actions: ActionSpace
    action_spaces: list[Space]  # for each seat
    observation_space: Box


class Engine:
    """All of a stepper's work in JAX."""

    def __init__(self, env: Env | str, settings: Settings, seats: int) -> None:
        self.env, self.seats = as_env(env, settings), seats
        flown = self.env if seats == 1 else dataclasses.replace(self.env, opponent=None)
        self.packed, self.blank, self.layouts, self.bounds = _prepare(flown, seats=seats)
        self.programs: dict[tuple, Callable] = {}  # held, since a look-up takes as long as a step

    def describe(self, count: int) -> tuple[Facts, dict]:
        """The facts, and blank states for the first reset to fill."""
        env, space = self.env, self.env.action_space
        require_room(env, count)
        ends = *(action_bounds(env, seat) for seat in range(self.seats)), self.bounds
        arrays = (np.array(each, env.dtype) for each in ends)
        *boxes, seen = (Box(low, high, dtype=low.dtype) for low, high in arrays)
        spaces: list[Space] = [Discrete(space.size) if space.discrete else box for box in boxes]
        clock = int(env.rule.episode_steps), 1 / float(env.physics.time_step)
        facts = Facts(env.name, env.term_names, *clock, space, spaces, seen)
        return facts, jax.tree.map(lambda x: np.zeros((*x.shape, count), x.dtype), self.blank)

    def run(self, one: Callable, state: Packed, given: np.ndarray) -> tuple[Packed, Array]:
        arguments, kind = (self.packed, state, given), (one, len(given))
        if kind not in self.programs:
            static = {"one": one, "seats": self.seats, "layouts": self.layouts}
            compiling = program(_for_all, *arguments, **static).start_compiling(*arguments)
            self.programs[kind] = compiling.result()
        return self.programs[kind](*arguments)


class Stepper:
    """Holds `count` fights, in which the caller flies one seat or both, and what they last told."""

    def __init__(
        self, env: Env | str, settings: Settings, count: int, render_mode: str | None, seats: int
    ) -> None:
        require_count("num_envs", count)
        if render_mode is not None:
            require_known("render_mode", render_mode, RENDER_MODES)
        if programs.has_threads:  # so that a pickle holds users' parts as they are now
            env, settings = as_env(env, settings), {}
        self._engine = processes.Portable(functools.partial(Engine, env, settings, seats))
        self.facts, self._state = self._engine.call(Engine.describe, count)
        self.metadata: dict = {"render_modes": RENDER_MODES, "render_fps": self.facts.rate}
        self.count, self.ended = count, np.zeros(count, bool)
        self._table = np.zeros(0)  # [seats, columns, count] once the fights have begun
        self._first_feature = FIRST_TERM + len(self.facts.term_names)
        self._paths: list[list] = [[] for _ in range(count if render_mode else 0)]

    def __getstate__(self) -> dict:
        return vars(self) | {"_state": jax.tree.map(np.asarray, self._state)}

    def reset(self, seed: Seeds = None, which: np.ndarray | bool = True) -> None:
        """Begin the chosen fights: fight i from `key(seed + i)`, or else its next episode."""
        if not self._table.size and not np.all(which):
            raise RuntimeError("The first reset must be of all fights.")
        orders = np.full((self.count, 3), FOLLOW, np.uint32)
        if seed is not None or not self._table.size:
            for index, number in self._seeds(seed).items():
                orders[index] = SEED, *divmod(number % 2**64, 2**32)
        orders[:, 0] *= which
        told = self._table
        self._run(_reset, orders)
        if not np.all(which):  # the others keep what they last told
            self._table = np.where(which, self._table, told)
        self.ended = self.ended & (orders[:, 0] == KEEP)
        for index in np.flatnonzero(orders[: len(self._paths), 0]).tolist():
            self._paths[index] = [self._table[0, :FIRST_TERM, index].copy()]

    def step(self, actions: np.ndarray) -> None:
        """Take `checked` actions, [count, seats, ...]. No fight is reset."""
        self._require_begun()
        self._run(_step, actions)
        self.ended = self._table[0, OUTCOME] != Outcome.RUNNING.value
        for index, path in enumerate(self._paths):
            path.append(self._table[0, :FIRST_TERM, index].copy())

    def checked(self, actions: object, *batch: int) -> np.ndarray:
        """One seat's actions, given with the leading shape `batch`, as [count, 1, ...]."""
        space = self.facts.actions
        checked = checked_actions(space, actions, batch, self.facts.observation_space.low.dtype)
        return checked.reshape(self.count, 1, *space.shape)

    def obs(self, seat: int = 0) -> np.ndarray:
        self._require_begun()
        return self._table[seat, self._first_feature :].T.copy()

    def results(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The first seat's rewards, outcomes and terms, [count] each."""
        table = self._table[0]
        terms = zip(self.facts.term_names, table[FIRST_TERM:], strict=False)
        outcomes = table[OUTCOME].astype(np.int64)
        return table[REWARD].copy(), outcomes, {name: row.copy() for name, row in terms}

    def single(self, seat: int = 0) -> tuple:
        """Gymnasium's five values for the first fight, in Python's own numbers."""
        row, end = self._table[seat, :, 0], self._first_feature
        numbers = row[:end].tolist()
        terms = dict(zip(self.facts.term_names, numbers[FIRST_TERM:], strict=True))
        info = {"outcome": int(numbers[OUTCOME]), "terms": terms}
        return row[end:].copy(), numbers[REWARD], *flags(info["outcome"]), info

    def frames(self) -> list[np.ndarray] | None:
        """A picture of each fight's present episode so far, uint8 [height, width, 3]."""
        if not self._paths:
            return None
        from jaxcombat import viz  # matplotlib is slow to import

        self._require_begun()
        tables = (np.transpose(path) for path in self._paths)
        return [viz.frame(Aircraft(*table[OWN]), Aircraft(*table[OPPONENT])) for table in tables]

    def require_running(self) -> None:
        if np.count_nonzero(self.ended):  # quicker than `any`
            raise RuntimeError("A fight has ended. Call reset before the next step.")

    def _require_begun(self) -> None:
        if not self._table.size:
            raise RuntimeError("No fight has begun. Call reset first.")

    def _run(self, one: Callable, given: np.ndarray) -> None:
        self._state, table = self._engine.call(Engine.run, one, self._state, given)
        self._table = np.asarray(table)

    def _seeds(self, seed: Seeds) -> dict[int, int]:
        """The seed of each fight that takes one. At first all do, by chance if none is given."""
        if isinstance(seed, int | np.integer):
            return dict(enumerate(range(first := _narrowed(seed), first + self.count)))
        seeds = [None] * self.count if seed is None else seed
        if np.shape(np.array(seeds, object)) != (self.count,):
            raise ValueError(f"Expected one seed or {self.count}, but got {seed!r}.")
        given = {index: _narrowed(each) for index, each in enumerate(seeds) if each is not None}
        chance = np.random.default_rng().integers(2**63, size=0 if self._table.size else self.count)
        return dict(enumerate(chance.tolist())) | given


def _narrowed(seed: int | np.integer) -> int:
    """Gymnasium's own seeds have 128 bits, and a stream has 64."""
    require_count("seed", seed, 0, 2**128)
    return sum(divmod(int(seed), 2**64))


def flags(outcome: Any) -> tuple:
    """Terminated and truncated."""
    return terminates(outcome), outcome == Outcome.TIMEOUT.value
