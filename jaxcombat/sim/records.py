"""What a rollout returns, and how one episode is taken out of it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat.checks import require_count
from jaxcombat.sim.env import Env, TimeStep
from jaxcombat.sim.fight import Transition
from jaxcombat.sim.flight import Aircraft, Loads
from jaxcombat.sim.rules import ENDINGS, Outcome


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

    def __repr__(self) -> str:
        return f"Episode({self.outcome.name} after {self.length} steps)"


@jax.jit
def _start(env: Env, key: Array, number: int) -> tuple[Aircraft, Aircraft]:
    state = jax.lax.fori_loop(0, number, lambda _, state: env.restart(state), env.begin(key))
    return state.own, state.opponent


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
        own, opponent = jax.tree.map(np.append, start, (steps.own, steps.opponent))
        return Episode(self.env, own, opponent, steps)

    def __repr__(self) -> str:
        return (
            f"Fights({self.env!r}, num_envs={self.keys.shape[-2]}, record={self.steps is not None})"
        )
