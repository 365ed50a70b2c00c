"""Batched one-on-one point-mass dogfights and reinforcement learners in JAX."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxcombat import agents, pilots, rewards
from jaxcombat.arena.evaluation import Report, evaluate
from jaxcombat.arena.tournament import Tournament, tournament
from jaxcombat.ekf import ekf
from jaxcombat.env.env import Env, make
from jaxcombat.env.flight_log import deviations_from_log
from jaxcombat.env.match import State, TimeStep
from jaxcombat.env.records import Episode, Fights
from jaxcombat.env.rollout import rollout
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.flight import Aircraft, Airframe, Controls, Loads, Physics, RandomAirframe
from jaxcombat.game.rules import Outcome, Rule
from jaxcombat.parts import observations, starts
from jaxcombat.parts.actions import Manoeuvre
from jaxcombat.pilots import Policy
from jaxcombat.training.api import load, pretrained, train
from jaxcombat.training.run import Run, Runs, TrainingDiverged
from jaxcombat.uncertainty.adversary import worst_case
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor
from jaxcombat.uncertainty.transport import wasserstein
from jaxcombat.version import VERSION

if TYPE_CHECKING:
    from jaxcombat import adapters, viz  # noqa: F401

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


def __getattr__(name: str) -> ModuleType:
    if name in ("adapters", "viz"):  # on first use, because their libraries are slow to import
        return importlib.import_module(f"jaxcombat.{name}")
    raise AttributeError(f"module 'jaxcombat' has no attribute {name!r}")
