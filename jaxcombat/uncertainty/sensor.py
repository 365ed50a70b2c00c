"""What a seat measures of the other aircraft. The fight itself stays exact."""

import math

from flax import struct

from jaxcombat._xla.numerics import Number, select
from jaxcombat._xla.streams import Stream
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Aircraft


class Sensor(struct.PyTreeNode):
    """Noise is given by its standard deviation, and is nearly normal."""

    position_noise: Number = 0.0  # m, along each axis
    speed_noise: Number = 0.0  # m/s
    angle_noise: Number = 0.0  # rad, of heading and of pitch
    drop_rate: Number = 0.0  # the chance that a step brings no measurement

    def __call__(self, stream: Stream, fight: Fight) -> Fight:
        spread = [self.position_noise] * 3 + [self.speed_noise] + [self.angle_noise] * 2
        noise = Aircraft(*(size * _bell(stream, 4 * index) for index, size in enumerate(spread)))
        # Without a measurement the opponent shows as a copy of own, at distance 0. That tells
        # nothing about it to any feature, users' own included.
        is_dropped = stream.uniform(24) < self.drop_rate
        measured = fight.opponent.plus(noise), fight.opponent_loads
        opponent, loads = select(is_dropped, (fight.own, fight.own_loads), measured)
        return fight.moved_to(fight.own, opponent).replace(opponent_loads=loads)


def _bell(stream: Stream, first: int) -> Number:
    """Mean 0 and variance 1, from four uniform draws. A true normal would not vectorise."""
    return (sum(stream.uniform(first + i) for i in range(4)) - 2) * math.sqrt(3)
