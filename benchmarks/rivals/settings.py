"""Every learner's settings, under this project's names. Each worker translates them."""

import json
from pathlib import Path

FILE = Path(__file__).with_name("settings.json")
LEARNERS = {
    "jaxcombat": ("td3", "dqn", "ppo", "td3-lstm"),
    "sb3": ("td3", "dqn", "ppo"),
    "sbx": ("td3", "dqn", "ppo"),
    "rejax": ("td3", "dqn", "ppo"),
    "rejax-patched": ("td3", "dqn"),
    "skrl": ("td3-lstm",),
}


def _section(*path):
    table = json.loads(FILE.read_text())
    for name in path:
        table = table.get(name, {})
    return table


def starting_point(peer, algorithm):
    """Where tuning began: the same for all, but for what only some libraries can do."""
    return _section("start", algorithm) | _section("own", peer, algorithm)


def tuned(peer, algorithm, scenario):
    return starting_point(peer, algorithm) | _section("tuned", scenario, peer, algorithm)


def equal(peer, algorithm):
    """The same sizes for all, and nothing that would make a peer's update dearer than ours."""
    shared, own = _section("equal", algorithm), _section("equal_own", peer, algorithm)
    return starting_point(peer, algorithm) | shared | own
