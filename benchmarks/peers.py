"""Our learners against the tools that a user would otherwise pick, side by side on a CPU (Linux).

    python -m benchmarks.peers
    python -m benchmarks.peers --peers jaxcombat sbx --algorithms td3 --parts cold --seeds 0

`cold` is the seconds from a process's start until its policy wins 90% of the judge's fights, and
`warm` the same with JAX's persistent cache filled by another seed. `updates` is the rate of the
whole loop, flying included, at equal sizes and with no compilation. `rivals/README.md` gives the
method. Finished runs are kept in results/peers/runs.jsonl: delete it to measure afresh.
"""

import concurrent.futures
import dataclasses
import json
import math
import multiprocessing
import os
import statistics
from typing import Literal, NamedTuple, get_args

import tyro

from benchmarks.common import publish
from benchmarks.rivals import settings
from benchmarks.rivals.race import FOLDER, GOAL, Job, prepare, race

Peer = Literal["jaxcombat", "sb3", "sbx", "rejax", "rejax-patched", "skrl"]
Algorithm = Literal["td3", "dqn", "ppo", "td3-lstm"]
Scenario = Literal["circle-v0", "expert-v0"]
Part = Literal["updates", "cold", "warm"]

RUNS = FOLDER / "runs.jsonl"
REHEARSAL_SEED = 99
SETTLING_SECONDS, STEADY_SECONDS = 2.5, 2.5  # the first updates still meet some compilation


class Task(NamedTuple):
    part: str
    job: Job
    cap: float  # seconds; 0 for `updates`

    def key(self, width):
        """All that decides a result. `width` is the number of cores to a worker."""
        return json.dumps([self.part, dataclasses.asdict(self.job), self.cap, width])


def updates_per_second(job):
    def steady(looks):
        return [look for look in looks if look["seconds"] > looks[0]["seconds"] + SETTLING_SECONDS]

    def is_over(looks):
        return looks[-1]["seconds"] > looks[0]["seconds"] + SETTLING_SECONDS + STEADY_SECONDS

    first, *_, last = steady(race(job, is_over, judged=False))
    return (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])


def measure(task):
    if task.part == "updates":
        return {"rate": updates_per_second(task.job)}
    looks = race(task.job, lambda looks: looks[-1]["seconds"] > task.cap)
    last = looks[-1]
    reached = last["win_rate"] >= GOAL and last["seconds"] <= task.cap
    best = max(look["win_rate"] for look in looks)
    return last | {"reached": reached, "best_win_rate": best, "first_look": looks[0]["seconds"]}


def rehearse(job):
    """An untimed start, which writes Python's bytecode and fills JAX's cache."""
    # By 400 steps of every fight some have timed out, which is the last new thing to compile.
    race(
        job,
        lambda looks: looks[-1]["steps"] > 450 * job.settings.get("num_envs", 256),
        judged=False,
    )


def rehearsals(tasks):
    """One for each learner: of its warm runs, if it has any."""
    jobs = sorted((task.job for task in tasks), key=lambda job: job.cached)
    chosen = {(job.peer, job.algorithm): job for job in jobs}
    return [dataclasses.replace(job, seed=REHEARSAL_SEED) for job in chosen.values()]


def plan(learners, parts, scenarios, seeds, cap):
    """Libraries take turns, so that a change in the machine's speed meets all of them."""
    tasks = []
    if "updates" in parts:
        for peer, algorithm in learners:
            job = Job(peer, algorithm, "circle-v0", seeds[0], settings.equal(peer, algorithm))
            tasks.append(Task("updates", job, 0))
    races = [("cold", scenario) for scenario in scenarios] + [("warm", scenarios[-1])]
    for seed in seeds:
        for part, scenario in (pair for pair in races if pair[0] in parts):
            for peer, algorithm in learners:
                tuned = settings.tuned(peer, algorithm, scenario)
                job = Job(peer, algorithm, scenario, seed, tuned, cached=part == "warm")
                tasks.append(Task(part, job, cap))
    return tasks


def _take_cores(free):
    """Workers inherit these, and their judge runs on them while they are frozen."""
    cores = free.get()
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def run_all(tasks, slots):
    """Each task's result, measured unless it is on disk."""
    width = len(slots[0])
    done = dict(map(json.loads, RUNS.read_text().splitlines())) if RUNS.exists() else {}
    waiting = [task for task in tasks if task.key(width) not in done]
    context = multiprocessing.get_context("spawn")
    free = context.Queue()
    for cores in slots:
        free.put(cores)
    pool = concurrent.futures.ProcessPoolExecutor(len(slots), context, _take_cores, (free,))
    try:
        print(f"{len(waiting)} of {len(tasks)} runs are left. Rehearsing first.", flush=True)
        list(pool.map(rehearse, rehearsals(waiting)))
        futures = {pool.submit(measure, task): task for task in waiting}
        for future in concurrent.futures.as_completed(futures):
            task = futures[future]
            job, result = task.job, done.setdefault(task.key(width), future.result())
            with RUNS.open("a") as file:
                print(json.dumps([task.key(width), result]), file=file)
            shown = _cell(task, _value(result))
            print(task.part, job.scenario, job.peer, job.algorithm, job.seed, shown, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return [done[task.key(width)] for task in tasks]


def _value(result):
    if "rate" in result:
        return result["rate"]
    return result["seconds"] if result["reached"] else math.inf


def _cell(task, value):
    if task.part == "updates":
        return f"{value:,.0f}/s"
    return f"{value:.1f} s" if value < math.inf else f"over {task.cap:g} s"


def _lead(task, ours, theirs):
    """How many times as fast ours is. A run that met the cap gives only a bound."""
    if task.part == "updates":
        return f"{ours / theirs:.2f}"
    if ours == theirs == math.inf:
        return "unknown"
    bound = "over " if theirs == math.inf else "under " if ours == math.inf else ""
    return f"{bound}{min(theirs, task.cap) / min(ours, task.cap):.2f}"


def summarise(tasks, results):
    groups = {}
    for task, result in zip(tasks, results, strict=True):
        name = task.part, task.job.scenario, task.job.algorithm, task.job.peer
        groups.setdefault(name, (task, []))[1].append(_value(result))
    rows = []
    for name, (task, values) in groups.items():
        row = dict(zip(("part", "scenario", "algorithm", "library"), name, strict=True))
        median, ours = statistics.median(values), groups.get((*name[:3], "jaxcombat"))
        row |= {"median": _cell(task, median), "runs": ", ".join(_cell(task, v) for v in values)}
        if ours and task.job.peer != "jaxcombat":
            row["our lead"] = _lead(task, statistics.median(ours[1]), median)
        rows.append(row)
    return rows


def main(
    peers: tuple[Peer, ...] = get_args(Peer),
    algorithms: tuple[Algorithm, ...] = get_args(Algorithm),
    scenarios: tuple[Scenario, ...] = get_args(Scenario),
    parts: tuple[Part, ...] = get_args(Part),
    seeds: tuple[int, ...] = (0, 1, 2),
    cap: float = 60.0,
    cores: tuple[str, ...] = ("0,1",),
):
    """Race the libraries.

    Args:
        scenarios: Warm runs use only the last.
        cap: Seconds after which a run is reported as over that.
        cores: One worker runs on each entry. "0 1" is two with a core each, "0,1" one with both.
    """
    slots = [{int(core) for core in entry.split(",")} for entry in cores]
    used = [core for slot in slots for core in slot]
    if len({len(slot) for slot in slots}) != 1 or len(used) != len(set(used)):
        raise SystemExit("Give every worker as many cores as the others, and no core twice.")
    if not set(used) <= os.sched_getaffinity(0):
        raise SystemExit(f"The cores at hand are {sorted(os.sched_getaffinity(0))}.")
    learners = [(p, a) for a in algorithms for p in peers if a in settings.LEARNERS[p]]
    if not (learners and parts and scenarios and seeds and cap > 0):
        raise SystemExit(f"That leaves nothing to run. The learners are {settings.LEARNERS}.")
    tasks = plan(learners, parts, scenarios, seeds, cap)
    pinned = {library: prepare(library) for library in sorted({t.job.library for t in tasks})}
    results = run_all(tasks, slots)
    runs = [
        {"part": task.part, "cap": task.cap, **dataclasses.asdict(task.job), **result}
        for task, result in zip(tasks, results, strict=True)
    ]
    publish("peers", summarise(tasks, results), pinned_to=cores, environments=pinned, runs=runs)


if __name__ == "__main__":
    tyro.cli(main)
