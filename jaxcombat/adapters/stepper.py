"""A batch of fights stepped from Python, on which all the NumPy interfaces stand.

A step computes for microseconds, so the call is what costs. The environment and the state are
therefore packed, and all results come back in one table.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.hints import as_one_kernel
from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import Program, jit, program
from jaxcombat._xla.streams import Stream
from jaxcombat.adapters.common import checked_actions
from jaxcombat.adapters.packing import Packed, pack
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.env.rollout import require_room
from jaxcombat.game.flight import Aircraft
from jaxcombat.game.rules import Outcome, terminates
from jaxcombat.game.step import Use, draws
from jaxcombat.pilots.base import Told

# The columns of a seat's row. After these come the reward's terms, and then the observation.
REWARD, OUTCOME, OWN, OPPONENT, FIRST_TERM = 0, 1, slice(2, 8), slice(8, 14), 14
# What a reset does to a fight.
KEEP, FOLLOW, SEED = range(3)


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


def _for_all(
    env: Packed, state: Packed, given: Array, one: Callable, seats: int
) -> tuple[Packed, Array]:
    """`_step` or `_reset` for a batch of packed states, whose last axis counts the fights."""

    def packed(env: Packed, state: Packed, given: Array) -> tuple[Packed, Array]:
        after, rows = one(env.unpack(), state.unpack(), given, seats)
        return pack(after), jnp.stack(rows)

    return as_one_kernel(jax.vmap(packed, (None, -1, 0), -1), env, state, given)


@jit
def _prepare(env: Env, count: int, seats: int) -> tuple[Packed, Packed]:
    """The packed environment, and blank states for the first reset to fill."""
    state = jax.eval_shape(lambda: pack(env.begin(jax.random.key(0), [Told()] * seats)))
    return pack(env), jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape, count), leaf.dtype), state)


@dataclasses.dataclass(slots=True)
class Results:
    """What the fights last reported. Each method gives a new array, [count, ...]."""

    table: np.ndarray  # [seats, columns, count]
    term_names: list[str]

    def obs(self, seat: int = 0) -> np.ndarray:
        return self.table[seat, FIRST_TERM + len(self.term_names) :].T.copy()

    def reward(self, seat: int = 0) -> np.ndarray:
        return self.table[seat, REWARD].copy()

    def outcome(self, seat: int = 0) -> np.ndarray:
        return self.table[seat, OUTCOME].astype(np.int64)

    def terms(self, seat: int = 0) -> dict[str, np.ndarray]:
        values = self.table[seat, FIRST_TERM : FIRST_TERM + len(self.term_names)].copy()
        return dict(zip(self.term_names, values, strict=True))

    def single(self, seat: int = 0) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Gymnasium's five values for the first fight, in Python's own numbers."""
        row, end = self.table[seat, :, 0], FIRST_TERM + len(self.term_names)
        numbers = row[:end].tolist()
        outcome = int(numbers[OUTCOME])
        terms = dict(zip(self.term_names, numbers[FIRST_TERM:], strict=True))
        info = {"outcome": outcome, "terms": terms}
        return row[end:].copy(), numbers[REWARD], *flags(outcome), info


def flags(outcome: Any) -> tuple[Any, Any]:
    """Terminated and truncated."""
    return terminates(outcome), outcome == Outcome.TIMEOUT.value


class Stepper:
    """Holds `count` fights, in which the caller flies one seat or both."""

    def __init__(self, env: Env, count: int, seats: int = 1, keep_paths: bool = False) -> None:
        require_count("num_envs", count)
        require_room(env, count)
        self.env = env if seats == 1 else dataclasses.replace(env, opponent=None)
        self.count, self.seats = count, seats
        self.ended = np.zeros(count, bool)
        self._dtype, self._term_names = env.dtype, env.term_names
        self._packed_env, self._state = _prepare(self.env, count=count, seats=seats)
        self._programs: dict[
            Callable, Program
        ] = {}  # held, since a look-up takes as long as a step
        self._has_begun = False
        self._paths: list[list] = [[] for _ in range(count if keep_paths else 0)]

    def reset(self, seed: int | Sequence[int | None] | None = None, which: Any = True) -> Results:
        """Begin the chosen fights: fight i from `key(seed + i)`, or else its next episode."""
        if not self._has_begun and not np.all(which):
            raise RuntimeError("The first reset must be of all fights.")
        orders = np.zeros((self.count, 3), np.uint32)
        orders[:, 0] = FOLLOW
        if seed is not None or not self._has_begun:
            for index, number in self._seeds(seed).items():
                orders[index] = SEED, *divmod(number, 2**32)
        orders[:, 0] *= which
        results = self._run(_reset, orders)
        self._has_begun, self.ended = True, self.ended & (orders[:, 0] == KEEP)
        for index in np.flatnonzero(orders[: len(self._paths), 0]).tolist():
            self._paths[index] = [results.table[0, :FIRST_TERM, index].copy()]
        return results

    def step(self, actions: np.ndarray) -> Results:
        """Take `checked` actions, [count, seats, ...]. No fight is reset."""
        self.require_begun()
        results = self._run(_step, actions)
        self.ended = results.table[0, OUTCOME] != Outcome.RUNNING.value
        for index, path in enumerate(self._paths):
            path.append(results.table[0, :FIRST_TERM, index].copy())
        return results

    def checked(self, actions: Any, *batch: int) -> np.ndarray:
        """One seat's actions, given with the leading shape `batch`, as [count, 1, ...]."""
        space = self.env.action_space
        actions = checked_actions(space, actions, batch, self._dtype)
        return actions.reshape(self.count, 1, *space.shape)

    def require_running(self) -> None:
        if self.ended.any():
            raise RuntimeError("A fight has ended. Call reset before the next step.")

    def frames(self) -> list[np.ndarray]:
        """A picture of each fight's present episode so far, uint8 [height, width, 3]."""
        from jaxcombat import viz  # matplotlib is slow to import

        self.require_begun()
        tables = (np.transpose(path) for path in self._paths)
        return [viz.frame(Aircraft(*table[OWN]), Aircraft(*table[OPPONENT])) for table in tables]

    def _run(self, function: Callable, given: np.ndarray) -> Results:
        arguments = self._packed_env, self._state, given
        if function not in self._programs:
            self._programs[function] = program(_for_all, *arguments, one=function, seats=self.seats)
        self._state, table = self._programs[function](*arguments)
        return Results(np.asarray(table), self._term_names)

    def require_begun(self) -> None:
        if not self._has_begun:
            raise RuntimeError("No fight has begun. Call reset first.")

    def _seeds(self, seed: Any) -> dict[int, int]:
        """The seed of each fight that takes one. At first all do, by chance if none is given."""
        if seed is not None and not np.ndim(seed):
            require_count("seed", seed, 0, 2**64 - self.count)
            return {index: int(seed) + index for index in range(self.count)}
        seeds = [None] * self.count if seed is None else list(seed)
        if len(seeds) != self.count:
            raise ValueError(f"Expected one seed or {self.count}, but got {len(seeds)}.")
        given = {index: number for index, number in enumerate(seeds) if number is not None}
        for number in given.values():
            require_count("seed", number, 0, 2**64 - 1)
        chance = np.random.default_rng().integers(2**63, size=0 if self._has_begun else self.count)
        return dict(enumerate(chance.tolist())) | given
