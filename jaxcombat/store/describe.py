"""A plan as plain JSON and arrays, and back. Users' code is never stored, only its name."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxcombat.agents import DQN, MLP, PPO, TD3
from jaxcombat.agents.actor import Actor
from jaxcombat.agents.dqn import QFunction
from jaxcombat.agents.networks import LSTM
from jaxcombat.checks import look_up
from jaxcombat.env.env import Env
from jaxcombat.game.flight import Aircraft, Airframe, Physics, RandomAirframe
from jaxcombat.game.rules import Rule
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.rewards import REWARDS
from jaxcombat.parts.starts import FixedStart, RandomStart
from jaxcombat.pilots import PILOTS, Mix, Policy
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor

Arrays = dict[str, np.ndarray]

# The only classes that a folder can ask for. Their names and fields are part of the format.
_SETTINGS: tuple[type, ...] = (
    *(Aircraft, Airframe, Deviations, FixedStart, Observation, Physics, RandomStart, Rule),
    *(Mix, RandomAirframe, Sensor, WorstCase, DQN, PPO, TD3),
    *map(type, PILOTS.values()),
)
_OF_POLICIES = (*_SETTINGS, Policy, Actor, QFunction, LSTM, MLP, dict)
_TYPES = {kind.__name__: kind for kind in _OF_POLICIES}


def encode(value: object, arrays: Arrays, path: str, kinds: tuple = _SETTINGS) -> Any:
    """JSON for a value. Its arrays go into `arrays`, named by their path."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | np.generic | np.ndarray | jax.Array):
        return _encode_array(np.asarray(value), arrays, path)
    if isinstance(value, Policy) and kinds is _SETTINGS:  # stored, if it is only weights
        is_whole = not user_code(encode(value, {}, path, _OF_POLICIES))
        return encode(value, arrays, path, _OF_POLICIES) if is_whole else {"user_code": value.name}
    if type(value) in kinds or isinstance(value, Env):
        fields = {k: encode(v, arrays, f"{path}.{k}", kinds) for k, v in _fields(value).items()}
        return fields if isinstance(value, Env) else {"type": type(value).__name__, **fields}
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return [encode(item, arrays, f"{path}.{i}", kinds) for i, item in enumerate(value)]
    if isinstance(value, jax.tree_util.Partial) and value.func in REWARDS.values():
        numbers = {k: encode(v, arrays, f"{path}.{k}") for k, v in value.keywords.items()}
        return {"function": value.func.__name__, **numbers}
    name = getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
    return {"user_code": str(name), **_plain_attributes(value)}


def _encode_array(array: np.ndarray, arrays: Arrays, path: str) -> object:
    if array.ndim:
        arrays[path] = array
        return {"array": path}
    # Through text, so that float32's 9.81 is written as 9.81.
    number = float(str(array)) if array.dtype.kind == "f" else array.item()
    return number if math.isfinite(number) else {"float": str(number)}


def _fields(value: object) -> dict:
    if isinstance(value, nn.Module):
        names = {field.name for field in dataclasses.fields(value)} - {"parent", "name"}
        return {name: getattr(value, name) for name in sorted(names)}
    if isinstance(value, dict):
        return dict(sorted(value.items()))
    return value._asdict() if hasattr(value, "_asdict") else getattr(value, "__dict__", {})


def _plain_attributes(value: object) -> dict:
    """The sizes and rates of a user's object: enough to tell two runs apart."""
    attributes = value._asdict() if hasattr(value, "_asdict") else getattr(value, "__dict__", {})

    def is_plain(item: object) -> bool:
        return isinstance(item, int | float | str) or (
            type(item) is tuple and all(map(is_plain, item))
        )

    return {k: encode(v, {}, k) for k, v in attributes.items() if k[0] != "_" and is_plain(v)}


def user_code(description: object) -> list[str]:
    """The names of the user's code that a description mentions."""
    if isinstance(description, list):
        return [name for item in description for name in user_code(item)]
    if not isinstance(description, dict):
        return []
    if "user_code" in description:
        return [description["user_code"]]
    return [name for field in description.values() for name in user_code(field)]


def decode(description: object, arrays: Arrays) -> Any:
    """The value that `encode` described, which must hold no user's code."""
    if isinstance(description, list):
        return tuple(decode(item, arrays) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return jax.device_put(arrays[description["array"]])
    if "float" in description:
        return float(description["float"])
    fields = {name: decode(field, arrays) for name, field in description.items()}
    if "type" not in fields:  # an Observation has a field named function too
        return jax.tree_util.Partial(look_up("reward", fields.pop("function"), REWARDS), **fields)
    return look_up("stored type", fields.pop("type"), _TYPES)(**fields)


def differences(stored: object, wanted: object, path: str = "") -> list[str]:
    """Where two descriptions differ, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict) and stored.keys() == wanted.keys():
        return [
            difference
            for name in stored
            for difference in differences(stored[name], wanted[name], f"{path}.{name}".lstrip("."))
        ]
    return [] if stored == wanted else [f"{path} was {_brief(stored)} and is now {_brief(wanted)}"]


def _brief(description: object) -> str:
    if isinstance(description, dict):
        return str(next(iter(description.values()), "empty"))
    return repr(description)
