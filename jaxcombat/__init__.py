"""Batched one-on-one point-mass dogfights and reinforcement learners in JAX."""

import importlib
from typing import Any

from jaxcombat import agents, rewards
from jaxcombat.arena.evaluation import evaluate
from jaxcombat.arena.report import Report
from jaxcombat.arena.tournament import Tournament, tournament
from jaxcombat.ekf import ekf
from jaxcombat.sim import observations, pilots, starts
from jaxcombat.sim.actions import Manoeuvre
from jaxcombat.sim.adversary import worst_case
from jaxcombat.sim.deviations import Deviations
from jaxcombat.sim.env import Env, State, TimeStep
from jaxcombat.sim.fight import Fight, Transition
from jaxcombat.sim.flight import Aircraft, Airframe, Controls, Loads, Physics, RandomAirframe
from jaxcombat.sim.flight_log import deviations_from_log
from jaxcombat.sim.pilots import Policy
from jaxcombat.sim.records import Episode, Fights
from jaxcombat.sim.rollout import rollout
from jaxcombat.sim.rules import Outcome, Rule
from jaxcombat.sim.scenarios import SCENARIOS, make
from jaxcombat.sim.sensor import Sensor
from jaxcombat.sim.transport import wasserstein
from jaxcombat.training.api import load, train
from jaxcombat.training.driver import TrainingDiverged
from jaxcombat.training.run import Run
from jaxcombat.training.runs import Runs
from jaxcombat.training.shipped import pretrained
from jaxcombat.version import VERSION

__version__ = VERSION
__all__ = [
    "SCENARIOS",
    "Aircraft",
    "Airframe",
    "Controls",
    "Deviations",
    "Env",
    "Episode",
    "Fight",
    "Fights",
    "Loads",
    "Manoeuvre",
    "Outcome",
    "Physics",
    "Policy",
    "RandomAirframe",
    "Report",
    "Rule",
    "Run",
    "Runs",
    "Sensor",
    "State",
    "TimeStep",
    "Tournament",
    "TrainingDiverged",
    "Transition",
    "agents",
    "deviations_from_log",
    "ekf",
    "evaluate",
    "load",
    "make",
    "observations",
    "pilots",
    "pretrained",
    "rewards",
    "rollout",
    "starts",
    "tournament",
    "train",
    "wasserstein",
    "worst_case",
]


def __getattr__(name: str) -> Any:
    if name in ("adapters", "viz"):  # on first use, because their libraries are slow to import
        return importlib.import_module(f"jaxcombat.{name}")
    raise AttributeError(f"module 'jaxcombat' has no attribute {name!r}")
