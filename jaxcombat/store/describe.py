"""A plan as plain JSON and arrays, and back. Users' code is never stored, only its name."""

import math
from typing import Any

import jax
import numpy as np

from jaxcombat.checks import look_up
from jaxcombat.env.env import Env
from jaxcombat.game.flight import Aircraft, Airframe, Physics, RandomAirframe
from jaxcombat.game.rules import Rule
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.rewards import REWARDS
from jaxcombat.parts.starts import FixedStart, RandomStart
from jaxcombat.pilots import PILOTS, Mix
from jaxcombat.training.presets import AGENTS
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor

Arrays = dict[str, np.ndarray]

# The only classes that a folder can ask for. Their names and fields are part of the format.
TYPES = {
    kind.__name__: kind
    for kind in (
        *(Aircraft, Airframe, Deviations, FixedStart, Observation, Physics, RandomStart, Rule),
        *(Mix, RandomAirframe, Sensor, WorstCase),
        *map(type, PILOTS.values()),
        *map(type, AGENTS.values()),
    )
}


def encode(value: Any, arrays: Arrays, path: str) -> Any:
    """JSON for a value. Its arrays go into `arrays`, named by their path."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | np.generic | np.ndarray | jax.Array):
        return _encode_array(np.asarray(value), arrays, path)
    if type(value) in TYPES.values():
        return {"type": type(value).__name__, **_encode_fields(value, arrays, path)}
    if isinstance(value, Env):
        return _encode_fields(value, arrays, path)
    if type(value) in (tuple, list):
        return [encode(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if getattr(value, "func", None) in REWARDS.values():
        numbers = {k: encode(v, arrays, f"{path}.{k}") for k, v in value.keywords.items()}
        return {"function": value.func.__name__, **numbers}
    name = getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
    return {"user_code": str(name), **_plain_attributes(value)}


def _encode_array(array: np.ndarray, arrays: Arrays, path: str) -> Any:
    if array.ndim:
        arrays[path] = array
        return {"array": path}
    # Through text, so that float32's 9.81 is written as 9.81.
    number = float(str(array)) if array.dtype.kind == "f" else array.item()
    return number if math.isfinite(number) else {"float": str(number)}


def _encode_fields(value: Any, arrays: Arrays, path: str) -> dict[str, Any]:
    fields = value._asdict() if isinstance(value, Aircraft) else vars(value)
    return {name: encode(field, arrays, f"{path}.{name}") for name, field in fields.items()}


def _plain_attributes(value: Any) -> dict[str, Any]:
    """The sizes and rates of a user's object: enough to tell two runs apart."""
    attributes = value._asdict() if hasattr(value, "_asdict") else getattr(value, "__dict__", {})

    def is_plain(item: Any) -> bool:
        return isinstance(item, int | float | str) or (
            type(item) is tuple and all(map(is_plain, item))
        )

    return {k: encode(v, {}, k) for k, v in attributes.items() if k[0] != "_" and is_plain(v)}


def user_code(description: Any) -> list[str]:
    """The names of the user's code that a description mentions."""
    if isinstance(description, list):
        return [name for item in description for name in user_code(item)]
    if not isinstance(description, dict):
        return []
    if "user_code" in description:
        return [description["user_code"]]
    return [name for field in description.values() for name in user_code(field)]


def decode(description: Any, arrays: Arrays) -> Any:
    """The value that `encode` described, which must hold no user's code."""
    if isinstance(description, list):
        return tuple(decode(item, arrays) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    if "float" in description:
        return float(description["float"])
    fields = {name: decode(field, arrays) for name, field in description.items()}
    if "type" not in fields:  # an Observation has a field named function too
        return jax.tree_util.Partial(look_up("reward", fields.pop("function"), REWARDS), **fields)
    return look_up("stored type", fields.pop("type"), TYPES)(**fields)


def differences(stored: Any, wanted: Any, path: str = "") -> list[str]:
    """Where two descriptions differ, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict) and stored.keys() == wanted.keys():
        return [
            difference
            for name in stored
            for difference in differences(stored[name], wanted[name], f"{path}.{name}".lstrip("."))
        ]
    return [] if stored == wanted else [f"{path} was {_brief(stored)} and is now {_brief(wanted)}"]


def _brief(description: Any) -> str:
    if isinstance(description, dict):
        return str(next(iter(description.values()), "empty"))
    return repr(description)
