"""How two aircraft stand to each other."""

import math
from typing import NamedTuple

from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number, angle_from, length
from jaxcombat.game.flight import Aircraft, Attitude


class Geometry(NamedTuple):
    """On the opponent's tail both angles are 0. Head-on they are 0 and π."""

    distance: Array  # m, the length of the line of sight from own to opponent
    ata: Array  # rad in [0, π], between that line and own velocity
    aspect: Array  # rad in [0, π], between that line and the opponent's velocity

    def swapped(self) -> "Geometry":
        """The opponent's own view."""
        return Geometry(self.distance, math.pi - self.aspect, math.pi - self.ata)


def line_of_sight(own: Aircraft, opponent: Aircraft) -> tuple[Number, Number, Number]:
    """East, north and up, in metres."""
    return once((opponent.x - own.x, opponent.y - own.y, opponent.z - own.z))


def measure(
    own: Aircraft, own_attitude: Attitude, opponent: Aircraft, opponent_attitude: Attitude
) -> Geometry:
    sight = line_of_sight(own, opponent)

    def angle_off(attitude: Attitude) -> Array:
        forward, sideways, upward = attitude.into_frame(*sight)
        return angle_from(*once((forward, length(sideways, upward))))

    return once(Geometry(length(*sight), angle_off(own_attitude), angle_off(opponent_attitude)))
