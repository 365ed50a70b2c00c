"""Every learner's settings, under this project's names. Each worker translates them."""

import json
import math
import statistics
from pathlib import Path

FILE, FINALS = (Path(__file__).with_name(name) for name in ("settings.json", "finals.json"))
LEARNERS = {
    "jaxcombat": ("td3", "dqn", "ppo", "td3-lstm"),
    "sb3": ("td3", "dqn", "ppo"),
    "sbx": ("td3", "dqn", "ppo"),
    "rejax": ("td3", "dqn", "ppo"),
    "rejax-patched": ("td3", "dqn"),
    "skrl": ("td3-lstm",),
}


def section(*path):
    table = json.loads(FILE.read_text())
    for name in path:
        table = table.get(name, {})
    return table


def starting_point(peer, algorithm):
    """Where tuning began: the same for all, but for what only some libraries can do."""
    return section("start", algorithm) | section("own", peer, algorithm)


def trials(peer, algorithm, scenario, changes):
    wanted = {"peer": peer, "algorithm": algorithm, "scenario": scenario, "changes": changes}
    return [row for row in json.loads(FINALS.read_text()) if row | wanted == row]


def tuned(peer, algorithm, scenario):
    """The finalist with the best median. A scenario with no finalists takes the harder one's."""
    if peer == "jaxcombat":  # its defaults, but for rows so frequent that the judge gets a look
        return section("own", peer, algorithm)
    if not section("finalists", scenario, algorithm):
        scenario = "expert-v0"

    def score(changes):
        rows = trials(peer, algorithm, scenario, changes)
        seconds = [row["cpu_seconds"] if row["reached"] else math.inf for row in rows]
        return statistics.median(seconds or [math.inf]), -sum(r["best_win_rate"] for r in rows)

    finalists = section("finalists", scenario, algorithm, peer)
    return starting_point(peer, algorithm) | min(finalists, key=score)


def equal(peer, algorithm):
    """The same sizes for all, and nothing that would make a peer's update dearer than ours."""
    shared, own = section("equal", algorithm), section("equal_own", peer, algorithm)
    return starting_point(peer, algorithm) | shared | own
