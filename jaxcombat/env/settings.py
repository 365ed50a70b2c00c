"""The settings that `make` and `env.replace` take, and their valid ranges."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxcombat.checks import look_up, require_count, require_known, require_range, require_scalar
from jaxcombat.env import parts
from jaxcombat.env.env import Env
from jaxcombat.game.flight import INTEGRATORS, Airframe, Physics, RandomAirframe
from jaxcombat.game.rules import RULES, Rule
from jaxcombat.parts.actions import ACTION_SPACES

# Each field of these groups is also a setting by itself. An airframe's applies to both sides.
_GROUPS: dict[str, Any] = {
    "rule": Rule,
    "physics": Physics,
    "own_airframe": Airframe,
    "opponent_airframe": Airframe,
}
_PARTS = {
    "start": parts.as_start,
    "opponent": parts.as_pilot,
    "reward": parts.as_reward,
    "observation": parts.as_observation,
    "sensor": parts.as_sensor,
    "deviations": parts.as_deviations,  # after the observation, which an adversary's value takes
}
_COUNTS = ("lock_steps", "episode_steps")
MAX_EPISODE_STEPS = 2**26  # so that every step of an episode has draws of its own


def _field_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


SETTINGS = sorted({"actions", *_GROUPS, *_PARTS}.union(*map(_field_names, _GROUPS.values())))


def configure(env: Env, settings: dict[str, Any]) -> Env:
    for name in settings:
        require_known("setting", name, SETTINGS)
    actions = settings.get("actions", env.actions)
    require_known("action space", actions, ACTION_SPACES)
    groups = {name: _group(name, env, settings) for name in _GROUPS}
    env = dataclasses.replace(env, actions=actions, **groups)
    for name, make in _PARTS.items():
        if name in settings:
            env = dataclasses.replace(env, **{name: make(settings[name], env)})
    return env


def _group(name: str, env: Env, settings: dict[str, Any]) -> Any:
    kind = _GROUPS[name]
    fields = {field: settings[field] for field in _field_names(kind) if field in settings}
    if name not in settings and not fields:
        return getattr(env, name)
    group = settings.get(name, getattr(env, name))
    if kind is Rule and isinstance(group, str):
        group = look_up("rule", group, RULES)
    if kind is Airframe and isinstance(group, RandomAirframe):
        low, high = (_group(name, env, settings | {name: end}) for end in (group.low, group.high))
        # Each limit is drawn by itself, so the ends must be valid in any combination.
        _check_airframe(low.replace(min_speed=high.min_speed, min_nx=high.min_nx))
        _check_airframe(high.replace(min_speed=low.min_speed, min_nx=low.min_nx))
        return RandomAirframe(low, high)
    if not isinstance(group, kind):
        raise TypeError(f"{name} must be a jaxcombat.{kind.__name__}, not {group!r}.")
    for field, value in ((vars(group) if name in settings else {}) | fields).items():
        require_scalar(field, value)
    group = dataclasses.replace(group, **fields)
    _CHECKS[kind](group)
    return parts.as_arrays(group, env.dtype, _COUNTS)


def _check_rule(rule: Rule) -> None:
    require_range("range", rule.range, 0, ends="(]")
    for name in ("cone", "aspect_limit"):
        most = float(np.float32(math.pi))  # a little above π
        require_range(name, getattr(rule, name), 0, most, "(]", "Angles are in radians.")
    for name in _COUNTS:
        count = getattr(rule, name)
        require_range(name, count, 1, MAX_EPISODE_STEPS, "[]")
        if not isinstance(count, jax.core.Tracer) and np.any(np.asarray(count) % 1):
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


_CHECKS: dict[type, Any] = {Rule: _check_rule, Physics: _check_physics, Airframe: _check_airframe}
