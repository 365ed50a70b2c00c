"""Win rates of default training, each from a cold process, with start-up and compilation."""

import json
import time

import tyro

from benchmarks.common import in_new_process, print_table, publish

_PROGRAM = """
import json, sys, time, jaxcombat as jc
learner, env, seed, rows = sys.argv[1], jc.make(sys.argv[2]), int(sys.argv[3]), []
note = lambda row: rows.append(row | {"clock": time.time()})
run = jc.train(learner, env, seed, progress=False, callback=note)
print(json.dumps([rows, jc.evaluate(run.policy, env, episodes=1024, seed=1000 + seed).rates]))
"""


def measure(learner, scenario, seed):
    start = time.time()
    rows, rates = json.loads(in_new_process(_PROGRAM, learner, scenario, seed))
    row = {"learner": learner, "scenario": scenario, "seed": seed, "seconds": time.time() - start}
    good = [r["clock"] - start for r in rows if r.get("evaluation", {}).get("win_rate", 0) >= 0.9]
    # The second row is the first with an evaluation, and so the last that may hold compilation.
    updates, spent = (rows[-1][name] - rows[1][name] for name in ("updates", "clock"))
    row |= {"first row, s": rows[0]["clock"] - start, "90%, s": min(good, default=None)}
    row |= {"updates/s": updates / spent, **rates}
    print_table([row])
    return row


def main(
    learners: tuple[str, ...] = ("td3-lstm", "ppo"),
    scenarios: tuple[str, ...] = ("straight-v0", "circle-v0", "expert-v0", "genetic-v0"),
    seeds: tuple[int, ...] = (0, 1, 2),
):
    """The defaults were tuned on seeds from 100."""
    rows = [
        measure(name, place, seed) for name in learners for place in scenarios for seed in seeds
    ]
    publish("learning", rows)


if __name__ == "__main__":
    tyro.cli(main)
