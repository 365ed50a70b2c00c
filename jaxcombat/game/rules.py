"""Adjudication: what a lock is, and how a fight ends."""

import enum
import math

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.game.flight import Number
from jaxcombat.game.geometry import Geometry


class Outcome(enum.IntEnum):
    RUNNING = 0
    WIN = 1  # by lock
    LOSS = 2  # by lock
    OPPONENT_CRASH = 3
    CRASH = 4
    MUTUAL = 5  # both out in one step
    TIMEOUT = 6  # the one ending that truncates; the others terminate


ENDINGS = tuple(outcome for outcome in Outcome if outcome != Outcome.RUNNING)


class Rule(struct.PyTreeNode):
    """A side wins by holding a lock for `lock_steps` decisions in a row."""

    range: Number = 1000.0  # m
    cone: Number = math.radians(30)  # rad, the limit on ata
    aspect_limit: Number = math.pi  # rad; π is no limit
    lock_steps: Number = 8
    episode_steps: Number = 400

    def locks(self, geometry: Geometry) -> Array:
        return (
            (geometry.distance <= self.range)
            & (geometry.ata <= self.cone)
            & (geometry.aspect <= self.aspect_limit)
        )

    def count(self, counter: Array, geometry: Geometry) -> Array:
        """A side's lock counter after a step that ended in this geometry."""
        return jnp.where(self.locks(geometry), counter + 1, 0)

    def judge(
        self,
        own_lock: Array,
        opponent_lock: Array,
        own_down: Array,
        opponent_down: Array,
        step: Array,
    ) -> Array:
        won, lost = own_lock >= self.lock_steps, opponent_lock >= self.lock_steps
        by_rising_rank = [
            (step >= self.episode_steps, Outcome.TIMEOUT),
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


RULES = {
    "lock": Rule(),
    "tail": Rule(3000.0, math.radians(60), math.radians(30), lock_steps=9, episode_steps=250),
}


def terminates(outcome: Array) -> Array:
    return (outcome != Outcome.RUNNING.value) & (outcome != Outcome.TIMEOUT.value)


def mirror(outcome: Array) -> Array:
    """The same outcome from the other seat."""
    one_sided = (outcome >= Outcome.WIN.value) & (outcome <= Outcome.CRASH.value)
    return jnp.where(one_sided, ((outcome - 1) ^ 1) + 1, outcome)  # 1 ↔ 2 and 3 ↔ 4
