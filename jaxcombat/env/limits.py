"""The valid values of every built-in part's numbers. A name means the same wherever it stands."""

import dataclasses
import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.programs import is_traced
from jaxcombat.checks import require_count, require_known, require_range, require_scalar
from jaxcombat.game.flight import INTEGRATORS

Part = TypeVar("Part")

_PI = float(np.float32(math.pi))  # a little above π
_MOST_STEPS = 2**26  # so that every step of an episode has draws of its own
_COUNTS = ("lock_steps", "episode_steps", "historical_count", "current_count")
# Any other number need only be finite.
_RANGES = {
    (
        0,
        math.inf,
        "()",
        "",
    ): "time_step gravity min_speed turn_time turn_speed seconds current_weight",
    (0, math.inf, "[)", ""): """trail_distance look_ahead mutation min_distance height_difference
        jitter radius position_noise speed_noise""",
    (0, math.inf, "(]", ""): "range",
    (0, 1, "[]", ""): "drop_rate",
    (0, _PI, "(]", "Angles are in radians."): "cone aspect_limit",
    (0, _PI, "[)", "Angles are in radians."): "angle_noise",
    (1, math.inf, "()", "Level flight takes 1 g."): "max_nz",
    (1, math.inf, "[)", "Level flight takes 1 g."): "load",
    (1, _MOST_STEPS, "[]", ""): "lock_steps episode_steps",
}
_LIMITS = {name: limits for limits, names in _RANGES.items() for name in names.split()}


def checked(part: Part, dtype: jnp.dtype, owner: str = "") -> Part:
    """With strongly typed arrays, so that 1000, 1000.0 and an array all compile alike."""
    numbers = vars(part)
    for field in dataclasses.fields(part):  # type: ignore[arg-type]
        if field.name == "integrator":
            require_known("integrator", numbers[field.name], INTEGRATORS)
        elif field.type is int:
            require_count(field.name, numbers[field.name])
        elif field.type in (Array | float, Array | int):
            check_number(field.name, numbers[field.name], owner)
    for low, high in ((name, f"max_{name[4:]}") for name in numbers if name.startswith("min_")):
        if not is_traced((numbers[low], numbers[high])):
            span = float(numbers[high]) - float(numbers[low])
            require_range(f"{owner}{high} - {low}", span, 0)

    def convert(path: tuple, leaf: object) -> Array:
        return jnp.asarray(leaf, jnp.int32 if getattr(path[-1], "name", "") in _COUNTS else dtype)

    return jax.tree.map_with_path(convert, part)


def check_number(name: str, number: Array | float, owner: str = "") -> None:
    require_scalar(owner + name, number)
    require_range(owner + name, number, *_LIMITS.get(name, (-math.inf, math.inf, "()", "")))
    if name in _COUNTS and not is_traced(number) and np.asarray(number) % 1:
        raise ValueError(f"{name} must be a whole number, but is {number}.")
