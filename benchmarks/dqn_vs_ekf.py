"""Does the Kalman filter train better than Adam or Muon does?

    python -m benchmarks.dqn_vs_ekf [PART ...]

"tune" searches the settings on seeds from 100. The other parts report on seeds from 0.
Finished runs are kept, so the same command goes on where it stopped. After a change to the
library, delete results/dqn_vs_ekf/.
"""

import itertools
import math
from typing import Literal

import numpy as np
import scipy.stats
import tyro

from benchmarks.common import margin, publish
from benchmarks.dqn_vs_ekf_runs import Trial, curve, seconds

SCENARIOS = ("head-on-v0", "parallel-v0")
GOAL = 0.9  # the win rate to which learners race
SEEDS, TUNING_SEEDS = range(10), range(100, 106)

LADDERS = {
    "learning_rate": [0.001, 0.002, 0.0035, 0.0055, 0.008, 0.012, 0.018, 0.03],
    "forgetting": [0.008, 0.015, 0.03, 0.06, 0.12, 0.25, 0.5],
    "prior_variance": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0],
    "target_rate": [0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0],
    "buffer_size": [2**power for power in range(12, 20)],
    "epsilon_steps": [256 * iterations for iterations in (5, 10, 20, 40, 80, 160, 300, 600)],
    "epsilon_end": [0.0, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4],
    "n_step": [1, 2, 3, 4, 6, 8, 12, 16],
}
_SHARED = {"buffer_size": 2**15, "epsilon_steps": 256 * 80, "epsilon_end": 0.05, "n_step": 4}
# Each rule's learner, the settings that stay fixed, and those from which its search starts.
RULES = {
    "filter": (
        "dqn-ekf",
        {"covariance": "layer", "batch_size": 1024, "observation_noise": 1.0},
        {"forgetting": 0.06, "prior_variance": 0.1, "target_rate": 0.7} | _SHARED,
    ),
    "Adam": ("dqn", {}, {"learning_rate": 0.008, "target_rate": 0.2} | _SHARED),
    "Muon": ("dqn", {"optimizer": "muon"}, {"learning_rate": 0.008, "target_rate": 0.2} | _SHARED),
}


def trial(learner, settings, scenario, seed, iterations, every=100, episodes=256, **changes):
    num_envs = settings.get("num_envs", 256)
    counts = {"steps": iterations, "log_every": every, "evaluate_every": every}
    schedule = {name: count * num_envs for name, count in counts.items()}
    schedule |= {"num_envs": num_envs, "evaluation_episodes": episodes}
    return Trial(learner, scenario, changes, schedule | settings, seed)


def arrival(points):
    """The first evaluation that met the goal, if any."""
    return next((point for point in points if point["win_rate"] >= GOAL), None)


def updates_to_goal(learner, settings):
    """The geometric mean over the tuning seeds. A run that takes over 2,000 counts as 3,000."""
    places = itertools.product(SCENARIOS, TUNING_SEEDS)
    trials = [trial(learner, settings, *place, 2000, episodes=64) for place in places]
    ends = [arrival(curve(each, GOAL)) or {"updates": 3000} for each in trials]
    return float(scipy.stats.gmean([end["updates"] for end in ends]))


def climb(score, best):
    """Move one setting at a time along its ladder, until no neighbour of the best is better."""

    def neighbours(name):
        rung = LADDERS[name].index(best[name])
        return [best | {name: value} for value in LADDERS[name][max(rung - 1, 0) : rung + 2]]

    start = None
    while best != start:
        start = best
        for name in start:
            best = min([best, *neighbours(name)], key=score)
    return best


def tuned(rule):
    """The rule's learner, its best settings, and every candidate with its score."""
    learner, fixed, start = RULES[rule]
    tried = {}

    def score(settings):
        result = updates_to_goal(learner, fixed | settings)
        if str(settings) not in tried:
            print(f"{rule}: {result:.0f} with {settings}", flush=True)
        return tried.setdefault(str(settings), result)

    return learner, fixed | climb(score, start), tried


def tune():
    results = {rule: tuned(rule) for rule in RULES}
    rows = [
        {"rule": rule, "candidates": len(tried), "updates": min(tried.values())} | best
        for rule, (_, best, tried) in results.items()
    ]
    publish("dqn_vs_ekf_tune", rows, tried={rule: each[2] for rule, each in results.items()})


def entrants():
    defaults = {f"{learner}, defaults": (learner, {}) for learner in ("dqn-ekf", "dqn")}
    return defaults | {f"{rule}, tuned": tuned(rule)[:2] for rule in RULES}


def race():
    rows, learners = [], entrants()
    # A smaller batch takes more updates, but may take fewer seconds.
    learners["Adam, tuned, batch 256"] = "dqn", tuned("Adam")[1] | {"batch_size": 256}
    for scenario in SCENARIOS:
        for name, entrant in learners.items():
            trials = [trial(*entrant, scenario, seed, 6000, every=50) for seed in SEEDS]
            ends = [arrival(curve(each, GOAL)) for each in trials]
            updates = [end["updates"] if end else math.inf for end in ends]
            pairs = zip(trials, ends, strict=True)
            times = [seconds(each, end["steps"]) if end else math.inf for each, end in pairs]
            row = {"scenario": scenario, "learner": name, "updates": median(updates, ",.0f")}
            rows.append(row | {"seconds": median(times, ".2f")})
    publish("dqn_vs_ekf_race", rows)


def whole_runs(name, trials):
    """A row of the table for runs that go to their end. One that diverged wins nothing after."""
    count = trials[0].settings["steps"] // trials[0].settings["evaluate_every"]
    rates = [[100 * point["win_rate"] for point in curve(each)] for each in trials]
    wins = np.array([each + [0] * (count - len(each)) for each in rates])
    shares = {f"wins % after {i}/4": mean(wins[:, i * count // 4 - 1]) for i in (1, 2, 4)}
    time = seconds(trials[0], trials[0].settings["steps"])
    return {"learner": name, **shares, "mean wins %": mean(wins.mean(1)), "seconds": time}


def expert():
    place = {"iterations": 8000, "every": 500, "actions": "manoeuvres"}
    rows = [
        whole_runs(name, [trial(*entrant, "expert-v0", seed, **place) for seed in SEEDS])
        for name, entrant in entrants().items()
    ]
    publish("dqn_vs_ekf_expert", rows)


def td3():
    """Each rule gets six candidates on two seeds, and its best then flies five fresh seeds."""

    def trials(settings, seeds, iterations):
        return [trial("td3-lstm", settings, "expert-v0", seed, iterations, 500) for seed in seeds]

    def score(settings):
        curves = map(curve, trials(settings, TUNING_SEEDS[:2], 4000))
        wins = sum(point["win_rate"] for points in curves for point in points) / 16
        print(f"{wins:.1%} with {settings}", flush=True)
        return wins

    rules = {
        "Adam": [{"learning_rate": rate} for rate in (0.01, 0.02, 0.04)],
        "filter": [{"update_rule": "ekf", "forgetting": share} for share in (0.02, 0.06, 0.2)],
    }
    rows = []
    for rule, own in rules.items():
        best = max(
            (
                each | {"target_rate": rate, "slowing_steps": 2e5}
                for each in own
                for rate in (0.25, 0.5)
            ),
            key=score,
        )
        rows.append(whole_runs(rule, trials(best, SEEDS[:5], 8000)) | {"settings": best})
    publish("dqn_vs_ekf_td3", rows)


def paper():
    """The paper's preset and reward, cut to 20,000 steps. The settings were tuned on seed 100."""
    shared = {"preset": "paper", "num_envs": 1, "epsilon_steps": 8000}
    rules = {"dqn": {"learning_rate": 0.001}, "dqn-ekf": {"forgetting": 1e-4}}
    rows = []
    for scenario, (learner, own) in itertools.product(SCENARIOS, rules.items()):
        place = {"iterations": 20_000, "every": 1000, "reward": "advantage"}
        curves = [curve(trial(learner, shared | own, scenario, s, **place)) for s in SEEDS[:3]]
        returns = mean([np.mean([point["mean_return"] for point in each]) for each in curves])
        wins = mean([100 * each[-1]["win_rate"] for each in curves])
        rows.append({"scenario": scenario, "learner": learner, "return": returns, "wins %": wins})
    publish("dqn_vs_ekf_paper", rows)


def mean(values):
    """With Student's 95% interval over seeds."""
    return f"{np.mean(values):.0f} ± {margin(values):.0f}"


def median(values, style):
    """With the sign test's 95% interval, which allows for seeds that never got there."""
    ordered = sorted(values)
    trim = max(int(scipy.stats.binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    numbers = np.median(ordered), ordered[trim], ordered[-1 - trim]
    texts = [format(number, style) if math.isfinite(number) else "never" for number in numbers]
    return "{} ({} to {})".format(*texts)


PARTS = {"tune": tune, "race": race, "expert": expert, "td3": td3, "paper": paper}


def main(parts: tuple[Literal[*PARTS], ...] = tuple(PARTS), /):
    """Compare the update rules."""
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    tyro.cli(main)
