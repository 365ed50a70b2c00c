"""Point-mass flight. x is east, y north and z up; heading runs clockwise from north."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number, angle_from, length, sign, sin_cos, wrap
from jaxcombat._xla.streams import Stream

# The heading rate divides by cos(pitch), which vanishes in vertical flight.
COS_PITCH_FLOOR = 0.05
_HUGE_LOAD = 1e18  # g


class Aircraft(NamedTuple):
    """One aircraft's state. Rates of change and deviations have the same six fields."""

    x: Number  # m, east
    y: Number  # m, north
    z: Number  # m, up
    speed: Number  # m/s
    heading: Number  # rad in [-π, π], clockwise from north
    pitch: Number  # rad in [-π, π], the flight-path angle; inverted beyond ±π/2

    def plus(self, change: "Aircraft", times: Number = 1.0) -> "Aircraft":
        return jax.tree.map(lambda value, rate: value + times * rate, self, change)

    def ahead(self, attitude: "Attitude", seconds: Number) -> "Aircraft":
        """Where straight flight leads."""
        return self.plus(Aircraft(*attitude.direction, 0.0, 0.0, 0.0), seconds * self.speed)


Pair = tuple[Aircraft, Aircraft]  # own, and the opponent


class Attitude(NamedTuple):
    """The sines and cosines of an aircraft's angles, which nearly every formula needs."""

    sin_heading: Array
    cos_heading: Array
    sin_pitch: Array
    cos_pitch: Array

    @classmethod
    def of(cls, aircraft: Aircraft) -> "Attitude":
        return once(cls(*sin_cos(aircraft.heading), *sin_cos(aircraft.pitch)))

    @property
    def direction(self) -> tuple[Array, Array, Array]:
        """The unit velocity: east, north, up."""
        return self.cos_pitch * self.sin_heading, self.cos_pitch * self.cos_heading, self.sin_pitch

    @property
    def upright(self) -> Array:
        """1, or -1 when inverted."""
        return sign(self.cos_pitch)

    def into_frame(self, east: Number, north: Number, up: Number) -> tuple[Array, Array, Array]:
        """A vector as the aircraft sees it: forward, sideways (right) and upward."""
        ahead = east * self.sin_heading + north * self.cos_heading
        return (
            ahead * self.cos_pitch + up * self.sin_pitch,
            east * self.cos_heading - north * self.sin_heading,
            up * self.cos_pitch - ahead * self.sin_pitch,
        )


class Airframe(struct.PyTreeNode):
    """One side's limits."""

    min_speed: Number = 180.0  # m/s
    max_speed: Number = 400.0  # m/s
    min_nx: Number = -1.0  # g
    max_nx: Number = 2.0  # g
    max_nz: Number = 8.0  # g


class RandomAirframe(struct.PyTreeNode):
    """Limits drawn for each episode, each evenly between its value in `low` and in `high`."""

    low: Airframe
    high: Airframe

    def draw(self, stream: Stream) -> Airframe:
        ends = zip(jax.tree.leaves(self.low), jax.tree.leaves(self.high), strict=True)
        return once(Airframe(*(stream.uniform(draw, *pair) for draw, pair in enumerate(ends))))


class Controls(NamedTuple):
    """What a pilot commands."""

    nx: Number  # g, along the velocity
    nz: Number  # g, across it
    roll: Number  # rad, the direction of nz; positive turns right

    @property
    def loads(self) -> "Loads":
        # The clip is for a roll so large that floating point cannot wrap it.
        roll = jnp.clip(wrap(jnp.asarray(self.roll, jnp.result_type(self.nz, 1.0))), -4.0, 4.0)
        sin_roll, cos_roll = sin_cos(roll)
        return Loads(self.nx, self.nz * sin_roll, self.nz * cos_roll)

    def limited(self, airframe: Airframe) -> "Loads":
        nx = jnp.clip(self.nx, airframe.min_nx, airframe.max_nx)
        return Controls(nx, jnp.clip(self.nz, 0.0, airframe.max_nz), self.roll).loads


class Loads(NamedTuple):
    """`Controls` with nz and roll as two components, which needs no trigonometry."""

    nx: Number  # g, along the velocity
    sideways: Number  # g, nz sin(roll)
    upward: Number  # g, nz cos(roll)

    @property
    def nz(self) -> Array:
        return length(self.sideways, self.upward)

    @property
    def roll(self) -> Array:
        angle = sign(self.sideways) * angle_from(self.upward, jnp.abs(self.sideways))
        return jnp.where(self.nz > 0, angle, 0.0)

    @property
    def controls(self) -> Controls:
        return Controls(self.nx, self.nz, self.roll)

    def limited(self, airframe: Airframe) -> "Loads":
        # Without this a square could overflow, and the hardest pull would become none at all.
        sideways, upward = (jnp.clip(part, -_HUGE_LOAD, _HUGE_LOAD) for part in self[1:])
        shrink = airframe.max_nz / jnp.maximum(length(sideways, upward), airframe.max_nz)
        nx = jnp.clip(self.nx, airframe.min_nx, airframe.max_nx)
        return Loads(nx, shrink * sideways, shrink * upward)


Command = Controls | Loads
LEVEL = Loads(nx=0.0, sideways=0.0, upward=1.0)


class Physics(struct.PyTreeNode):
    """How one decision is integrated."""

    time_step: Number = 0.25  # s
    gravity: Number = 9.81  # m/s²
    integrator: str = struct.field(pytree_node=False, default="euler")
    substeps: int = struct.field(pytree_node=False, default=1)


def rates(aircraft: Aircraft, attitude: Attitude, loads: Loads, gravity: Number) -> Aircraft:
    """The equations of motion."""
    east, north, up = attitude.direction
    speed, cos_pitch = aircraft.speed, attitude.cos_pitch
    floored = attitude.upright * jnp.maximum(jnp.abs(cos_pitch), COS_PITCH_FLOOR)
    return Aircraft(
        x=speed * east,
        y=speed * north,
        z=speed * up,
        speed=gravity * (loads.nx - up),
        heading=gravity * loads.sideways / (speed * floored),
        pitch=gravity * (loads.upward - cos_pitch) / speed,
    )


Slope = Callable[[Aircraft], Aircraft]


def _euler(slope: Slope, start: Aircraft, first: Aircraft, duration: Number) -> Aircraft:
    return start.plus(first, duration)


def _runge_kutta(slope: Slope, start: Aircraft, first: Aircraft, duration: Number) -> Aircraft:
    second = slope(once(start.plus(first, duration / 2)))
    third = slope(once(start.plus(second, duration / 2)))
    fourth = slope(once(start.plus(third, duration)))
    return start.plus(first.plus(second, 2.0).plus(third, 2.0).plus(fourth), duration / 6)


INTEGRATORS = {"euler": _euler, "rk4": _runge_kutta}


def integrate(aircraft: Aircraft, attitude: Attitude, loads: Loads, physics: Physics) -> Aircraft:
    """Hold the loads for one decision. No limit is applied yet."""
    scheme = INTEGRATORS[physics.integrator]
    duration = physics.time_step / physics.substeps

    def slope(at: Aircraft) -> Aircraft:
        return rates(at, Attitude.of(at), loads, physics.gravity)

    if physics.substeps == 1:  # the caller's attitude serves, and no loop is needed
        return scheme(slope, aircraft, rates(aircraft, attitude, loads, physics.gravity), duration)
    return jax.lax.fori_loop(
        0, physics.substeps, lambda _, at: scheme(slope, at, slope(at), duration), aircraft
    )


def settle(aircraft: Aircraft, airframe: Airframe) -> Aircraft:
    """Clamp the speed and wrap the angles. Pitch is never clipped, so that loops can be flown."""
    return once(
        aircraft._replace(
            speed=jnp.clip(aircraft.speed, airframe.min_speed, airframe.max_speed),
            heading=wrap(aircraft.heading),
            pitch=wrap(aircraft.pitch),
        )
    )
