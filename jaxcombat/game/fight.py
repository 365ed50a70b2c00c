"""A fight as one seat sees it. Every part of the game is a function of this."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from jaxcombat.game.flight import Aircraft, Airframe, Attitude, Controls, Loads, Physics
from jaxcombat.game.geometry import Geometry, line_of_sight, measure
from jaxcombat.game.rules import Rule, mirror, terminates

_OF_EACH_SIDE = ("", "_attitude", "_loads", "_lock", "_health", "_airframe")


class Fight(struct.PyTreeNode):
    """All that a pilot may look at. `swapped` gives the other seat's view."""

    own: Aircraft
    opponent: Aircraft
    own_attitude: Attitude
    opponent_attitude: Attitude
    geometry: Geometry
    own_loads: Loads  # what own flew in the last step; level flight at the start
    opponent_loads: Loads
    own_lock: Array  # [] int32, steps in a row for which own has held its lock
    opponent_lock: Array  # [] int32
    own_health: Array  # [], from 1 down to 0, at which the rule puts own out
    opponent_health: Array  # []
    step: Array  # [] int32, decisions taken so far
    rule: Rule
    physics: Physics
    own_airframe: Airframe
    opponent_airframe: Airframe

    @property
    def sight(self) -> tuple[Array, Array, Array]:
        """Where the opponent is, in metres: forward, sideways (right) and upward."""
        return self.own_attitude.into_frame(*line_of_sight(self.own, self.opponent))

    @property
    def dtype(self) -> jnp.dtype:
        return self.geometry.distance.dtype

    def swapped(self) -> Self:
        own = {f"own{field}": getattr(self, f"opponent{field}") for field in _OF_EACH_SIDE}
        opponent = {f"opponent{field}": getattr(self, f"own{field}") for field in _OF_EACH_SIDE}
        return self.replace(**own, **opponent, geometry=self.geometry.swapped())

    def moved_to(self, own: Aircraft, opponent: Aircraft) -> Self:
        """The same fight with the aircraft elsewhere."""
        return self.replace(**placement(own, opponent))


@jax.jit  # so that it is traced once, however many views are taken
def placement(own: Aircraft, opponent: Aircraft) -> dict:
    """The fields of a `Fight` that follow from where the two aircraft are."""
    own_attitude, opponent_attitude = Attitude.of(own), Attitude.of(opponent)
    return {
        "own": own,
        "opponent": opponent,
        "own_attitude": own_attitude,
        "opponent_attitude": opponent_attitude,
        "geometry": measure(own, own_attitude, opponent, opponent_attitude),
    }


class Transition(Fight):
    """The fight after a step, and how it got there. A reward is a function of this."""

    before: Fight
    outcome: Array  # [] int32, an `Outcome`

    @classmethod
    def between(cls, before: Fight, after: Fight, outcome: Array) -> "Transition":
        return cls(**vars(after), before=before, outcome=outcome)

    @property
    def after(self) -> Fight:
        """The fight alone, as pilots and observations take it."""
        return Fight(**{name: getattr(self, name) for name in Fight.__dataclass_fields__})

    @property
    def loads(self) -> Loads:
        """What own flew in this step."""
        return self.own_loads

    @property
    def controls(self) -> Controls:
        return self.own_loads.controls

    @property
    def terminated(self) -> Array:
        return terminates(self.outcome)

    def swapped(self) -> Self:
        return super().swapped().replace(before=self.before.swapped(), outcome=mirror(self.outcome))


def example_transition(dtype: DTypeLike) -> Transition:
    """The shapes and types of a transition, against which users' functions are traced."""
    number, count = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct((), jnp.int32)
    settings = Rule(), Physics(), Airframe()
    rule, physics, airframe = jax.tree.map(
        lambda v: count if isinstance(v, int) else number, settings
    )
    aircraft, attitude = Aircraft._make([number] * 6), Attitude._make([number] * 4)
    side = aircraft, attitude, Loads._make([number] * 3), count, number, airframe
    fields: dict = {"geometry": Geometry._make([number] * 3), "step": count}
    for field, shape in zip(_OF_EACH_SIDE, side, strict=True):
        fields[f"own{field}"] = fields[f"opponent{field}"] = shape
    fight = Fight(**fields, rule=rule, physics=physics)
    return Transition.between(fight, fight, fight.step)
