"""`jc.rewards`: the built-in rewards, ways to combine rewards, and a check for your own."""

from jaxcombat.arena.reward_check import Finding, RewardCheck, check
from jaxcombat.parts.protocols import Terms
from jaxcombat.parts.reward_terms import add, shaping, weighted
from jaxcombat.parts.rewards import (
    DEFEAT_VALUE,
    REWARDS,
    WIN_VALUE,
    advantage,
    potential,
    shaped,
    situation,
)

__all__ = [
    "DEFEAT_VALUE",
    "REWARDS",
    "WIN_VALUE",
    "Finding",
    "RewardCheck",
    "Terms",
    "add",
    "advantage",
    "check",
    "potential",
    "shaped",
    "shaping",
    "situation",
    "weighted",
]
