"""Pilots: anything that turns a fight, seen from its own seat, into a command."""

from jaxcombat.pilots.mix import Mix
from jaxcombat.pilots.policy import Policy
from jaxcombat.pilots.scripted import Circle, Expert, Random, Straight
from jaxcombat.pilots.search import Genetic, Greedy

PILOTS = {
    pilot.name: pilot for pilot in (Straight(), Circle(), Random(), Expert(), Greedy(), Genetic())
}

__all__ = ["PILOTS", "Circle", "Expert", "Genetic", "Greedy", "Mix", "Policy", "Random", "Straight"]
