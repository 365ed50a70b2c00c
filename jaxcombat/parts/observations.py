"""What a learner sees: named numbers of about unit size, in the aircraft's own frame."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number
from jaxcombat._xla.streams import Key
from jaxcombat.game.fight import Fight
from jaxcombat.game.memory import OBSERVATION


def features(fight: Fight) -> dict[str, Number]:
    """Every built-in feature, from `fight`'s own seat."""
    own, opponent = fight.own, fight.opponent
    distance, ata, aspect = fight.geometry
    per_metre = 1 / jnp.maximum(distance, 1.0)
    sight = fight.sight
    course = fight.own_attitude.into_frame(*fight.opponent_attitude.direction)
    return {
        "sight_forward": sight[0] * per_metre,
        "sight_sideways": sight[1] * per_metre,
        "sight_upward": sight[2] * per_metre,
        # Bounded, and finest near the lock's range.
        "distance": 2 * (distance - 1500) / (distance + 1500),
        "ata": ata * (2 / math.pi) - 1,
        "aspect": aspect * (2 / math.pi) - 1,
        "opponent_forward": course[0],
        "opponent_sideways": course[1],
        "opponent_upward": course[2],
        "opponent_speed": (opponent.speed - 290) / 110,
        "opponent_cos_pitch": fight.opponent_attitude.cos_pitch,
        "speed": (own.speed - 290) / 110,
        "height": (own.z - 6000) / 4000,
        "sin_pitch": fight.own_attitude.sin_pitch,
        "cos_pitch": fight.own_attitude.cos_pitch,  # negative when inverted
        "own_lock": 1 - fight.opponent_health,  # the share of a win, under any rule
        "opponent_lock": 1 - fight.own_health,
        "seen": (distance > 0).astype(ata.dtype),  # 0 when a sensor drops its measurement
        "x": own.x / 6000,
        "y": own.y / 6000,
        "sin_heading": fight.own_attitude.sin_heading,
        "cos_heading": fight.own_attitude.cos_heading,
    }


# The default. Turning or shifting the world changes none of these.
RELATIVE = (
    *("sight_forward", "sight_sideways", "sight_upward", "distance", "ata", "aspect"),
    *("opponent_forward", "opponent_sideways", "opponent_upward"),
    *("opponent_speed", "opponent_cos_pitch"),
    *("speed", "height", "sin_pitch", "cos_pitch", "own_lock", "opponent_lock"),
)
# Needed only by a reward that has walls, as `advantage` has.
ARENA = ("x", "y", "sin_heading", "cos_heading")
# What is left when the opponent's velocity is hidden.
POSITION_ONLY = (
    *("sight_forward", "sight_sideways", "sight_upward", "distance", "ata", "seen"),
    *("speed", "height", "sin_pitch", "cos_pitch", "own_lock", "opponent_lock"),
)
NAMES = (*RELATIVE, "seen", *ARENA)


class Observation(struct.PyTreeNode):
    """Which features a learner gets, and in what order."""

    names: tuple[str, ...] = struct.field(pytree_node=False, default=RELATIVE)
    function: object = None  # a user's part; None for `features`

    @property
    def hidden(self) -> tuple[str, ...]:
        """The built-in features that are withheld. Everyone may know where it is itself."""
        return tuple(name for name in RELATIVE if name not in self.names)

    def init(self, key: Key) -> object:
        return OBSERVATION.init(self.function, key)

    def observe(self, memory: object, fight: Fight) -> tuple[object, list[Array]]:
        """The features stay apart, since putting them side by side costs a transposition."""
        memory, values = OBSERVATION.call(self.function or features, memory, fight)
        return memory, [jnp.asarray(values[name], fight.dtype) for name in self.names]

    def __call__(self, fight: Fight) -> Array:
        """The vector for a fight that is seen afresh."""
        return as_vector(self.observe(self.init(jax.random.key(0)), fight)[1])


def as_vector(columns: list[Array]) -> Array:
    return jnp.stack(once(columns))
