"""Adjudication: what a lock is, and how a fight ends."""

import enum
import math
from collections.abc import Sequence

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.numerics import Number
from jaxcombat.game.geometry import Geometry


class Outcome(enum.IntEnum):
    RUNNING = 0
    WIN = 1  # by the rule
    LOSS = 2  # by the rule
    OPPONENT_CRASH = 3
    CRASH = 4  # into the ground, or out of bounds
    MUTUAL = 5  # both out in one step
    TIMEOUT = 6  # the one ending that truncates; the others terminate


ENDINGS = tuple(outcome for outcome in Outcome if outcome != Outcome.RUNNING)


class QuarterSeconds(int):
    """A count of steps that no user chose. Under another time step it keeps its duration."""


class Rule(struct.PyTreeNode):
    """A side wins by holding a lock for `lock_steps` decisions in a row."""

    range: Number = 1000.0  # m
    cone: Number = math.radians(30)  # rad, the limit on ata
    aspect_limit: Number = math.pi  # rad; π is no limit
    lock_steps: Array | int = QuarterSeconds(8)
    episode_steps: Array | int = QuarterSeconds(400)
    referee: object = None  # a user's own rule, which then decides who is out in the locks' stead

    def locks(self, geometry: Geometry) -> Array:
        return (
            (geometry.distance <= self.range)
            & (geometry.ata <= self.cone)
            & (geometry.aspect <= self.aspect_limit)
        )


RULES = {
    "lock": Rule(),
    "tail": Rule(
        3000.0, math.radians(60), math.radians(30), QuarterSeconds(9), QuarterSeconds(250)
    ),
}


def decide(beaten: Sequence[Array], crashed: Sequence[Array], is_late: Array) -> Array:
    """The first seat's outcome, from what befell each seat."""
    (lost, won), (own_down, opponent_down) = beaten, crashed
    by_rising_rank = [
        (is_late, Outcome.TIMEOUT),
        (own_down, Outcome.CRASH),
        (opponent_down, Outcome.OPPONENT_CRASH),
        (lost, Outcome.LOSS),
        (won, Outcome.WIN),
        ((lost | own_down) & (won | opponent_down), Outcome.MUTUAL),
    ]
    outcome = jnp.int32(Outcome.RUNNING)
    for applies, candidate in by_rising_rank:
        outcome = jnp.where(applies, int(candidate), outcome)
    return outcome


def terminates(outcome: Array) -> Array:
    return (outcome != Outcome.RUNNING.value) & (outcome != Outcome.TIMEOUT.value)


def mirror(outcome: Array) -> Array:
    """The same outcome from the other seat."""
    one_sided = (outcome >= Outcome.WIN.value) & (outcome <= Outcome.CRASH.value)
    return jnp.where(one_sided, ((outcome - 1) ^ 1) + 1, outcome)  # 1 ↔ 2 and 3 ↔ 4
