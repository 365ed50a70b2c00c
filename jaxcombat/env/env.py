"""The environment: one fight against one opponent, as pure functions of a frozen pytree."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import PROGRAMS_KEPT
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight, Transition, advance, placement
from jaxcombat.game.flight import (
    Aircraft,
    Airframe,
    Attitude,
    Command,
    Loads,
    Physics,
    RandomAirframe,
    settle,
)
from jaxcombat.game.geometry import Geometry
from jaxcombat.game.rules import Outcome, Rule, terminates
from jaxcombat.parts.actions import ACTION_SPACES, ActionSpace
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.rewards import Terms
from jaxcombat.parts.starts import Pair, as_pair
from jaxcombat.pilots.protocol import Memory, Pilot
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.sensor import Sensor


class Use(enum.IntEnum):
    """Who draws from an episode's stream. No two of them ever see the same key."""

    START = 0
    OWN_PILOT = 1
    OPPONENT = 2
    DEVIATIONS = 3
    NEXT_EPISODE = 4
    OWN_AIRFRAME = 5
    OPPONENT_AIRFRAME = 6
    SENSOR = 7


_USES = 16  # room for more, since changing this would change every scenario's draws


class State(struct.PyTreeNode):
    """All that changes in a fight. Nothing derived is kept, so any field may be replaced."""

    own: Aircraft
    opponent: Aircraft
    own_lock: Array  # [] int32, steps in a row for which own has held its lock
    opponent_lock: Array  # [] int32
    step: Array  # [] int32, decisions taken so far
    stream: Stream  # this episode's randomness
    opponent_memory: Memory

    def episode_key(self, use: Use) -> Stream:
        return self.stream.child(use.value)

    def step_key(self, use: Use) -> Stream:
        return self.stream.child((self.step + 1) * _USES + use.value)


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Env:
    """Made by `jaxcombat.make`. Its numbers are leaves; sizes and functions are static."""

    rule: Rule
    physics: Physics
    own_airframe: Airframe | RandomAirframe
    opponent_airframe: Airframe | RandomAirframe
    start: Callable[[Stream], Pair]
    opponent: Pilot
    reward: Callable[[Transition], Terms]
    deviations: Any  # has `draw` as `Deviations` does, or is a `WorstCase` or None
    observation: Observation
    sensor: Sensor | None
    actions: str = dataclasses.field(metadata={"static": True})
    name: str = dataclasses.field(metadata={"static": True})

    def reset(self, key: Key, start: Pair | None = None) -> tuple[State, TimeStep]:
        """Begin a fight, from the scenario's start or from a given (own, opponent)."""
        start = None if start is None else as_pair(start, self.dtype)
        return _compiled(_reset, jax.tree.structure(self))(self, key, start)

    def step(self, state: State, action: Any) -> tuple[State, TimeStep]:
        """Take one decision. It never resets: see `step_and_reset`."""
        step = _compiled(_step, jax.tree.structure(self), and_reset=False)
        return step(self, state, self.action_space.as_array(action))

    def step_and_reset(self, state: State, action: Any) -> tuple[State, TimeStep]:
        """As `step`, but after an ending the state is that of a new fight.

        The timestep always keeps the final observation. `observe(state)` is the one to act on.
        """
        step = _compiled(_step, jax.tree.structure(self), and_reset=True)
        return step(self, state, self.action_space.as_array(action))

    def observe(self, state: State) -> Array:
        return self.observation(self.sense(state, self.view(state)))

    def replace(self, **settings: Any) -> "Env":
        """A copy with any of `make`'s settings changed. Changing numbers compiles nothing."""
        from jaxcombat.env.settings import configure  # which builds on this module

        return configure(self, settings)

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self.observation.names

    @property
    def action_space(self) -> ActionSpace:
        return ACTION_SPACES[self.actions]

    @property
    def dtype(self) -> jnp.dtype:
        """float32, or float64 if the environment was made with x64 on."""
        return jnp.result_type(self.physics.time_step)

    def __repr__(self) -> str:
        reward = getattr(self.reward, "func", self.reward)
        reward_name = getattr(reward, "name", None) or getattr(reward, "__name__", "?")
        return (
            f"Env({self.name!r}, opponent={self.opponent.name!r}, reward={reward_name!r}, "
            f"actions={self.actions!r}, {len(self.observation_names)} features)"
        )

    # The pieces that `step`, rollouts, evaluation and training are put together from.

    def begin(self, key: Key, start: Pair | None = None) -> State:
        stream = Stream.of(key)
        own, opponent = start or as_pair(self.start(stream.child(Use.START.value)), self.dtype)
        own_airframe, opponent_airframe = self._airframes(stream)
        zero = jnp.zeros((), jnp.int32)
        return State(
            own=settle(own, own_airframe),
            opponent=settle(opponent, opponent_airframe),
            own_lock=zero,
            opponent_lock=zero,
            step=zero,
            stream=stream,
            opponent_memory=self.opponent.init(stream.child(Use.OPPONENT.value)),
        )

    def restart(self, state: State, when: Array | bool = True) -> State:
        """The start of the episode that follows `state`'s, if `when` holds."""
        return select(when, self.begin(state.episode_key(Use.NEXT_EPISODE)), state)

    def view(self, state: State) -> Fight:
        """The true fight, from own's seat."""
        own_airframe, opponent_airframe = self._airframes(state.stream)
        return Fight(
            **placement(state.own, state.opponent),
            own_lock=state.own_lock,
            opponent_lock=state.opponent_lock,
            step=state.step,
            rule=self.rule,
            physics=self.physics,
            own_airframe=own_airframe,
            opponent_airframe=opponent_airframe,
        )

    def sense(self, state: State, fight: Fight) -> Fight:
        """The fight as own measures it. One step of one episode always measures the same."""
        if self.sensor is None:
            return fight
        return self.sensor(state.replace(step=fight.step).step_key(Use.SENSOR), fight)

    def play(self, state: State, fight: Fight, command: Command) -> tuple[State, Transition]:
        """Step own's command and the opponent's, chosen from the same `fight = view(state)`."""
        memory, answer = self.opponent.act(
            state.opponent_memory, state.step_key(Use.OPPONENT), fight.swapped()
        )
        step = functools.partial(advance, fight, command, answer)
        t = step(self._deviate(state, fight, step))
        after = State(t.own, t.opponent, t.own_lock, t.opponent_lock, t.step, state.stream, memory)
        return after, t

    def score(self, transition: Transition) -> tuple[Array, Terms]:
        """The reward and its terms."""
        terms = self.reward(transition)
        terms = {name: jnp.asarray(terms[name], self.dtype) for name in sorted(terms)}
        return jnp.asarray(sum(terms.values())), terms

    def timestep(self, state: State, transition: Transition) -> TimeStep:
        """For the state and the transition that `play` returned."""
        obs = self.observation(self.sense(state, transition.after))
        return TimeStep(obs, *self.score(transition), transition.outcome)

    def _airframes(self, stream: Stream) -> tuple[Airframe, Airframe]:
        """This episode's. Drawing them again at each step costs less than carrying them."""
        own = self.own_airframe.draw(stream.child(Use.OWN_AIRFRAME.value))
        return own, self.opponent_airframe.draw(stream.child(Use.OPPONENT_AIRFRAME.value))

    def _deviate(self, state: State, fight: Fight, step: Callable[[Pair], Transition]) -> Any:
        law, key = self.deviations, state.step_key(Use.DEVIATIONS)
        if law is None:
            return None, None
        if not isinstance(law, WorstCase):
            return law.draw(state.episode_key(Use.DEVIATIONS), key, fight)

        def worth(deviations: Pair) -> Array:
            timestep = self.timestep(state, step(deviations))
            later = 0.0 if law.value is None else law.value(timestep.obs)
            return timestep.reward + jnp.where(timestep.terminated, 0.0, law.discount * later)

        return law.choose(key, worth)


@functools.lru_cache(PROGRAMS_KEPT)
def _compiled(function: Callable, structure: Any, **static: bool) -> Callable:
    return jax.jit(functools.partial(function, **static))


def _reset(env: Env, key: Key, start: Pair | None) -> tuple[State, TimeStep]:
    state = env.begin(key, start)
    _, terms = jax.eval_shape(env.score, example_transition(env))
    zero = jnp.zeros((), env.dtype)
    outcome = jnp.int32(Outcome.RUNNING)
    return state, TimeStep(env.observe(state), zero, dict.fromkeys(terms, zero), outcome)


def _step(env: Env, state: State, action: Array, and_reset: bool) -> tuple[State, TimeStep]:
    fight = env.view(state)
    state, transition = env.play(state, fight, env.action_space.decode(action, fight))
    timestep = env.timestep(state, transition)
    return env.restart(state, timestep.done) if and_reset else state, timestep


def example_transition(env: Env) -> Transition:
    """The shapes and types of a transition, against which users' functions are traced."""
    number: Any = jax.ShapeDtypeStruct((), env.dtype)
    count: Any = jax.ShapeDtypeStruct((), jnp.int32)
    aircraft, attitude = Aircraft(*[number] * 6), Attitude(*[number] * 4)
    airframe, loads = Airframe(*[number] * 5), Loads(*[number] * 3)
    # A batch of environments is traced as one of its members.
    settings = env.rule, env.physics
    rule, physics = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((), leaf.dtype), settings)
    pose = aircraft, aircraft, attitude, attitude, Geometry(*[number] * 3)
    fight = Fight(*pose, count, count, count, rule, physics, airframe, airframe)
    return Transition(**vars(fight), before=fight, loads=loads, opponent_loads=loads, outcome=count)
