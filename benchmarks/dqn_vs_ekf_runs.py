"""The training runs of `benchmarks.dqn_vs_ekf`. Each is flown once, and then read from disk."""

import contextlib
import functools
import hashlib
import json
import math
import time
from typing import NamedTuple

import jaxcombat as jc
from benchmarks.common import RESULTS

CACHE = RESULTS / "dqn_vs_ekf"


class Trial(NamedTuple):
    learner: str
    scenario: str
    changes: dict  # to the scenario
    settings: dict  # of `jc.train`
    seed: int


class _Reached(Exception):
    pass


def _kept(measure):
    @functools.wraps(measure)
    def cached(*arguments):
        name = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()[:16]
        path = CACHE / f"{measure.__name__}-{name}.json"
        if not path.exists():
            record = json.dumps({"arguments": arguments, "result": measure(*arguments)})
            CACHE.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(record)
            path.with_suffix(".part").replace(path)  # whole or absent, even after a kill
        return json.loads(path.read_text())["result"]

    return cached


@_kept
def curve(trial, goal=math.inf):
    """The present policy's results as training goes on, until it wins `goal` or diverges."""
    points = []

    def note(row):
        results = {name: row["evaluation"][name] for name in ("win_rate", "mean_return", "rates")}
        points.append({"steps": row["steps"], "updates": row["updates"]} | results)
        if results["win_rate"] >= goal:
            raise _Reached

    with contextlib.suppress(_Reached, jc.TrainingDiverged):
        _train(trial, callback=note)
    return points


@_kept
def seconds(trial, steps):
    """This process's CPU seconds for the trial's first steps, without compiling or evaluating."""

    def clocked(steps):
        start = time.process_time()
        _train(trial, steps=steps, log_every=2**30, evaluate_every=2**30)
        return time.process_time() - start

    clocked(1)
    return clocked(steps) - clocked(1)


def _train(trial, **changes):
    settings = trial.settings | changes
    env = jc.make(trial.scenario, **trial.changes)
    return jc.train(trial.learner, env, trial.seed, progress=False, **settings)
