"""From what users hand in (a name, a function or an object) to a checked part of an `Env`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcombat.checks import look_up, require_count, require_known, require_range, require_scalar
from jaxcombat.env.match import Match
from jaxcombat.game.flight import Aircraft
from jaxcombat.game.memory import OBSERVATION, RULE
from jaxcombat.parts import tracing
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import NAMES, Observation
from jaxcombat.parts.protocols import Pilot
from jaxcombat.parts.rewards import REWARDS
from jaxcombat.parts.starts import STARTS, FixedStart, RandomStart, as_pair
from jaxcombat.parts.tracing import Absent, Traced, is_traced_part
from jaxcombat.pilots import PILOTS, Genetic, Mix, Policy
from jaxcombat.pilots.mix import Switch
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor

Tree = TypeVar("Tree")


def as_arrays(tree: Tree, dtype: jnp.dtype, counts: tuple[str, ...] = ()) -> Tree:
    """Settings as strongly typed arrays, so that 1000, 1000.0 and an array all compile alike."""

    def convert(path: tuple, leaf: object) -> Array:
        is_count = getattr(path[-1], "name", None) in counts
        return jnp.asarray(leaf, jnp.int32 if is_count else dtype)

    return jax.tree.map_with_path(convert, tree)


# The lower limits of built-in parts' numbers. Any other need only be finite.
_POSITIVE = ("turn_time", "turn_speed", "seconds", "min_speed")
_AT_LEAST = {"load": 1} | dict.fromkeys(
    ("trail_distance", "look_ahead", "mutation", "min_distance", "height_difference", "jitter"), 0
)


def _checked_numbers(role: str, part: Tree, env: Match) -> Tree:
    """A built-in start or pilot, with its numbers checked and made arrays."""
    for name, number in vars(part).items():
        if not isinstance(number, Aircraft):  # which `as_pair` checks
            require_scalar(f"The {role}'s {name}", number)
            low = 0 if name in _POSITIVE else _AT_LEAST.get(name, -np.inf)
            ends = "[)" if name in _AT_LEAST else "()"
            require_range(f"The {role}'s {name}", number, low, ends=ends)
    return as_arrays(part, env.dtype)


def as_reward(reward: object, env: Match) -> object:
    reward = look_up("reward", reward, REWARDS) if isinstance(reward, str) else reward
    function, numbers = getattr(reward, "func", reward), getattr(reward, "keywords", {})
    for built_in in REWARDS.values():
        if function is built_in and not getattr(reward, "args", ()):
            for name, number in numbers.items():
                valid = list(inspect.signature(built_in).parameters)[1:]
                require_known(f"setting of {built_in.__name__}", name, valid)
                require_scalar(name, number)
                require_range(name, number, ends="()")
            return as_arrays(Partial(built_in, **numbers), env.dtype)
    return reward if is_traced_part(reward) else tracing.reward(reward, env.dtype)


def as_observation(observation: object, env: Match) -> Observation:
    """From an `Observation`, a list of built-in features' names, or a user's part."""
    if isinstance(observation, Observation):
        if is_traced_part(observation.function):
            return observation
        if observation.function is not None:
            traced = as_observation(observation.function, env)
            for name in observation.names:
                require_known("feature", name, traced.names)
            return traced.replace(names=tuple(observation.names))
        observation = observation.names
    if callable(observation) or hasattr(observation, "init") or hasattr(observation, "observe"):
        part = tracing.observation(observation, env.dtype)
        features = part.later.shapes[1] if isinstance(part, Traced) else part.shapes
        return Observation(tuple(features), part)
    if not isinstance(observation, Iterable):
        raise TypeError(
            "The observation must be a list of features' names or a function, or an object with "
            f"init and {OBSERVATION.method}, not {observation!r}."
        )
    names = (observation,) if isinstance(observation, str) else tuple(observation)
    require_count("The number of observed features", len(names))
    for name in names:
        require_known("feature", name, NAMES)
    return Observation(names)


def as_start(start: object, env: Match) -> object:
    start = look_up("start", start, STARTS) if isinstance(start, str) else start
    if not callable(start):
        start = FixedStart(*as_pair(start, env.dtype))
    if type(start) is FixedStart:
        pair = as_pair((start.own, start.opponent), env.dtype)
        return _checked_numbers("start", FixedStart(*pair, start.jitter), env)
    if type(start) is RandomStart:
        start = _checked_numbers("start", start, env)
        for name in ("height", "distance", "speed"):
            span = getattr(start, f"max_{name}") - getattr(start, f"min_{name}")
            require_range(f"The start's max_{name} - min_{name}", span, 0)
        return start
    return start if is_traced_part(start) else tracing.start(start, env.dtype)


def as_deviations(deviations: object, env: Match) -> Any:
    if deviations is None or is_traced_part(deviations):
        return deviations
    if type(deviations) is Deviations:  # checked again, since its `replace` checks nothing
        require_range("radius", deviations.radius, 0)
        require_range("current_weight", deviations.current_weight, 0, ends="()")
        return as_arrays(deviations, env.dtype, counts=("historical_count", "current_count"))
    if isinstance(deviations, WorstCase):
        law, value = as_deviations(deviations.law, env), deviations.value
        if value is not None and not is_traced_part(value):
            value = tracing.value(value, env.dtype, len(env.observation.names))
        return WorstCase(law, value, jnp.asarray(deviations.discount, env.dtype), deviations.exact)
    if not hasattr(deviations, "draw"):
        raise TypeError("deviations must be None or made by jaxcombat.Deviations.from_samples.")
    return tracing.law(deviations, env.dtype)


def as_sensor(sensor: object, env: Match) -> Sensor | None:
    if sensor is None:
        return None
    if type(sensor) is not Sensor:
        raise TypeError(f"sensor must be None or a jaxcombat.Sensor, not {sensor!r}.")
    for name, number in vars(sensor).items():
        require_scalar(name, number)
        require_range(name, number, 0)
    require_range("drop_rate", sensor.drop_rate, 0, 1, "[]")
    require_range("angle_noise", sensor.angle_noise, 0, np.pi, hint="Angles are in radians.")
    return as_arrays(sensor, env.dtype)


def as_flight(flight: object, env: Match) -> object:
    return flight if flight is None or is_traced_part(flight) else tracing.flight(flight, env.dtype)


def as_bounds(bounds: object, env: Match) -> object:
    return bounds if bounds is None or is_traced_part(bounds) else tracing.bounds(bounds, env.dtype)


def as_referee(rule: object, env: Match) -> object:
    if rule is None or is_traced_part(rule):
        return rule
    if not callable(rule) and not RULE.has_memory(rule):
        raise TypeError(
            "rule must be a built-in's name, a jaxcombat.Rule, a function, or an object with init "
            f"and judge, not {rule!r}."
        )
    return tracing.referee(rule, env.dtype)


def as_pilot(pilot: Any, env: Match) -> Pilot:
    """From a built-in's name, a user's part, a policy, a run, or a list of those."""
    if isinstance(getattr(pilot, "policy", None), Policy) and not hasattr(pilot, "act"):
        pilot = pilot.policy
    if type(pilot) in (list, tuple):
        pilot = Mix(tuple(pilot))
    if isinstance(pilot, Mix):
        return _checked_mix(pilot, env)
    pilot = look_up("pilot", pilot, PILOTS) if isinstance(pilot, str) else pilot
    if isinstance(pilot, Genetic):
        require_count("population", pilot.population)
        require_count("generations", pilot.generations)
    if type(pilot) in map(type, PILOTS.values()):
        return _checked_numbers("pilot", pilot, env)
    if type(pilot) is Policy:
        require_known("action space", pilot.actions, ACTION_SPACES)
        pilot = pilot.replace(observation=as_observation(pilot.observation, env))
        # A controller that is no pytree of arrays is a user's function, and is traced as one.
        if not any(map(callable, jax.tree.leaves(pilot.controller))):
            return pilot
    return pilot if isinstance(pilot, Absent | Switch | Traced) else tracing.pilot(pilot, env.dtype)


def _checked_mix(mix: Mix, env: Match) -> Mix:
    require_count("The number of pilots in a mix", len(mix.pilots))
    weights = np.ones(len(mix.pilots)) if mix.weights is None else mix.weights
    if np.shape(weights) != (len(mix.pilots),):
        raise ValueError(f"A mix of {len(mix.pilots)} pilots needs as many weights, not {weights}.")
    require_range("A mix's weights", weights, 0, ends="()")
    pilots = tuple(as_pilot(pilot, env) for pilot in mix.pilots)
    return Mix(pilots, jnp.asarray(weights, jnp.float32))


def as_own_pilot(pilot: object, env: Match) -> Pilot:
    """`as_pilot` for the seat that the scenario's observation applies to."""
    parts = jax.tree.leaves(pilot, lambda part: isinstance(part, Policy))  # several in a mix
    policies = (getattr(part, "policy", part) for part in parts)
    observations = [as_observation(p.observation, env) for p in policies if isinstance(p, Policy)]
    needed = [name for observation in observations for name in observation.names]
    if missing := [name for name in needed if name in env.observation.hidden]:
        raise ValueError(
            f"The policy needs the inputs {missing}, which {env.name!r} does not supply. "
            f"It supplies {list(env.observation.names)}."
        )
    return as_pilot(pilot, env)


# In this order, since an adversary's value takes the observation, which may follow the reward.
CHECKS: dict[str, Callable[[object, Match], object]] = {
    "own_flight": as_flight,
    "opponent_flight": as_flight,
    "bounds": as_bounds,
    "start": as_start,
    "opponent": as_pilot,
    "reward": as_reward,
    "observation": as_observation,
    "sensor": as_sensor,
    "deviations": as_deviations,
}
