"""The three action spaces, and how each action becomes a command."""

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command, Controls, Loads


class Manoeuvre(enum.IntEnum):
    STEADY = 0
    ACCELERATE = 1
    DECELERATE = 2
    LEFT = 3
    RIGHT = 4
    PULL_UP = 5
    PUSH_OVER = 6


def manoeuvre(index: Array, fight: Fight) -> Loads:
    """The loads of a `Manoeuvre`. Any other index gives NaN, which counts as a crash."""
    attitude, airframe = fight.own_attitude, fight.own_airframe
    trim = attitude.cos_pitch  # the upward load that keeps the direction
    # Signed, so that a turn is level and true to its name when inverted too.
    level = attitude.upright
    turn = attitude.upright * jnp.sqrt(airframe.max_nz**2 - 1)
    table = {
        Manoeuvre.STEADY: Loads(attitude.sin_pitch, 0.0, trim),
        Manoeuvre.ACCELERATE: Loads(airframe.max_nx, 0.0, trim),
        Manoeuvre.DECELERATE: Loads(airframe.min_nx, 0.0, trim),
        Manoeuvre.LEFT: Loads(0.0, -turn, level),
        Manoeuvre.RIGHT: Loads(0.0, turn, level),
        Manoeuvre.PULL_UP: Loads(0.0, 0.0, airframe.max_nz),
        Manoeuvre.PUSH_OVER: Loads(0.0, 0.0, -airframe.max_nz),
    }
    chosen = [jnp.full_like(trim, jnp.nan)] * 3
    for entry, loads in table.items():
        matches = index == entry.value
        chosen = [jnp.where(matches, new, old) for new, old in zip(loads, chosen, strict=True)]
    return Loads(*chosen)


def continuous(action: Iterable[Array], fight: Fight) -> Loads:
    """Throttle, sideways load and upward load, each in [-1, 1]. Unlike roll, these have no seam."""
    throttle, sideways, upward = (jnp.clip(part, -1.0, 1.0) for part in action)
    airframe = fight.own_airframe
    nx = airframe.min_nx + (airframe.max_nx - airframe.min_nx) * (throttle + 1) / 2
    return Loads(nx, airframe.max_nz * sideways, airframe.max_nz * upward)


def controls(action: Array, fight: Fight) -> Controls:
    return Controls(*action)


class ActionSpace(NamedTuple):
    name: str
    size: int  # numbers in an action, or choices if discrete
    discrete: bool
    description: str
    decoder: Callable[[Array, Fight], Command]

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.discrete else (self.size,)

    def as_array(self, action: object) -> Array:
        # A command is three numbers too, and would pass for an action that means something else.
        if isinstance(action, Loads) or (isinstance(action, Controls) and self.name != "controls"):
            raise ValueError(
                f"With actions={self.name!r} an action is {self.description}, not "
                f"{type(action).__name__}. To step with Controls, use actions='controls'."
            )
        if hasattr(action, "keys"):
            raise TypeError(
                "An action is an array, and names in a dict or a table would be ignored."
            )
        return jnp.asarray(action)

    def decode(self, given: object, fight: Fight) -> Command:
        action = self.as_array(given)
        is_integer = jnp.issubdtype(action.dtype, jnp.integer)
        if action.shape != self.shape or (self.discrete and not is_integer):
            raise ValueError(
                f"With actions={self.name!r} an action is {self.description}, of shape "
                f"{self.shape}, but got {action.dtype} of shape {action.shape}. "
                "For a batch of fights use jax.vmap."
            )
        return self.decoder(action if self.discrete else action.astype(fight.dtype), fight)


ACTION_SPACES = {
    space.name: space
    for space in (
        ActionSpace("continuous", 3, False, "three numbers in [-1, 1]", continuous),
        ActionSpace("manoeuvres", len(Manoeuvre), True, "an integer from 0 to 6", manoeuvre),
        ActionSpace("controls", 3, False, "an array of nx, nz and roll", controls),
    )
}
