"""Where fights begin. A start is a function of a key that gives (own, opponent)."""

import math
from collections.abc import Sized

import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike

from jaxcombat._xla.numerics import Number, sin_cos
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.checks import require_range
from jaxcombat.game.flight import Aircraft, Pair

_FORM = f"A start is (own, opponent), each with {', '.join(Aircraft._fields)}."


class RandomStart(struct.PyTreeNode):
    """Own above the origin and the opponent on any bearing, both level and on any heading."""

    min_height: Number = 4000.0  # m, own
    max_height: Number = 8000.0  # m
    min_distance: Number = 2000.0  # m, horizontal
    max_distance: Number = 6000.0  # m
    height_difference: Number = 1000.0  # m, at most
    min_speed: Number = 200.0  # m/s
    max_speed: Number = 300.0  # m/s

    def __call__(self, key: Key) -> Pair:
        uniform = Stream.of(key).uniform
        height = uniform(0, self.min_height, self.max_height)
        distance = uniform(1, self.min_distance, self.max_distance)
        east, north = sin_cos(uniform(2, -math.pi, math.pi))
        above = uniform(3, -self.height_difference, self.height_difference)

        def level(x: Number, y: Number, z: Number, draw: int) -> Aircraft:
            speed = uniform(draw, self.min_speed, self.max_speed)
            return Aircraft(x, y, z, speed, uniform(draw + 1, -math.pi, math.pi), 0.0)

        opponent = level(distance * east, distance * north, height + above, 6)
        return level(0.0, 0.0, height, 4), opponent


class FixedStart(struct.PyTreeNode):
    """Two given aircraft, each moved by up to `jitter` along each axis."""

    own: Aircraft
    opponent: Aircraft
    jitter: Number = 0.0  # m

    def __call__(self, key: Key) -> Pair:
        stream = Stream.of(key)

        def moved(aircraft: Aircraft, draw: int) -> Aircraft:
            x, y, z = (stream.uniform(draw + axis, -self.jitter, self.jitter) for axis in range(3))
            return aircraft._replace(x=aircraft.x + x, y=aircraft.y + y, z=aircraft.z + z)

        return moved(self.own, 0), moved(self.opponent, 3)


def _level(x: float, y: float, heading: float) -> Aircraft:
    return Aircraft(x, y, z=6000.0, speed=250.0, heading=heading, pitch=0.0)


STARTS = {
    "random": RandomStart(),
    "head-on": FixedStart(_level(0.0, -2500.0, 0.0), _level(0.0, 2500.0, math.pi), jitter=100.0),
    "parallel": FixedStart(_level(-1000.0, 0.0, 0.0), _level(1000.0, 0.0, 0.0), jitter=100.0),
}


def as_pair(pair: object, dtype: DTypeLike) -> Pair:
    """Two aircraft of scalar arrays, from two of anything with six finite numbers."""
    own, opponent = _items(pair, 2)
    return _as_aircraft("own", own, dtype), _as_aircraft("opponent", opponent, dtype)


def _as_aircraft(side: str, numbers: object, dtype: DTypeLike) -> Aircraft:
    if hasattr(numbers, "keys"):  # a dict or a table's row, which is never read by position
        numbers = [numbers[field] for field in Aircraft._fields]  # type: ignore[index]
    aircraft = Aircraft(*_items(numbers, 6))
    for field, number in aircraft._asdict().items():
        if jnp.ndim(number):
            raise ValueError(_FORM)
        require_range(f"The start's {side}.{field}", number, ends="()")
    return Aircraft(*(jnp.asarray(number, dtype) for number in aircraft))


def _items(value: object, length: int) -> list:
    if hasattr(value, "keys") or not (
        isinstance(value, Sized) and getattr(value, "ndim", 1) > 0 and len(value) == length
    ):
        raise ValueError(_FORM)
    return list(value)  # type: ignore[call-overload]
