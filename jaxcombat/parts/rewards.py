"""The built-in rewards. Each is an ordinary function of one transition, and names its terms."""

import math

import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.numerics import Number, arctan
from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.geometry import Geometry
from jaxcombat.game.rules import Outcome, Rule
from jaxcombat.parts.protocols import Terms

# What an ending is worth to `shaped`. The potential of a running fight lies in (-121, 16).
WIN_VALUE = 70.0
DEFEAT_VALUE = -125.0


def potential(fight: Fight) -> Terms:
    """How good a running fight looks. It has a slope at every distance where fights start."""
    distance, ata, aspect = fight.geometry
    return {
        "angle": -30 / math.pi * (ata + aspect / 2),
        "distance": -jnp.minimum(jnp.abs(distance - 500) / 100, 60),
        "lock": 16 * (fight.own_health - fight.opponent_health),  # bounded under any rule
    }


def shaped(t: Transition, mutual: Number = DEFEAT_VALUE) -> Terms:
    """The change of `potential`, for which a termination substitutes the outcome's value.

    At any discount the return is a weighted mean of later potentials, less the present one.
    A win is worth more than any potential and a defeat less, so finishing always beats
    stalling, and flying on always beats crashing.
    """
    before, after = potential(t.before), potential(t)
    terms = {name: jnp.where(t.terminated, 0.0, after[name]) - before[name] for name in after}
    value = jnp.zeros_like(t.own.z)
    for outcome, worth in (
        (Outcome.WIN, WIN_VALUE),
        (Outcome.LOSS, DEFEAT_VALUE),
        (Outcome.CRASH, DEFEAT_VALUE),
        (Outcome.MUTUAL, mutual),
    ):
        value = jnp.where(t.outcome == outcome.value, worth, value)
    return {**terms, "outcome": value}


def _falloff(t: Transition) -> Array:
    return jnp.exp(-0.5 * jnp.maximum(t.geometry.distance / t.rule.range - 1, 0) ** 2)


def _in_zone(geometry: Geometry, rule: Rule) -> Array:
    distance, ata, aspect = geometry
    return ((distance <= rule.range) & (ata < rule.cone) & (aspect < math.pi / 2)).astype(ata.dtype)


def situation(t: Transition) -> Terms:
    """The reward of Zhou et al. (Eq. 6 to 11). It pays more for not finishing."""
    distance, ata, aspect = t.geometry
    unsafe = (t.own.z <= 1000) | (t.own.z >= 12_000) | (distance <= 200)
    return {
        "angle": (1 - (ata + aspect) / (2 * math.pi)) * _falloff(t),
        # As printed, Eq. 8 fires in one's own tail chase. We read it as Eq. 7 with sides swapped.
        "zone": 5 * (_in_zone(t.geometry, t.rule) - _in_zone(t.geometry.swapped(), t.rule)),
        # As printed, Eq. 10 penalises the safe region.
        "safety": -10 * jnp.asarray(unsafe, t.dtype),
    }


def advantage(t: Transition) -> Terms:
    """The reward of the DQN-EKF paper (Eq. 6 to 8). The weights and scales are ours."""
    _, ata, aspect = t.geometry
    height = arctan((t.own.z - t.opponent.z) / 1000)
    speed = arctan((t.own.speed - t.opponent.speed) / 100)
    outside = (jnp.abs(t.own.x) > 6000) | (jnp.abs(t.own.y) > 6000) | (t.own.z > 12_000)
    return {
        "angle": 0.6 * (1 - (ata + aspect) / math.pi),  # Eq. 6 divides by 2; π gives [-1, 1]
        "distance": 0.2 * _falloff(t),
        "energy": 0.2 * (height + speed) / math.pi,
        "limits": -outside.astype(ata.dtype),
    }


REWARDS = {reward.__name__: reward for reward in (shaped, situation, advantage)}
