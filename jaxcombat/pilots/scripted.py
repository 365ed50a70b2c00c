"""Pilots that follow fixed rules."""

import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number, length
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Loads
from jaxcombat.parts.actions import Manoeuvre, manoeuvre
from jaxcombat.parts.protocols import Memory
from jaxcombat.pilots.base import BuiltIn


class Straight(BuiltIn):
    """Flies level at constant speed and heading.

    It remembers the height at which it began, or deviations would make it wander off.
    """

    def init(self, key: Key) -> Array:
        return jnp.zeros(())  # m; no flying aircraft is at 0, so this means "not seen yet"

    def act(self, memory: Array, key: Key, fight: Fight) -> tuple[Array, Loads]:
        own, attitude, physics = fight.own, fight.own_attitude, fight.physics
        height = jnp.where(memory > 0, memory, own.z)
        response = jnp.maximum(1.0, physics.time_step)  # s; any quicker would overshoot
        wanted_climb = jnp.clip((height - own.z) / (4 * response), -50.0, 50.0)
        correction = (wanted_climb - own.speed * attitude.sin_pitch) / (physics.gravity * response)
        upward = attitude.cos_pitch + attitude.upright * correction
        return height, Loads(attitude.sin_pitch, 0.0, upward)


class Circle(Straight):
    """Flies a level turn to the right."""

    load: Number = 3.0  # g

    def act(self, memory: Array, key: Key, fight: Fight) -> tuple[Array, Loads]:
        memory, level = super().act(memory, key, fight)
        sideways = fight.own_attitude.upright * jnp.sqrt(self.load**2 - 1)
        return memory, level._replace(sideways=sideways)


class Random(BuiltIn):
    """Flies a random manoeuvre at each step."""

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        return memory, manoeuvre(once(Stream.of(key).integer(0, len(Manoeuvre))), fight)


class Expert(BuiltIn):
    """Pursues the opponent, slows to turn, matches speed in trail and avoids the ground."""

    turn_time: Number = 0.75  # s in which it tries to close the angle
    turn_speed: Number = 190.0  # m/s, wanted while the opponent is over 1 rad off the nose
    trail_distance: Number = 600.0  # m
    floor: Number = 1300.0  # m
    look_ahead: Number = 6.0  # s, for the floor

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        own, attitude = fight.own, fight.own_attitude
        sideways, upward = self._pursue(fight)
        too_low = own.z + self.look_ahead * own.speed * attitude.sin_pitch < self.floor
        pull_out = attitude.upright * fight.own_airframe.max_nz
        sideways, upward = jnp.where(too_low, 0.0, sideways), jnp.where(too_low, pull_out, upward)
        return memory, once(Loads(self._throttle(fight), sideways, upward))

    def _pursue(self, fight: Fight) -> tuple[Array, Array]:
        wanted = fight.geometry.ata * fight.own.speed / (fight.physics.gravity * self.turn_time)
        pull = jnp.minimum(wanted, fight.own_airframe.max_nz)
        _, sideways, upward = fight.sight
        # With the opponent dead astern every way round is as good, and it turns right.
        sideways = jnp.where(jnp.abs(sideways) + jnp.abs(upward) < 1e-3, 1e-3, sideways)
        per_metre = pull / length(sideways, upward)
        return per_metre * sideways, per_metre * upward + fight.own_attitude.cos_pitch

    def _throttle(self, fight: Fight) -> Array:
        in_trail = fight.opponent.speed + 0.15 * (fight.geometry.distance - self.trail_distance)
        wanted = jnp.where(fight.geometry.ata > 1, self.turn_speed, in_trail)
        return (wanted - fight.own.speed) / 10 + fight.own_attitude.sin_pitch
