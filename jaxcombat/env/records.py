"""What a rollout returns, and how one episode or a tidy table is taken out of it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat._xla.streams import Stream
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env, State, TimeStep
from jaxcombat.game.fight import Transition, placement
from jaxcombat.game.flight import Aircraft, Controls, Loads
from jaxcombat.game.geometry import Geometry
from jaxcombat.game.rules import ENDINGS, Outcome

Columns = dict[str, np.ndarray]  # [rows] each, as `pandas.DataFrame` takes them


class Record(TimeStep):
    """A timestep, with the fight as it stood after the step and before any reset."""

    own: Aircraft
    opponent: Aircraft
    own_lock: Array
    opponent_lock: Array
    loads: Loads
    opponent_loads: Loads

    @classmethod
    def of(cls, timestep: TimeStep, transition: Transition) -> "Record":
        values = vars(transition) | vars(timestep)
        return cls(*(values[field.name] for field in dataclasses.fields(cls)))

    @property
    def timestep(self) -> TimeStep:
        return TimeStep(self.obs, self.reward, self.terms, self.outcome)


class Totals(struct.PyTreeNode):
    """Sums over all of a fight's steps, across its resets."""

    reward: Array  # [num_envs]
    outcomes: dict[str, Array]  # [num_envs] int32 each: episodes ended, by the outcome's name

    @classmethod
    def zero(cls, like: TimeStep) -> "Totals":
        none = jnp.zeros_like(like.outcome)
        return cls(jnp.zeros_like(like.reward), {ending.name: none for ending in ENDINGS})

    def after(self, timestep: TimeStep) -> "Totals":
        ended = {ending.name: timestep.outcome == ending.value for ending in ENDINGS}
        return Totals(self.reward + timestep.reward, jax.tree.map(jnp.add, self.outcomes, ended))


@dataclasses.dataclass(frozen=True, repr=False)
class Episode:
    """One fight from its start to its ending, in NumPy arrays."""

    env: Env
    own: Aircraft  # [length + 1] each, beginning with the start
    opponent: Aircraft  # [length + 1] each
    steps: Record  # [length] each
    stream: Stream  # its randomness, from which random airframes follow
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
    def opponent_terms(self) -> dict[str, np.ndarray]:
        """What the same reward would have paid the opponent, [length] each."""
        steps = self.steps
        locks = np.pad([steps.own_lock, steps.opponent_lock], [(0, 0), (1, 0)])
        poses = self.own, self.opponent, *locks, np.arange(self.length + 1, dtype=np.int32)
        before = jax.tree.map(lambda array: array[:-1], poses)
        after = jax.tree.map(lambda array: array[1:], poses)
        score = functools.partial(_opponent_terms, self.env, self.stream)
        return _on_rows(score, before, after, steps)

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
        start, stream = _start(self.env, np.asarray(self.keys)[fight], number)
        own, opponent = jax.tree.map(np.append, start, (steps.own, steps.opponent))
        return Episode(self.env, own, opponent, steps, stream, fight, number)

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
    columns: dict[str, Any] = {"fight": fight, "episode": episode, "step": step}
    columns["time"] = step * float(env.physics.time_step)
    for side, loads in (("own", steps.loads), ("opponent", steps.opponent_loads)):
        values = getattr(steps, side)._asdict() | _on_rows(_controls, loads)._asdict()
        columns |= {f"{side}_{name}": value for name, value in values.items()}
        columns[f"{side}_lock"] = getattr(steps, f"{side}_lock")
    columns |= _on_rows(_geometry, steps.own, steps.opponent)._asdict()
    columns["outcome"] = np.array([outcome.name for outcome in Outcome], object)[steps.outcome]
    columns["reward"] = steps.reward
    columns |= {f"terms.{name}": value for name, value in steps.terms.items()}
    features = zip(env.observation_names, steps.obs.T, strict=True)
    return columns | {f"obs.{name}": value for name, value in features}


def _on_rows(function: Callable, *rows: Any) -> Any:
    """Call a jitted function on padded rows, or each length of episode would compile it anew."""
    count = len(jax.tree.leaves(rows)[0])
    padded = np.minimum(np.arange(max(512, 1 << count.bit_length())), count - 1)
    results = function(*jax.tree.map(lambda array: array[padded], rows))
    return jax.tree.map(lambda array: np.array(array)[:count], results)


@jax.jit
def _start(env: Env, key: Array, number: int) -> tuple[tuple[Aircraft, Aircraft], Stream]:
    state = jax.lax.fori_loop(0, number, lambda _, state: env.restart(state), env.begin(key))
    return (state.own, state.opponent), state.stream


@jax.jit
@jax.vmap
def _geometry(own: Aircraft, opponent: Aircraft) -> Geometry:
    return placement(own, opponent)["geometry"]


@jax.jit
@jax.vmap
def _controls(loads: Loads) -> Controls:
    return Controls(loads.nx, loads.nz, loads.roll)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _opponent_terms(env: Env, stream: Stream, before: Any, after: Any, step: Record) -> Any:
    first, second = (env.view(State(*pose, stream, None)) for pose in (before, after))  # type: ignore
    flown: Any = {"loads": step.loads, "opponent_loads": step.opponent_loads}
    transition = Transition(**vars(second), before=first, outcome=step.outcome, **flown)
    return env.score(transition.swapped())[1]
