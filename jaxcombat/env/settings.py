"""The settings that `make` and `env.replace` take, and their valid ranges."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcombat._xla.programs import is_traced
from jaxcombat.checks import look_up, require_count, require_known, require_range, require_scalar
from jaxcombat.env import parts
from jaxcombat.env.match import Match
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import INTEGRATORS, Airframe, Pair, Physics, RandomAirframe
from jaxcombat.game.rules import RULES, QuarterSeconds, Rule
from jaxcombat.parts import protocols
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import ARENA, Observation
from jaxcombat.parts.rewards import advantage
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


MAX_EPISODE_STEPS = 2**26  # so that every step of an episode has draws of its own
_COUNTS = ("lock_steps", "episode_steps")
FLIGHTS = ("own_flight", "opponent_flight")
_AIRFRAMES = ("own_airframe", "opponent_airframe")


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
    for name, check in parts.CHECKS.items():
        if name in settings:
            checked: dict = {name: check(settings[name], env)}
            env = dataclasses.replace(env, **checked)
            if name == "reward" and _has_usual_observation(old):
                env = dataclasses.replace(env, observation=_usual_observation(env))
    return env


def _has_usual_observation(env: Match) -> bool:
    return env.observation.function is None and env.observation == _usual_observation(env)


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
        raise TypeError(
            f"{type(group).__name__} is a subclass of {kind.__name__}, which holds only numbers. "
            f"For code of your own, pass {_INSTEAD[kind]} to jaxcombat.make."
        )
    for field, value in ((vars(group) if name in settings else {}) | fields).items():
        require_scalar(field, value)
    group = dataclasses.replace(group, **fields)
    _CHECKS[kind](group)
    return parts.as_arrays(group, env.dtype, _COUNTS)


def _airframe(name: str, old: Airframe, settings: Mapping, env: Match) -> Airframe | RandomAirframe:
    limits = settings.get(name, old)
    if not isinstance(limits, RandomAirframe):
        return _group(Airframe, name, old, settings, env)
    ends = limits.low, limits.high
    low, high = (_group(Airframe, name, end, {**settings, name: end}, env) for end in ends)
    # Each limit is drawn by itself, so the ends must be valid in any combination.
    _check_airframe(low.replace(min_speed=high.min_speed, min_nx=high.min_nx))
    _check_airframe(high.replace(min_speed=low.min_speed, min_nx=low.min_nx))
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
    for name in _COUNTS:
        count = getattr(rule, name)
        if isinstance(count, QuarterSeconds):
            counts[name] = _steps(count, 0.25, physics.time_step)
        elif is_retimed:
            counts[name] = _steps(count, env.physics.time_step, physics.time_step)
    numbers = rule.replace(referee=None, **counts)
    if counts or "rule" in settings:
        settings = {**settings, "rule": numbers}
    numbers = _group(Rule, "rule", numbers, settings, env)
    return numbers.replace(referee=parts.as_referee(rule.referee, env))


def _steps(count: ArrayLike, old: ArrayLike, new: ArrayLike) -> ArrayLike:
    """How many steps of the `new` length last as long as `count` of the `old`."""
    library = jnp if is_traced((count, old, new)) else np  # NumPy has nothing to compile
    count, old, new = (library.asarray(number, float) for number in (count, old, new))
    return library.maximum(library.round(count * (old / new)), 1)


def _check_rule(rule: Rule) -> None:
    require_range("range", rule.range, 0, ends="(]")
    for name in ("cone", "aspect_limit"):
        most = float(np.float32(math.pi))  # a little above π
        require_range(name, getattr(rule, name), 0, most, "(]", "Angles are in radians.")
    for name in _COUNTS:
        count = getattr(rule, name)
        require_range(name, count, 1, MAX_EPISODE_STEPS, "[]")
        if not is_traced(count) and np.any(np.asarray(count) % 1):
            raise ValueError(f"{name} must be a whole number of decisions, but is {count}.")


def _check_physics(physics: Physics) -> None:
    require_range("time_step", physics.time_step, 0, ends="()")
    require_range("gravity", physics.gravity, 0, ends="()")
    require_known("integrator", physics.integrator, INTEGRATORS)
    require_count("substeps", physics.substeps)


def _check_airframe(airframe: Airframe) -> None:
    require_range("min_speed", airframe.min_speed, 0, ends="()")
    require_range("max_nz", airframe.max_nz, 1, ends="()", hint="Level flight takes 1 g.")
    for low, high in (("min_speed", "max_speed"), ("min_nx", "max_nx")):
        for name in (low, high):
            require_range(name, getattr(airframe, name), ends="()")
        require_range(f"{high} - {low}", getattr(airframe, high) - getattr(airframe, low), 0)


_CHECKS: dict[type, Callable] = {
    Rule: _check_rule,
    Physics: _check_physics,
    Airframe: _check_airframe,
}
_INSTEAD = {
    Rule: "rule= a function of a fight or an object with init and judge",
    Physics: "flight=",
    Airframe: "flight=",
}
