"""The named scenarios. A change to one's behaviour takes a new version suffix."""

from typing import Any

from jaxcombat.checks import look_up
from jaxcombat.sim.deviations import synthetic
from jaxcombat.sim.env import Env
from jaxcombat.sim.flight import Airframe, Physics
from jaxcombat.sim.observations import ARENA, RELATIVE, Observation
from jaxcombat.sim.pilots import Pilot
from jaxcombat.sim.rewards import advantage, shaped
from jaxcombat.sim.rules import Rule
from jaxcombat.sim.starts import RandomStart

_LOCK = {"rule": "lock", "actions": "continuous", "start": "random"}
_TAIL = {"rule": "tail", "actions": "manoeuvres", "opponent": "greedy", "deviations": None}

SCENARIOS: dict[str, dict[str, Any]] = {
    "straight-v0": {**_LOCK, "opponent": "straight"},
    "circle-v0": {**_LOCK, "opponent": "circle"},
    "expert-v0": {**_LOCK, "opponent": "expert"},
    "genetic-v0": {**_LOCK, "opponent": "genetic"},
    "head-on-v0": {**_TAIL, "start": "head-on"},
    "parallel-v0": {**_TAIL, "start": "parallel"},
}


def make(name: str, **settings: Any) -> Env:
    """A scenario's environment, with any of its settings changed."""
    reward = settings.get("reward")
    has_walls = getattr(reward, "func", reward) in ("advantage", advantage)
    defaults = {
        "physics": Physics(),
        "own_airframe": Airframe(),
        "opponent_airframe": Airframe(),
        "reward": "shaped",
        "deviations": synthetic(),
        "observation": RELATIVE + ARENA if has_walls else RELATIVE,
    }
    groups = Rule(), Physics(), Airframe(), Airframe()
    blank = Env(*groups, RandomStart(), Pilot(), shaped, None, Observation(), "continuous", name)
    return blank.replace(**defaults | look_up("scenario", name, SCENARIOS) | settings)
