"""The settings that `make` and `env.replace` take."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcombat._xla.programs import is_traced
from jaxcombat.checks import look_up, require_known
from jaxcombat.env import parts
from jaxcombat.env.limits import checked
from jaxcombat.env.match import Match
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Airframe, Pair, Physics, RandomAirframe
from jaxcombat.game.memory import BOUNDS, FLIGHT, RULE
from jaxcombat.game.rules import RULES, QuarterSeconds, Rule
from jaxcombat.parts import protocols
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import ARENA, Observation
from jaxcombat.parts.rewards import advantage
from jaxcombat.parts.tracing import traced
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.sensor import Sensor

AnyMatch = TypeVar("AnyMatch", bound=Match)
Group = TypeVar("Group", Rule, Physics, Airframe)


class Settings(TypedDict, total=False):
    opponent: protocols.PilotLike
    reward: protocols.RewardLike
    observation: protocols.ObservationLike | Observation
    actions: str
    start: str | Pair | Callable[[Array], Pair]
    deviations: protocols.Law | WorstCase | None
    sensor: Sensor | None
    flight: protocols.FlightLike  # for both sides
    own_flight: protocols.FlightLike
    opponent_flight: protocols.FlightLike
    bounds: Callable[[Fight], ArrayLike] | None
    # Three groups, each followed by its fields.
    rule: str | Rule | protocols.RefereeLike
    range: ArrayLike
    cone: ArrayLike
    aspect_limit: ArrayLike
    lock_steps: ArrayLike
    episode_steps: ArrayLike
    physics: Physics
    time_step: ArrayLike
    gravity: ArrayLike
    integrator: str
    substeps: int
    own_airframe: Airframe | RandomAirframe
    opponent_airframe: Airframe | RandomAirframe
    min_speed: ArrayLike  # for both sides, as are the rest
    max_speed: ArrayLike
    min_nx: ArrayLike
    max_nx: ArrayLike
    max_nz: ArrayLike


FLIGHTS = ("own_flight", "opponent_flight")
_AIRFRAMES = ("own_airframe", "opponent_airframe")
# In this order, since an adversary's value takes the observation, which may follow the reward.
_PARTS: dict[str, Callable[[object, Match], object]] = {
    **dict.fromkeys(FLIGHTS, lambda flight, env: traced(FLIGHT, flight, env.dtype)),
    "bounds": lambda bounds, env: traced(BOUNDS, bounds, env.dtype),
    "start": parts.as_start,
    "opponent": parts.as_pilot,
    "reward": parts.as_reward,
    "observation": parts.as_observation,
    "sensor": parts.as_sensor,
    "deviations": parts.as_deviations,
}


def configure(env: AnyMatch, settings: Mapping) -> AnyMatch:
    for name in settings:
        require_known("setting", name, sorted(Settings.__annotations__))
    if "flight" in settings:
        settings = {**dict.fromkeys(FLIGHTS, settings["flight"]), **settings}
    actions = settings.get("actions", env.actions)
    require_known("action space", actions, ACTION_SPACES)
    physics = _group(Physics, "physics", env.physics, settings, env)
    airframes: dict = {
        name: _airframe(name, getattr(env, name), settings, env) for name in _AIRFRAMES
    }
    rule, old = _rule(env, settings, physics), env
    env = dataclasses.replace(env, actions=actions, physics=physics, rule=rule, **airframes)
    for name, make in _PARTS.items():
        if name in settings:
            changed: dict = {name: make(settings[name], env)}
            env = dataclasses.replace(env, **changed)
            if name == "reward" and _usual_observation(old) == old.observation:
                env = dataclasses.replace(env, observation=_usual_observation(env))
    return env


def _usual_observation(env: Match) -> Observation:
    """The scenario's features, and where the walls are if the reward has any."""
    reward = getattr(env.reward, "later", env.reward)
    pieces = jax.tree.leaves(getattr(reward, "original", reward), lambda x: hasattr(x, "func"))
    has_walls = any(getattr(piece, "func", piece) is advantage for piece in pieces)
    return Observation(SCENARIOS[env.name]["observation"] + ARENA * has_walls)


def _group(kind: type[Group], name: str, old: Group, settings: Mapping, env: Match) -> Group:
    fields = {f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings}
    if name not in settings and not fields:
        return old
    group = settings.get(name, old)
    if not isinstance(group, kind):
        raise TypeError(f"{name} must be a jaxcombat.{kind.__name__}, not {group!r}.")
    if type(group) is not kind:
        part = "rule= a function or an object with init and judge" if kind is Rule else "flight="
        raise TypeError(
            f"{type(group).__name__} is a subclass of {kind.__name__}, which holds only numbers. "
            f"For code of your own, pass {part} to jaxcombat.make."
        )
    return checked(dataclasses.replace(group, **fields), env.dtype)


def _airframe(name: str, old: Airframe, settings: Mapping, env: Match) -> Airframe | RandomAirframe:
    limits = settings.get(name, old)
    if type(limits) is not RandomAirframe:
        return _group(Airframe, name, old, settings, env)
    ends = limits.low, limits.high
    low, high = (_group(Airframe, name, end, {**settings, name: end}, env) for end in ends)
    # Each limit is drawn by itself, so the ends must be valid in any combination.
    for one, other in ((low, high), (high, low)):
        checked(one.replace(min_speed=other.min_speed, min_nx=other.min_nx), env.dtype)
    return RandomAirframe(low, high)


def _rule(env: Match, settings: Mapping, physics: Physics) -> Rule:
    """A user's own rule keeps the numbers, and counts that are not set keep their duration."""
    given = settings.get("rule", env.rule)
    if isinstance(given, str | Rule):
        rule = look_up("rule", given, RULES) if isinstance(given, str) else given
    else:
        rule = env.rule.replace(referee=given)
    is_retimed = physics is not env.physics and not isinstance(settings.get("rule"), Rule)
    counts = {}
    for name in ("lock_steps", "episode_steps"):
        count = getattr(rule, name)
        if isinstance(count, QuarterSeconds):
            counts[name] = _steps(count, 0.25, physics.time_step)
        elif is_retimed:
            counts[name] = _steps(count, env.physics.time_step, physics.time_step)
    numbers = rule.replace(referee=None, **counts)
    if counts or "rule" in settings:
        settings = {**settings, "rule": numbers}
    numbers = _group(Rule, "rule", numbers, settings, env)
    return numbers.replace(referee=traced(RULE, rule.referee, env.dtype))


def _steps(count: ArrayLike, old: ArrayLike, new: ArrayLike) -> ArrayLike:
    """How many steps of the `new` length last as long as `count` of the `old`."""
    library = jnp if is_traced((count, old, new)) else np  # NumPy has nothing to compile
    count, old, new = (library.asarray(number, float) for number in (count, old, new))
    return library.maximum(library.round(count * (old / new)), 1)
