"""The named scenarios. A change to one's behaviour takes a new version suffix."""

from typing import Any

from jaxcombat.checks import look_up
from jaxcombat.env.env import Env
from jaxcombat.game.flight import Airframe, Physics
from jaxcombat.game.rules import Rule
from jaxcombat.parts.observations import ARENA, POSITION_ONLY, RELATIVE, Observation
from jaxcombat.parts.rewards import advantage, shaped
from jaxcombat.parts.starts import RandomStart
from jaxcombat.pilots import Pilot
from jaxcombat.uncertainty.deviations import synthetic
from jaxcombat.uncertainty.sensor import Sensor

_LOCK = {"rule": "lock", "actions": "continuous", "start": "random"}
_TAIL = {"rule": "tail", "actions": "manoeuvres", "opponent": "greedy", "deviations": None}

SCENARIOS: dict[str, dict[str, Any]] = {
    "straight-v0": {**_LOCK, "opponent": "straight"},
    "circle-v0": {**_LOCK, "opponent": "circle"},
    "expert-v0": {**_LOCK, "opponent": "expert"},
    "genetic-v0": {**_LOCK, "opponent": "genetic"},
    "fog-v0": {
        **_LOCK,
        "opponent": "circle",
        "observation": POSITION_ONLY,
        "sensor": Sensor(position_noise=10.0, drop_rate=0.9),
    },
    "head-on-v0": {**_TAIL, "start": "head-on"},
    "parallel-v0": {**_TAIL, "start": "parallel"},
}


def make(name: str, **settings: Any) -> Env:
    """A scenario's environment, with any of its settings changed."""
    reward = settings.get("reward")
    has_walls = getattr(reward, "func", reward) in ("advantage", advantage)
    scenario = look_up("scenario", name, SCENARIOS)
    features = scenario.get("observation", RELATIVE) + (ARENA if has_walls else ())
    defaults = {
        "physics": Physics(),
        "own_airframe": Airframe(),
        "opponent_airframe": Airframe(),
        "reward": "shaped",
        "deviations": synthetic(),
    }
    groups = Rule(), Physics(), Airframe(), Airframe()
    parts: tuple[Any, ...] = RandomStart(), Pilot(), shaped, None, Observation(), None
    blank = Env(*groups, *parts, actions="continuous", name=name)  # type: ignore[misc]
    return blank.replace(**defaults | scenario | {"observation": features} | settings)
