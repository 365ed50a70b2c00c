"""Win rates of default training, each from a cold process, with start-up and compilation."""

import json
import os
import subprocess
import sys
import time

import tyro

from benchmarks.common import print_table, publish

# The win rate to reach, and the seconds allowed on two CPU cores.
TARGETS = {
    "straight-v0": (0.97, 60),
    "circle-v0": (0.97, 60),
    "expert-v0": (0.95, 120),
    "genetic-v0": (0.75, 600),
}

_PROGRAM = """
import json, sys, jaxcombat as jc
env = jc.make(sys.argv[2])
run = jc.train(sys.argv[1], env, seed=int(sys.argv[3]), progress=False)
rates = jc.evaluate(run.policy, env, episodes=1024, seed=1000 + int(sys.argv[3])).rates
print(json.dumps({"updates": run.metrics[-1]["updates"], **rates}))
"""


def measure(learner, scenario, seed):
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    command = [sys.executable, "-c", _PROGRAM, learner, scenario, str(seed)]
    result = json.loads(subprocess.check_output(command, env=cold))
    seconds = time.perf_counter() - start
    win_rate, limit = TARGETS[scenario]
    met = result["WIN"] >= win_rate and seconds <= limit
    row = {"scenario": scenario, "seed": seed, "seconds": seconds, **result, "target met": met}
    print_table([row])
    return row


def main(
    learner: str = "td3-lstm",
    scenarios: tuple[str, ...] = tuple(TARGETS),
    seeds: tuple[int, ...] = (0, 1, 2),
):
    """The defaults were tuned on seeds from 100."""
    rows = [measure(learner, scenario, seed) for scenario in scenarios for seed in seeds]
    publish("learning", rows, learner=learner)


if __name__ == "__main__":
    tyro.cli(main)
