"""The game with its seats filled. Everything that flies a fight goes through `begin` and `play`.

The caller seats a pilot in the first seat, or in both. A seat that it leaves is the scenario's
opponent's. Whoever the caller seats looks through the sensor and has the observation.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.flight import Aircraft, Command, Pair
from jaxcombat.game.memory import PILOT, REWARD
from jaxcombat.game.rules import Outcome, terminates
from jaxcombat.game.step import SEATS, Game, Use, World, begin, draws, step, views
from jaxcombat.parts.observations import Observation, as_vector
from jaxcombat.parts.protocols import Terms
from jaxcombat.parts.starts import as_pair
from jaxcombat.pilots.base import Told
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.sensor import Sensor

ONE_TOLD = (Told(),)


class Memories(NamedTuple):
    """Those of a seat's parts that are not rules."""

    pilot: object
    observation: object  # as it was before it saw the present fight
    reward: object


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State(World):
    """All that changes in a fight."""

    memories: tuple[Memories, ...]  # for each seat

    @property
    def own(self) -> Aircraft:
        return self.seats[0].aircraft

    @property
    def opponent(self) -> Aircraft:
        return self.seats[1].aircraft

    @property
    def own_lock(self) -> Array:
        """[] int32, steps in a row for which own has held its lock."""
        return self.seats[1].locked

    @property
    def opponent_lock(self) -> Array:
        return self.seats[0].locked

    def replace(self, **changes: Any) -> "State":
        """A copy with any field changed, or any of the four properties."""
        aircraft = changes.pop("own", self.own), changes.pop("opponent", self.opponent)
        locked = (
            changes.pop("opponent_lock", self.opponent_lock),
            changes.pop("own_lock", self.own_lock),
        )
        return dataclasses.replace(self.with_seats(aircraft=aircraft, locked=locked), **changes)


class TimeStep(struct.PyTreeNode):
    """What a learner is told after a step."""

    obs: Array  # [features], named by `env.observation_names`
    reward: Array  # [], the sum of the terms
    terms: Terms  # [] each
    outcome: Array  # [] int32, an `Outcome`

    @property
    def terminated(self) -> Array:
        return terminates(self.outcome)

    @property
    def truncated(self) -> Array:
        return self.outcome == Outcome.TIMEOUT.value

    @property
    def done(self) -> Array:
        return self.outcome != Outcome.RUNNING.value


class Turn(NamedTuple):
    """One step from one seat."""

    transition: Transition
    terms: Terms  # [] each; empty if the seat was not scored

    @property
    def reward(self) -> Array:
        return jnp.asarray(sum(self.terms.values()))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Match(Game):
    start: Callable[[Stream], Pair]
    opponent: object  # a pilot
    reward: object
    deviations: Any  # has `draw` as `Deviations` does, or is a `WorstCase` or None
    observation: Observation
    sensor: Sensor | None
    actions: str = dataclasses.field(metadata={"static": True})
    name: str = dataclasses.field(metadata={"static": True})

    def begin(self, key: Key, pilots: Sequence = ONE_TOLD, start: Pair | None = None) -> State:
        stream = Stream.of(key)
        start = start or as_pair(self.start(draws(stream, Use.START)), self.dtype)

        def memories(seat: int, pilot: object) -> Memories:
            # One key for both, so that a policy's copy of the observation agrees with ours.
            key = draws(stream, Use.PILOT, seat)
            observation = self.observation.init(key) if seat < len(pilots) else ()
            reward = REWARD.init(self.reward, draws(stream, Use.REWARD, seat))
            return Memories(PILOT.init(pilot, key), observation, reward)

        world = begin(self, stream, start)
        return State(**vars(world), memories=tuple(map(memories, SEATS, self._seated(pilots))))

    def restart(self, state: State, when: Array | bool, pilots: Sequence = ONE_TOLD) -> State:
        """The start of the episode that follows `state`'s, if `when` holds."""
        return select(when, self.begin(draws(state.stream, Use.NEXT_EPISODE), pilots), state)

    def play(self, state: State, pilots: Sequence, scored: int = 1) -> tuple[State, list[Turn]]:
        """One step, for which all choose from the same state. The first `scored` seats are paid."""
        fights, memories, commands = views(self, state), [], []
        for seat, pilot in enumerate(self._seated(pilots)):
            (memory, seen, paid), fight = state.memories[seat], fights[seat]
            if seat < len(pilots):
                fight = self.sense(state, fight, seat)
                if jax.tree.leaves(seen):
                    seen, _ = self.observation.observe(seen, fight)
            key = draws(state.stream, Use.PILOT, seat, state.step)
            memory, command = PILOT.call(pilot, memory, key, fight)
            memories.append(Memories(memory, seen, paid))
            commands.append(command)
        state = dataclasses.replace(state, memories=tuple(memories))
        return self._resolve(state, commands, self._deviate(state, fights[0], commands), scored)

    def sense(self, world: World, fight: Fight, seat: int) -> Fight:
        """The fight as a seat measures it. One step of one episode always measures the same."""
        if self.sensor is None:
            return fight
        return self.sensor(draws(world.stream, Use.SENSOR, seat, world.step), fight)

    def features(self, state: State, seat: int = 0) -> list[Array]:
        """A seat's observation, [] each. It leaves the memory as it is, for `play` to move on."""
        fight = self.sense(state, views(self, state)[seat], seat)
        return self.observation.observe(state.memories[seat].observation, fight)[1]

    def timestep(self, state: State, turn: Turn) -> TimeStep:
        """For the first seat, from what `play` returned."""
        obs = as_vector(self.features(state))
        return TimeStep(obs, turn.reward, turn.terms, turn.transition.outcome)

    def score(self, memory: object, transition: Transition) -> tuple[object, Terms]:
        memory, terms = REWARD.call(self.reward, memory, transition)
        return memory, {name: jnp.asarray(terms[name], self.dtype) for name in sorted(terms)}

    def _seated(self, pilots: Sequence) -> tuple:
        return *pilots, *[self.opponent] * (len(SEATS) - len(pilots))

    def _resolve(
        self, state: State, commands: Sequence[Command], deviations: Sequence, scored: int
    ) -> tuple[State, list[Turn]]:
        state, transitions = step(self, state, commands, deviations)
        memories, turns = list(state.memories), [Turn(each, {}) for each in transitions]
        for seat in SEATS[:scored]:
            memory, terms = self.score(memories[seat].reward, transitions[seat])
            memories[seat] = memories[seat]._replace(reward=memory)
            turns[seat] = Turn(transitions[seat], terms)
        return dataclasses.replace(state, memories=tuple(memories)), turns

    def _deviate(self, state: State, fight: Fight, commands: Sequence[Command]) -> Sequence:
        law, key = self.deviations, draws(state.stream, Use.DEVIATIONS, step=state.step)
        if law is None:
            return None, None
        if not isinstance(law, WorstCase):
            return law.draw(draws(state.stream, Use.DEVIATIONS), key, fight)

        def worth(deviations: Pair) -> Array:
            after, (turn, _) = self._resolve(state, commands, deviations, scored=1)
            later = 0.0 if law.value is None else law.value(as_vector(self.features(after)))
            return turn.reward + jnp.where(turn.transition.terminated, 0.0, law.discount * later)

        return law.choose(key, worth)
