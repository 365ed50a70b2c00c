"""Try one change to a learner's starting point, and add the result to `tuning.json`.

python -m benchmarks.rivals.tune sbx td3 expert-v0 100 '{"learning_rate": 0.001}' 20

The score is the process's CPU seconds from its first update to 90% wins, which other work on
the machine hardly changes. Trials use JAX's cache, and start-up is not scored.
"""

import json

import filelock
import tyro

from benchmarks.rivals.race import FOLDER, GOAL, HERE, Job, prepare, race
from benchmarks.rivals.settings import starting_point

FILE = HERE / "tuning.json"


def trial(peer, algorithm, scenario, seed, changes, cap):
    def spent(looks):
        return looks[-1]["cpu_seconds"] - looks[0]["cpu_seconds"]

    job = Job(peer, algorithm, scenario, seed, starting_point(peer, algorithm) | changes, True)
    prepare(job.library)
    looks = race(job, lambda looks: spent(looks) > cap)
    best = max(look["win_rate"] for look in looks)
    row = {"peer": peer, "algorithm": algorithm, "scenario": scenario, "seed": seed}
    row |= {"changes": changes, "reached": best >= GOAL, "cpu_seconds": round(spent(looks), 1)}
    row |= {"best_win_rate": round(best, 2), "updates": looks[-1]["updates"]}
    print(
        *row.values(),
        round(looks[0]["cpu_seconds"], 1),
        [round(100 * l["win_rate"]) for l in looks[:: -max(1, len(looks) // 8)][::-1]],
        flush=True,
    )  # DEBUG
    with filelock.FileLock(FOLDER / "tuning.lock"):
        rows = [*json.loads(FILE.read_text()), row]
        FILE.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    return row


def main(peer: str, algorithm: str, scenario: str, seed: int, changes: str, cap: float, /):
    if seed < 100:
        raise SystemExit("Seeds below 100 are kept for the benchmark itself.")
    print(trial(peer, algorithm, scenario, seed, json.loads(changes), cap))


if __name__ == "__main__":
    tyro.cli(main)
