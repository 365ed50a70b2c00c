"""Runs one worker in its own environment, against the clock."""

import contextlib
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import RESULTS
from benchmarks.rivals import judge

HERE, FOLDER = Path(__file__).parent, RESULTS / "peers"
ROOT = HERE.parent.parent
GOAL = 0.9


@dataclasses.dataclass(frozen=True)
class Job:
    peer: str
    algorithm: str
    scenario: str
    seed: int
    settings: dict
    cached: bool = False  # with JAX's persistent compilation cache

    @property
    def library(self):
        return self.peer.removesuffix("-patched")

    @property
    def actions(self):
        return "manoeuvres" if self.algorithm == "dqn" else "continuous"


def python_of(library):
    return FOLDER / "environments" / library / "bin" / "python"


def prepare(library):
    """Build the library's environment unless it is there, and give its pinned versions."""
    python, wanted = python_of(library), HERE / "requirements" / f"{library}.txt"
    folder = python.parent.parent
    stamp = folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted.read_text():
        print(f"Installing {library} in {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = "-m", "pip", "install", "--quiet", "--no-compile"
        subprocess.run([python, *install, "-r", wanted, "-e", ROOT], check=True)
        stamp.write_text(wanted.read_text())
    return [line for line in wanted.read_text().splitlines() if not line.startswith("#")]


def _variables(job):
    """The caller's own JAX settings must not reach a worker, and imports must keep bytecode."""
    dropped = "JAX_", "XLA_", "PYTHONDONTWRITEBYTECODE"
    variables = {name: v for name, v in os.environ.items() if not name.startswith(dropped)}
    variables |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if job.cached:
        variables["JAX_COMPILATION_CACHE_DIR"] = str(FOLDER / "cache" / job.library)
        variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return variables


@contextlib.contextmanager
def _worker(job):
    order = json.dumps(dataclasses.asdict(job) | {"actions": job.actions})
    command = [python_of(job.library), "-m", f"benchmarks.rivals.with_{job.library}", order]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(command, cwd=ROOT, env=_variables(job), stderr=log, **pipes) as worker,
    ):
        try:
            yield worker
        except EOFError:
            log.seek(0)
            raise RuntimeError(f"{job} ended early:\n{log.read()[-3000:]}") from None
        finally:
            worker.kill()


def _tell(worker, message):
    pickle.dump(message, worker.stdin)
    worker.stdin.flush()


def race(job, is_over, judged=True):
    """Each look at the policy, until one reaches the goal or `is_over(looks)`.

    A look's `seconds` run from before the process starts. The worker, with all its threads, is
    frozen while it is judged, and that time is not counted.
    """
    looks, origin = [], time.perf_counter()
    with _worker(job) as worker:
        while True:
            look = pickle.load(worker.stdout)
            worker.suspend()
            frozen, policy = time.perf_counter(), look.pop("policy")
            look["seconds"] = frozen - origin
            if judged:
                look["win_rate"] = judge.win_rate(policy, job.scenario, job.actions)
            looks.append(look)
            origin += time.perf_counter() - frozen
            worker.resume()
            if look.get("win_rate", 0) >= GOAL or is_over(looks):
                break
            _tell(worker, None)
        probe = judge.probe(job.scenario, job.actions)
        _tell(worker, probe)
        judge.require_faithful(policy, probe, pickle.load(worker.stdout))
    return looks
