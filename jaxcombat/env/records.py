"""What a rollout returns, and how one episode or a tidy table is taken out of it."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from flax import struct
from jax import Array

from jaxcombat._xla.programs import jit
from jaxcombat._xla.streams import Stream
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env
from jaxcombat.env.match import State, TimeStep
from jaxcombat.game.fight import Transition, placement
from jaxcombat.game.flight import Aircraft, Controls, Loads
from jaxcombat.game.geometry import Geometry
from jaxcombat.game.rules import Outcome, mirror
from jaxcombat.game.step import views
from jaxcombat.parts.protocols import Terms

Columns = dict[str, np.ndarray]  # [rows] each, as `pandas.DataFrame` takes them
Result = TypeVar("Result")


class Record(TimeStep):
    """A timestep, with the fight as it stood after the step and before any reset."""

    own: Aircraft
    opponent: Aircraft
    own_lock: Array
    opponent_lock: Array
    loads: Loads
    opponent_loads: Loads
    own_health: Array | None  # only under a user's rule
    opponent_health: Array | None

    @classmethod
    def of(cls, timestep: TimeStep, state: State) -> "Record":
        own, opponent = state.seats
        return cls(
            **vars(timestep),
            own=own.aircraft,
            opponent=opponent.aircraft,
            own_lock=opponent.locked,
            opponent_lock=own.locked,
            loads=own.loads,
            opponent_loads=opponent.loads,
            own_health=own.health,
            opponent_health=opponent.health,
        )

    def onto(self, state: State) -> State:
        """The state that this step led to, but for the memories."""
        return state.with_seats(
            aircraft=(self.own, self.opponent),
            locked=(self.opponent_lock, self.own_lock),
            loads=(self.loads, self.opponent_loads),
            health=(self.own_health, self.opponent_health),
        ).replace(step=state.step + 1)


class Totals(struct.PyTreeNode):
    """Sums over all of a fight's steps, across its resets."""

    reward: Array  # [num_envs]
    outcomes: dict[str, Array]  # [num_envs] int32 each: episodes ended, by the outcome's name


@dataclasses.dataclass(frozen=True, repr=False)
class Episode:
    """One fight from its start to its ending, in NumPy arrays."""

    env: Env
    own: Aircraft  # [length + 1] each, beginning with the start
    opponent: Aircraft  # [length + 1] each
    steps: Record  # [length] each
    stream: Stream  # its randomness, from which its start and its first memories follow
    fight: int  # which of the rollout's fights flew it
    number: int  # how many episodes that fight had flown before

    @property
    def length(self) -> int:
        return len(self.steps.reward)

    @property
    def outcome(self) -> Outcome:
        return Outcome(int(self.steps.outcome[-1]))

    @property
    def time(self) -> np.ndarray:
        """Seconds since the start, [length + 1]."""
        return np.arange(self.length + 1) * float(self.env.physics.time_step)

    @property
    def geometry(self) -> Geometry:
        """From own's seat, [length + 1] each."""
        return _on_rows(_geometry, self.own, self.opponent)

    @property
    def opponent_terms(self) -> Terms:
        """What the same reward would have paid the opponent, [length] each."""
        return _on_rows(lambda steps: _opponent_terms(self.env, self.stream, steps), self.steps)

    def columns(self) -> Columns:
        """This episode's rows of `Fights.columns`."""
        fight, number = np.full(self.length, self.fight), np.full(self.length, self.number)
        return _columns(self.env, fight, number, np.arange(self.length) + 1, self.steps)

    def __repr__(self) -> str:
        return f"Episode({self.outcome.name} after {self.length} steps)"


class Fights(struct.PyTreeNode):
    """A rollout. Each of `Record`'s fields is an attribute, [num_steps, num_envs, ...]."""

    env: Env
    keys: Array  # [num_envs, 2] uint32; all starts follow from these, so none is stored
    totals: Totals
    last: TimeStep  # [num_envs]
    steps: Record | None  # None with record=False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (
            name in Record.__dataclass_fields__ or hasattr(Record, name)
        ):
            raise AttributeError(f"A rollout has no {name!r}.")
        if self.steps is None:
            raise AttributeError(f"{name!r} needs record=True. This rollout has .totals and .last.")
        return getattr(self.steps, name)

    def episode(self, fight: int = 0, number: int = 0) -> Episode:
        """One whole episode: the first (`number=0`) or a later one that this fight flew."""
        require_count("fight", fight, 0, len(self.keys) - 1)
        require_count("number", number, 0)
        ends = np.flatnonzero(np.asarray(self.outcome)[:, fight]) + 1
        if number >= len(ends):
            raise IndexError(
                f"Fight {fight} finished {len(ends)} episodes, so there is no number {number}. "
                f"An episode may last {self.env.rule.episode_steps} steps: raise num_steps."
            )
        span = slice(ends[number - 1] if number else 0, ends[number])
        steps = jax.tree.map(lambda array: np.array(np.asarray(array)[span, fight]), self.steps)
        start = _start(self.env, np.asarray(self.keys)[fight], number)
        firsts = start.own, start.opponent
        own, opponent = jax.tree.map(np.append, firsts, (steps.own, steps.opponent))
        return Episode(self.env, own, opponent, steps, start.stream, fight, number)

    def columns(self) -> Columns:
        """One row for each step of each fight, fight after fight, with the state after the step."""
        done = np.asarray(self.outcome).T != Outcome.RUNNING  # [num_envs, num_steps]
        if done.ndim != 2:
            raise ValueError("This is a batch of rollouts. Take one out of it with jax.tree.map.")
        fight, index = np.indices(done.shape)
        begins = np.pad(done[:, :-1], [(0, 0), (1, 0)])
        episode = begins.cumsum(axis=1)
        step = index + 1 - np.maximum.accumulate(begins * index, axis=1)
        steps = jax.tree.map(_fight_after_fight, self.steps)
        return _columns(self.env, fight.ravel(), episode.ravel(), step.ravel(), steps)

    def __repr__(self) -> str:
        return (
            f"Fights({self.env!r}, num_envs={self.keys.shape[-2]}, record={self.steps is not None})"
        )


def _fight_after_fight(array: Array) -> np.ndarray:
    return np.asarray(array).swapaxes(0, 1).reshape(-1, *array.shape[2:])


def _columns(
    env: Env, fight: np.ndarray, episode: np.ndarray, step: np.ndarray, steps: Record
) -> Columns:
    columns: dict = {"fight": fight, "episode": episode, "step": step}
    columns["time"] = step * float(env.physics.time_step)
    for side, loads in (("own", steps.loads), ("opponent", steps.opponent_loads)):
        values = getattr(steps, side)._asdict() | _on_rows(_controls, loads)._asdict()
        columns |= {f"{side}_{name}": value for name, value in values.items()}
        columns[f"{side}_lock"] = getattr(steps, f"{side}_lock")
        if steps.own_health is not None:
            columns[f"{side}_health"] = getattr(steps, f"{side}_health")
    columns |= _on_rows(_geometry, steps.own, steps.opponent)._asdict()
    columns["outcome"] = np.array([outcome.name for outcome in Outcome], object)[steps.outcome]
    columns["reward"] = steps.reward
    columns |= {f"terms.{name}": value for name, value in steps.terms.items()}
    features = zip(env.observation_names, steps.obs.T, strict=True)
    return columns | {f"obs.{name}": value for name, value in features}


def _on_rows(function: Callable[..., Result], *rows: object) -> Result:
    """Call a jitted function on padded rows, or each length of episode would compile it anew."""
    count = len(jax.tree.leaves(rows)[0])
    padded = np.minimum(np.arange(max(512, 1 << count.bit_length())), count - 1)
    results = function(*jax.tree.map(lambda array: array[padded], rows))
    return jax.tree.map(lambda array: np.array(array)[:count], results)


@jit
def _start(env: Env, key: Array, number: int) -> State:
    return jax.lax.fori_loop(0, number, lambda _, state: env.restart(state, True), env.begin(key))


@jit
@jax.vmap
def _geometry(own: Aircraft, opponent: Aircraft) -> Geometry:
    return placement(own, opponent)["geometry"]


@jit
@jax.vmap
def _controls(loads: Loads) -> Controls:
    return loads.controls


@jit
def _opponent_terms(env: Env, stream: Stream, steps: Record) -> Terms:
    def later(carry: tuple[State, object], record: Record) -> tuple[tuple, Terms]:
        before, after = carry[0], record.onto(carry[0])
        fights = views(env, before)[1], views(env, after)[1]
        memory, terms = env.score(carry[1], Transition.between(*fights, mirror(record.outcome)))
        return (after, memory), terms

    first = env.begin(stream)
    return jax.lax.scan(later, (first, first.memories[1].reward), steps)[1]
