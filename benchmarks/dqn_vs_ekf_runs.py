"""The training runs of `benchmarks.dqn_vs_ekf`. Each is flown once, and then read from disk."""

import hashlib
import json
import math
import os
import subprocess
import sys
import time
from typing import NamedTuple

import jaxcombat as jc
from benchmarks.common import RESULTS

CACHE = RESULTS / "dqn_vs_ekf"
FRESH_FIGHTS = 1024


class Trial(NamedTuple):
    learner: str
    scenario: str
    changes: dict  # to the scenario
    settings: dict  # of `jc.train`
    seed: int


class OutOfTime(Exception):
    pass


class Runs:
    def __init__(self, minutes=math.inf):
        self.deadline = time.monotonic() + 60 * minutes

    def curve(self, trial):
        """The present policy's results as training goes on. None if it diverged.

        Its seconds leave out compilation.
        """
        return self._cached("curve", trial, self._curve)

    def from_cold(self, trial):
        """The kept policy's results, and the seconds from a new process's start to the policy."""
        return self._cached("cold", trial, _in_new_process)

    def _cached(self, kind, trial, measure):
        name = hashlib.sha256(json.dumps(trial, sort_keys=True).encode()).hexdigest()[:16]
        path = CACHE / f"{kind}-{name}.json"
        if not path.exists():
            if time.monotonic() > self.deadline:
                raise OutOfTime
            record = json.dumps({"trial": trial._asdict(), "result": measure(trial)})
            CACHE.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(record)
            path.with_suffix(".part").replace(path)  # whole or absent, even after a kill
        return json.loads(path.read_text())["result"]

    def _curve(self, trial):
        _train(trial, steps=1)  # compiles, unless an earlier trial of these shapes did
        try:
            rows = _train(trial).metrics
        except jc.TrainingDiverged:
            return None
        return {
            "updates": [row["updates"] for row in rows],
            "seconds": [row["seconds"] for row in rows],
            "win_rate": [row["evaluation"]["win_rate"] for row in rows],
            "return": [row["evaluation"]["mean_return"] for row in rows],
            "last_rates": rows[-1]["evaluation"]["rates"],
        }


def _train(trial, **changes):
    env = jc.make(trial.scenario, **trial.changes)
    return jc.train(trial.learner, env, trial.seed, progress=False, **trial.settings | changes)


def _in_new_process(trial):
    command = [sys.executable, "-m", __name__, json.dumps(trial), str(time.time())]
    no_cache = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return json.loads(subprocess.check_output(command, env=no_cache))


def _from_cold(trial, started):
    run = _train(trial)
    seconds = time.time() - started
    shaken = run.env.replace(start=run.env.start.replace(jitter=2 * run.env.start.jitter))
    return {
        "seconds": seconds,
        "rates": jc.evaluate(run.policy, run.env, FRESH_FIGHTS).rates,
        "shaken_rates": jc.evaluate(run.policy, shaken, FRESH_FIGHTS).rates,
    }


if __name__ == "__main__":
    print(json.dumps(_from_cold(Trial(*json.loads(sys.argv[1])), float(sys.argv[2]))))
