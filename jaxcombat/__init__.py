"""Batched one-on-one point-mass dogfights and reinforcement learners in JAX."""

from jaxcombat.sim import pilots, rewards, starts
from jaxcombat.sim.actions import Manoeuvre
from jaxcombat.sim.deviations import Deviations
from jaxcombat.sim.env import Env, State, TimeStep
from jaxcombat.sim.fight import Fight, Transition
from jaxcombat.sim.flight import Aircraft, Airframe, Controls, Loads, Physics
from jaxcombat.sim.pilots import Policy
from jaxcombat.sim.records import Episode, Fights
from jaxcombat.sim.rollout import rollout
from jaxcombat.sim.rules import Outcome, Rule
from jaxcombat.sim.scenarios import make
from jaxcombat.arena.evaluation import evaluate
