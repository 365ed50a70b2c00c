"""Try every finalist of `settings.json` on three seeds, and add the results to `finals.json`.

The score is the process's CPU seconds from its first update to 90% wins, which other work on
the machine hardly changes. Trials use JAX's cache, and start-up is not scored.
"""

import itertools
import json

from benchmarks.rivals.race import GOAL, Job, prepare, race
from benchmarks.rivals.settings import FINALS, section, starting_point, trials

SEEDS = (100, 101, 102)  # the race itself uses others
CAP = 20.0  # CPU seconds


def trial(peer, algorithm, scenario, changes, seed):
    def spent(looks):
        return looks[-1]["cpu_seconds"] - looks[0]["cpu_seconds"]

    job = Job(peer, algorithm, scenario, seed, starting_point(peer, algorithm) | changes, True)
    prepare(job.library)
    looks = race(job, lambda looks: spent(looks) > CAP)
    best = max(look["win_rate"] for look in looks)
    row = {"peer": peer, "algorithm": algorithm, "scenario": scenario, "seed": seed}
    row |= {"changes": changes, "reached": best >= GOAL, "cpu_seconds": round(spent(looks), 1)}
    return row | {"best_win_rate": round(best, 2), "updates": looks[-1]["updates"]}


def contests():
    for scenario, algorithms in section("finalists").items():
        for algorithm, peers in algorithms.items():
            for peer, finalists in peers.items():
                if len(finalists) > 1:
                    yield from ((peer, algorithm, scenario, changes) for changes in finalists)


def main():
    for contest, seed in itertools.product(contests(), SEEDS):
        if seed not in [row["seed"] for row in trials(*contest)]:
            rows = [*json.loads(FINALS.read_text()), trial(*contest, seed)]
            FINALS.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
            print(*rows[-1].values(), flush=True)


if __name__ == "__main__":
    main()
