"""Default training from a cold process's start: its seconds, and its wins on fresh fights."""

import json
import time
from pathlib import Path

import tyro

from benchmarks.common import in_new_process, print_table, publish

_PROGRAM = """
import json, os, sys, time
checkout, cores, learner, scenario, seeds, settings = json.loads(sys.argv[1])
sys.path.insert(0, checkout)
if cores:
    os.sched_setaffinity(0, range(cores))
import jaxcombat as jc, resource
env, rows = jc.make(scenario, **{"actions": "manoeuvres"} if "dqn" in learner else {}), []
note = lambda row: rows.append(row | {"clock": time.time()})
runs = jc.train(learner, env, seeds, progress=False, callback=note, **settings)
end, peak = time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
runs = runs if isinstance(seeds, list) else [runs]
rates = [jc.evaluate(run.policy, env, 4096, 1000 + run.plan.seed).rates for run in runs]
print(json.dumps([rows, end, peak, runs[0].plan.schedule.num_envs, rates]))
"""


def measure(learner, scenario, seeds, checkout=".", cores=None, **settings):
    """One seed, or a list of them that train together. Several show the worst one's outcomes."""
    order = json.dumps([str(checkout), cores, learner, scenario, seeds, settings])
    start = time.time()
    rows, end, peak, num_envs, rates = json.loads(in_new_process(_PROGRAM, order))
    row = {"checkout": str(checkout), "learner": learner, "scenario": scenario, "seed": seeds}
    row |= settings | {"seconds": end - start, "iterations": rows[-1]["steps"] // num_envs}
    good = [r for r in rows if r.get("evaluation", {}).get("win_rate", 0) >= 0.95]
    if good:
        row |= {"95%, s": good[0]["clock"] - start, "95%, iterations": good[0]["steps"] // num_envs}
    # By the first evaluation all has been compiled.
    first = next(r for r in rows if "evaluation" in r)
    if first is not rows[-1]:
        row["steps/s"] = (rows[-1]["steps"] - first["steps"]) / (rows[-1]["clock"] - first["clock"])
    worst = min(rates, key=lambda each: each["WIN"])
    row |= {"peak GB": peak / 1e6} | {name: 100 * rate for name, rate in worst.items()}
    print_table([row])
    return row


def main(
    learners: tuple[str, ...] = ("td3-lstm", "ppo"),
    scenarios: tuple[str, ...] = ("straight-v0", "circle-v0", "expert-v0", "genetic-v0"),
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4),
    num_envs: tuple[int, ...] = (),
    cores: int | None = None,
    together: bool = False,
    beside: Path | None = None,
):
    """The defaults were tuned on seeds from 100.

    Args:
        num_envs: sizes to try in place of the default.
        cores: how many the runs may use (Linux).
        together: train the seeds as one batch.
        beside: another checkout, which trains the first seed of each case too.
    """
    rows = []
    for settings in [{"num_envs": count} for count in num_envs] or [{}]:
        for case in ((learner, scenario) for learner in learners for scenario in scenarios):
            groups = [list(seeds)] if together else seeds
            rows += [measure(*case, group, cores=cores, **settings) for group in groups]
            if beside:
                rows.append(measure(*case, groups[0], beside, cores, **settings))
    publish("learning", rows)


if __name__ == "__main__":
    tyro.cli(main)
