"""From what users hand in (a name, a function or an object) to a checked part of an `Env`."""

import inspect
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxcombat.checks import look_up, require_count, require_known, require_range
from jaxcombat.env.limits import check_number, checked
from jaxcombat.env.match import Match
from jaxcombat.game.memory import DEVIATIONS, OBSERVATION, PILOT, REWARD, START, VALUE
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import NAMES, Observation
from jaxcombat.parts.protocols import Pilot
from jaxcombat.parts.rewards import REWARDS
from jaxcombat.parts.starts import STARTS, FixedStart, RandomStart, as_pair
from jaxcombat.parts.tracing import Traced, traced
from jaxcombat.pilots import PILOTS, Mix, Policy
from jaxcombat.pilots.mix import Switch
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor


def as_reward(reward: object, env: Match) -> object:
    reward = look_up("reward", reward, REWARDS) if isinstance(reward, str) else reward
    function, numbers = getattr(reward, "func", reward), getattr(reward, "keywords", {})
    for built_in in REWARDS.values():
        if function is built_in and not getattr(reward, "args", ()):
            for name, number in numbers.items():
                valid = list(inspect.signature(built_in).parameters)[1:]
                require_known(f"setting of {built_in.__name__}", name, valid)
                check_number(name, number)
            return Partial(built_in, **{k: jnp.asarray(v, env.dtype) for k, v in numbers.items()})
    return traced(REWARD, reward, env.dtype)


def as_observation(observation: object, env: Match) -> Observation:
    """From an `Observation`, a list of built-in features' names, or a user's part."""
    if isinstance(observation, Observation):
        if observation.function is None:
            return as_observation(observation.names, env)
        whole = as_observation(observation.function, env)
        for name in observation.names:
            require_known("feature", name, whole.names)
        return whole.replace(names=tuple(observation.names))
    if callable(observation) or hasattr(observation, "init") or hasattr(observation, "observe"):
        part = traced(OBSERVATION, observation, env.dtype)
        return Observation(
            tuple(part.later.shapes[1] if isinstance(part, Traced) else part.shapes), part
        )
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
        start = FixedStart(*as_pair((start.own, start.opponent), env.dtype), start.jitter)
    if type(start) in (FixedStart, RandomStart):
        return checked(start, env.dtype, "The start's ")
    return traced(START, start, env.dtype)


def as_deviations(deviations: Any, env: Match) -> Any:
    if type(deviations) is Deviations:  # checked again, since its `replace` checks nothing
        return checked(deviations, env.dtype)
    if isinstance(deviations, WorstCase):
        obs = jax.ShapeDtypeStruct((len(env.observation.names),), env.dtype)
        law, value = (
            as_deviations(deviations.law, env),
            traced(VALUE, deviations.value, env.dtype, obs),
        )
        return WorstCase(law, value, jnp.asarray(deviations.discount, env.dtype), deviations.exact)
    if deviations is not None and not hasattr(deviations, "draw"):
        raise TypeError("deviations must be None or made by jaxcombat.Deviations.from_samples.")
    return traced(DEVIATIONS, deviations, env.dtype)


def as_sensor(sensor: object, env: Match) -> object:
    if sensor is not None and type(sensor) is not Sensor:
        raise TypeError(f"sensor must be None or a jaxcombat.Sensor, not {sensor!r}.")
    return sensor and checked(sensor, env.dtype)


def as_pilot(pilot: Any, env: Match) -> Pilot:
    """From a built-in's name, a user's part, a policy, a run, or a list of those."""
    if isinstance(getattr(pilot, "policy", None), Policy) and not hasattr(pilot, "act"):
        pilot = pilot.policy
    if type(pilot) in (list, tuple):
        pilot = Mix(tuple(pilot))
    if type(pilot) is Mix:
        return _checked_mix(pilot, env)
    pilot = look_up("pilot", pilot, PILOTS) if isinstance(pilot, str) else pilot
    if type(pilot) in map(type, PILOTS.values()):
        return checked(pilot, env.dtype, "The pilot's ")
    if type(pilot) is Policy:
        require_known("action space", pilot.actions, ACTION_SPACES)
        pilot = pilot.replace(observation=as_observation(pilot.observation, env))
        # A controller that is no pytree of arrays is a user's function, and is traced as one.
        if not any(map(callable, jax.tree.leaves(pilot.controller))):
            return pilot
    return pilot if isinstance(pilot, Switch) else traced(PILOT, pilot, env.dtype)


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
