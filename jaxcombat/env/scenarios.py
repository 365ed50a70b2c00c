"""The named scenarios. A change to one's behaviour takes a new version suffix."""

from jaxcombat.parts.observations import POSITION_ONLY, RELATIVE
from jaxcombat.uncertainty.sensor import Sensor

_LOCK: dict = {"rule": "lock", "actions": "continuous", "start": "random", "observation": RELATIVE}
_TAIL = _LOCK | {"rule": "tail", "actions": "manoeuvres", "opponent": "greedy", "deviations": None}

SCENARIOS: dict[str, dict] = {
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
