"""Pilots: anything that turns a fight, seen from its own seat, into a command."""

from jaxcombat.pilots.mix import Mix, Versions
from jaxcombat.pilots.policy import Controller, Policy
from jaxcombat.pilots.protocol import Pilot, Switch, UserPilot
from jaxcombat.pilots.scripted import Circle, Expert, Random, Straight
from jaxcombat.pilots.search import Genetic, Greedy

PILOTS: dict[str, Pilot] = {
    "straight": Straight(),
    "circle": Circle(),
    "random": Random(),
    "expert": Expert(),
    "greedy": Greedy(),
    "genetic": Genetic(),
}

__all__ = [
    "PILOTS",
    "Circle",
    "Controller",
    "Expert",
    "Genetic",
    "Greedy",
    "Mix",
    "Pilot",
    "Policy",
    "Random",
    "Straight",
    "Switch",
    "UserPilot",
    "Versions",
]
