"""Scripted pilots in other styles than the built-in ones. No shipped policy has trained on them.

They are written as a user would write them. Run this file for their tournament.
"""

import jax
import jax.numpy as jnp

import jaxcombat as jc

FLOOR, CEILING = 1200.0, 11_000.0  # m


def _position(aircraft):
    return jnp.array([aircraft.x, aircraft.y, aircraft.z])


def _line_of_sight(fight):
    return _position(fight.opponent) - _position(fight.own)


def _course(fight):
    """The opponent's unit velocity: east, north, up."""
    return jnp.array(fight.opponent_attitude.direction)


def _steer(fight, toward, speed, seconds=0.6):
    """Turn onto the vector `toward` within `seconds`, seek `speed`, and keep off the ground."""
    own, attitude = fight.own, fight.own_attitude
    forward, sideways, upward = attitude.into_frame(*toward)
    across = jnp.hypot(sideways, upward) + 1e-6
    pull = jnp.arctan2(across, forward) * own.speed / (fight.physics.gravity * seconds)
    pull = jnp.minimum(pull, fight.own_airframe.max_nz)
    sideways, upward = pull * sideways / across, pull * upward / across + attitude.cos_pitch
    # A pull-out takes longer at speed, so a fast aircraft looks further ahead.
    too_low = own.z + (own.speed / 40) * own.speed * attitude.sin_pitch < FLOOR
    return jc.Loads(
        (jnp.where(too_low, 180.0, speed) - own.speed) / 8 + attitude.sin_pitch,
        jnp.where(too_low, 0.0, sideways),
        jnp.where(too_low, attitude.upright * fight.own_airframe.max_nz, upward),
    )


def _closing_speed(fight, turning=185.0):
    """Slow while it has far to turn, and otherwise fast enough to settle 500 m behind."""
    distance, ata, _ = fight.geometry
    return jnp.where(ata > 0.9, turning, fight.opponent.speed + 0.2 * (distance - 500))


def _attack(fight):
    """The line of sight, with a little lead so that the nose keeps up with a turning opponent."""
    return _line_of_sight(fight) + 0.5 * fight.opponent.speed * _course(fight)


def lead_pursuit(key, fight):
    """Cuts the corner: it aims where the opponent will be, and less so as it comes into range."""
    seconds = jnp.clip((fight.geometry.distance - 600) / fight.own.speed, 0.6, 5.0)
    ahead = seconds * fight.opponent.speed * _course(fight)
    return _steer(fight, _line_of_sight(fight) + ahead, _closing_speed(fight))


def lag_pursuit(key, fight):
    """Flies to a point behind the opponent, and brings its nose on only from close by."""
    distance = fight.geometry.distance
    behind = jnp.clip(distance - 1100, 0.0, 900.0) * _course(fight)
    return _steer(fight, _attack(fight) - behind, _closing_speed(fight))


class BoomAndZoom:
    """Dives on the opponent, and after a failed pass climbs away at full power to try again."""

    def init(self, key):
        return jnp.zeros(())  # s of zoom left

    def act(self, zoom, key, fight):
        distance, ata, _ = fight.geometry
        has_overshot = (distance < 900) & (ata > 1.8) & (zoom <= 0)
        zoom = jnp.where(has_overshot, 12.0, zoom - fight.physics.time_step)
        attitude = fight.own_attitude
        climb = jnp.where(fight.own.z < CEILING, 0.5, -0.1)
        away = attitude.upright * jnp.array([attitude.sin_heading, attitude.cos_heading, 0.0])
        perch = jnp.array([0.0, 0.0, jnp.clip(0.5 * (distance - 2000), 0.0, 1500.0)])
        toward = jnp.where(zoom > 0, away.at[2].set(climb), _attack(fight) + perch)
        speed = jnp.where(zoom > 0, 400.0, _closing_speed(fight, turning=220.0))
        return zoom, _steer(fight, toward, speed)


def breaker(key, fight):
    """Breaks across the nose of an opponent that is about to lock first, then counter-attacks."""
    distance, ata, aspect = fight.geometry
    its_ata = jnp.pi - aspect
    is_threatened = (distance < 1500) & (its_ata < 0.7) & (its_ata < ata)
    is_threatened &= fight.own_lock <= fight.opponent_lock
    sight = _line_of_sight(fight) / (distance + 1)
    course = jnp.array(fight.own_attitude.direction)
    beam = course - (course * sight).sum() * sight + jnp.array([0.0, 0.0, -0.05])
    beam = beam / jnp.sqrt((beam**2).sum() + 1e-6)
    toward = jnp.where(is_threatened, beam + 0.5 * sight, _attack(fight))
    return _steer(fight, toward, jnp.where(is_threatened, 180.0, _closing_speed(fight)), 0.4)


class Scissors:
    """With the opponent behind, it slows and weaves, reversing at random, to force an overshoot."""

    def init(self, key):
        return jnp.where(jax.random.bernoulli(key), 1.0, -1.0)  # the side that it turns to

    def act(self, side, key, fight):
        distance, ata, aspect = fight.geometry
        side = jnp.where(jax.random.uniform(key) < fight.physics.time_step / 4, -side, side)
        is_chased = (distance < 1200) & (ata > 2.0) & (aspect > 2.2)
        east, north, _ = _course(fight)
        weave = jnp.array([side * north, -side * east, 0.3])
        toward = jnp.where(is_chased, weave, _attack(fight))
        return side, _steer(fight, toward, jnp.where(is_chased, 180.0, _closing_speed(fight)))


def yo_yo(key, fight):
    """Turns in the vertical: over the top when it is the faster, and underneath when not."""
    distance, ata, _ = fight.geometry
    is_high = (fight.own.speed > fight.opponent.speed + 5) & (fight.own.z < CEILING)
    offset = jnp.where(is_high | (fight.own.z < 3000), 0.8, -0.8) * jnp.clip(ata - 0.7, 0.0, 1.0)
    toward = _attack(fight) + jnp.array([0.0, 0.0, offset * distance])
    return _steer(fight, toward, _closing_speed(fight))


STYLES = {
    "lead pursuit": lead_pursuit,
    "lag pursuit": lag_pursuit,
    "boom and zoom": BoomAndZoom(),
    "breaker": breaker,
    "scissors": Scissors(),
    "yo-yo": yo_yo,
}


def main(episodes: int = 512):
    print(jc.tournament({name: name for name in jc.pilots.PILOTS} | STYLES, episodes=episodes))


if __name__ == "__main__":
    import tyro

    tyro.cli(main)
