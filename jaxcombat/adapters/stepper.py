"""A batch of fights stepped from Python, on which all the NumPy interfaces stand.

A step computes for microseconds, so the call is what costs. The environment and the state are
therefore packed, and all results come back in one table.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat._xla.hints import OutermostJit, as_one_kernel
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.adapters.common import checked_actions
from jaxcombat.adapters.packing import Packed, pack
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env, State, Use, example_transition
from jaxcombat.env.rollout import require_room
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Aircraft, Command
from jaxcombat.game.rules import Outcome, terminates
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.pilots.protocol import Memory, Pilot

# The columns of a seat's row. After these come the reward's terms, and then the observation.
REWARD, OUTCOME, OWN, OPPONENT, FIRST_TERM = 0, 1, slice(2, 8), slice(8, 14), 14
# What a reset does to a fight.
KEEP, FOLLOW, SEED = range(3)


class _Told(Pilot):
    """Flies the action that the caller chose for the second seat."""

    action: Array
    actions: str = struct.field(pytree_node=False)

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        return memory, ACTION_SPACES[self.actions].decode(self.action, fight)


def _seats(state: State, fight: Any, seats: int) -> list[tuple[State, Any]]:
    """Each open seat's view. The second has a sensor like the first's, with noise of its own."""
    second = state.replace(stream=state.episode_key(Use.SENSOR)), fight.swapped()
    return [(state, fight), second][:seats]


def _row(env: Env, state: State, fight: Fight, reward: Any, outcome: Any, terms: Any) -> Array:
    obs = env.observation.columns(env.sense(state, fight))
    columns = reward, outcome, *fight.own, *fight.opponent, *terms, *obs
    return jnp.stack([jnp.asarray(column, env.dtype) for column in columns])


def _step(env: Env, state: State, actions: Array, seats: int) -> tuple[State, list[Array]]:
    if seats == 2:
        env = dataclasses.replace(env, opponent=_Told(actions[1], env.actions))
    fight = env.view(state)
    state, transition = env.play(state, fight, env.action_space.decode(actions[0], fight))
    rows = []
    for sensing, t in _seats(state, transition, seats):
        reward, terms = env.score(t)
        rows.append(_row(env, sensing, t.after, reward, t.outcome, terms.values()))
    return state, rows


def _reset(env: Env, state: State, order: Array, seats: int) -> tuple[State, list[Array]]:
    what, high, low = order
    stream = select(what == SEED, Stream(low, high), state.episode_key(Use.NEXT_EPISODE))
    state = select(what == KEEP, state, env.begin(stream))
    zeros = [0] * len(_term_names(env))
    views = _seats(state, env.view(state), seats)
    return state, [_row(env, *view, 0, Outcome.RUNNING.value, zeros) for view in views]


def _term_names(env: Env) -> list[str]:
    return list(jax.eval_shape(env.score, example_transition(env))[1])


@functools.cache
def _program(function: Callable, seats: int) -> Callable:
    """`function` for a batch of packed states, whose last axis counts the fights."""

    def one(env: Packed, state: Packed, given: Array) -> tuple[Packed, Array]:
        after, rows = function(env.unpack(), state.unpack(), given, seats)
        return pack(after), jnp.stack(rows)

    def many(env: Packed, state: Packed, given: Array) -> tuple[Packed, Array]:
        return as_one_kernel(jax.vmap(one, (None, -1, 0), -1), env, state, given)

    return OutermostJit(many)


@jax.jit(static_argnums=1)
def _prepare(env: Env, count: int) -> tuple[Packed, Packed]:
    """The packed environment, and blank states for the first reset to fill."""
    state = jax.eval_shape(lambda: pack(env.begin(jax.random.key(0))))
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
        self.env = env if seats == 1 else dataclasses.replace(env, opponent=Pilot())
        self.count, self.seats = count, seats
        self.ended = np.zeros(count, bool)
        self._dtype, self._term_names = env.dtype, _term_names(env)
        self._packed_env, self._state = _prepare(self.env, count)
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
        self._state, table = _program(function, self.seats)(self._packed_env, self._state, given)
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
