"""Does the Kalman filter train a DQN better than Adam does?

    python -m benchmarks.dqn_vs_ekf [PART ...] [--full] [--minutes M]

"tuned" and "paper" each tune every learner on seeds from 100, and compare the winners on seeds
from 0. "defaults" times `jc.train` as a user calls it. Finished runs are kept, so the same command
goes on where it stopped. After a change to the library, delete results/dqn_vs_ekf/.
"""

import dataclasses
import itertools
import math
from typing import Literal

import numpy as np
import scipy.stats
import tyro

from benchmarks.common import margin, publish
from benchmarks.dqn_vs_ekf_runs import OutOfTime, Runs, Trial

SCENARIOS = ("head-on-v0", "parallel-v0")
GOAL = 0.9  # the win rate to which learners race


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


@dataclasses.dataclass(frozen=True)
class Entrant:
    name: str
    learner: str
    candidates: list[dict]  # settings, of which tuning picks one


@dataclasses.dataclass(frozen=True)
class Contest:
    reward: str
    shared: dict  # every entrant's settings
    entrants: list[Entrant]
    aim: str  # tuning maximises its mean over a run
    tuning_seeds: tuple[int, ...]
    greedy_seeds: int  # reported against `greedy`; `straight` gets 3
    iterations: int
    tuning_iterations: int
    evaluate_every: int  # iterations

    def trial(self, entrant, settings, scenario, opponent, seed, iterations):
        num_envs = self.shared["num_envs"]
        schedule = {
            "steps": iterations * num_envs,
            "log_every": self.evaluate_every * num_envs,
            "evaluate_every": self.evaluate_every * num_envs,
            "evaluation_episodes": 256,
        }
        changes = {"opponent": opponent, "reward": self.reward}
        return Trial(entrant.learner, scenario, changes, self.shared | schedule | settings, seed)


# The filter's steps depend only on prior_variance / observation_noise, so one of them is enough.
# A frozen P stays prior_variance · I under every structure, and the diagonal one costs least.
FROZEN = {"forgetting": [1.0], "covariance": ["diagonal"]}


def tuned_contest(full):
    rates = [0.03, 0.1]
    adam = grid(batch_size=[64, 256, 1024], learning_rate=[2e-3, 6e-3, 2e-2], target_rate=rates)
    kalman = grid(
        observation_noise=[0.03, 0.3, 3.0], forgetting=[1e-4, 1e-3, 1e-2], target_rate=rates
    )
    frozen = grid(observation_noise=[0.03, 0.3, 3.0, 30.0], target_rate=rates, **FROZEN)
    return Contest(
        reward="shaped",
        shared={"num_envs": 256},
        entrants=[
            Entrant("Adam", "dqn", adam),
            Entrant("filter", "dqn-ekf", kalman),
            Entrant("Adam, batch 64", "dqn", [each for each in adam if each["batch_size"] == 64]),
            Entrant("frozen P", "dqn-ekf", frozen),
        ],
        aim="win_rate",
        tuning_seeds=(100, 101),
        greedy_seeds=10,
        iterations=20_000 if full else 6000,
        tuning_iterations=3000,
        evaluate_every=200,
    )


def paper_contest(full):
    iterations = 6000 * 250 if full else 20_000
    adam = grid(learning_rate=[2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3, 8e-3])
    kalman = grid(observation_noise=[0.03, 0.3, 3.0], forgetting=[1e-4, 1e-2])
    return Contest(
        reward="advantage",
        shared={"preset": "paper", "num_envs": 1} | ({} if full else {"epsilon_steps": 8000}),
        entrants=[
            Entrant("Adam", "dqn", adam),
            Entrant("filter", "dqn-ekf", kalman),
            Entrant("Adam, as printed", "dqn", grid(learning_rate=[8e-3])),
            Entrant("frozen P", "dqn-ekf", grid(observation_noise=[1.0, 10.0, 100.0], **FROZEN)),
        ],
        aim="return",  # the paper's measure. Its reward pays nothing for a win.
        tuning_seeds=(100,),
        greedy_seeds=3,
        iterations=iterations,
        tuning_iterations=iterations,
        evaluate_every=iterations // 20,
    )


def tune(runs, contest, entrant):
    """Each candidate's score against `greedy`, over both scenarios. None if a run diverged."""

    def score(settings):
        trials = [
            contest.trial(entrant, settings, scenario, "greedy", seed, contest.tuning_iterations)
            for scenario in SCENARIOS
            for seed in contest.tuning_seeds
        ]
        curves = [runs.curve(trial) for trial in trials]
        return float(np.mean([curve[contest.aim] for curve in curves])) if all(curves) else None

    return [{"settings": settings, "score": score(settings)} for settings in entrant.candidates]


def winner(tried):
    sound = [each for each in tried if each["score"] is not None]
    return max(sound, key=lambda each: each["score"])["settings"]


def compare(runs, name, contest, full):
    tuning = {entrant.name: tune(runs, contest, entrant) for entrant in contest.entrants}
    best = {learner: winner(tried) for learner, tried in tuning.items()}
    print("Tuned:", *(f"{k}: {settings}" for k, settings in best.items()), sep="\n  ")
    rows, all_curves = [], []
    for opponent, scenario in itertools.product(("greedy", "straight"), SCENARIOS):
        seeds = range(10 if full else contest.greedy_seeds if opponent == "greedy" else 3)
        cell = {}
        for entrant in contest.entrants:
            place = entrant, best[entrant.name], scenario, opponent
            cell[entrant.name] = [
                runs.curve(contest.trial(*place, seed, contest.iterations)) for seed in seeds
            ]
        # Equal time: as long as the quickest run lasted.
        seconds = min(curve["seconds"][-1] for curves in cell.values() for curve in curves if curve)
        for learner, curves in cell.items():
            label = {"scenario": scenario, "opponent": opponent, "learner": learner}
            sound = [curve for curve in curves if curve]
            counts = {"seeds": len(curves), "diverged": len(curves) - len(sound)}
            rows.append(label | counts | (summarise(sound, seconds) if len(sound) > 1 else {}))
            all_curves.append(label | {"curves": curves})
    publish(f"dqn_vs_ekf_{name}", rows, tuning=tuning, curves=all_curves)


def summarise(curves, seconds):
    def at_equal_time(measure):
        return [np.interp(seconds, c["seconds"], c[measure], left=np.nan) for c in curves]

    last_rates = {k: np.mean([c["last_rates"][k] for c in curves]) for k in curves[0]["last_rates"]}
    return {
        "updates to goal": median_and_interval([to_goal(c, "updates") for c in curves], ",.0f"),
        "seconds to goal": median_and_interval([to_goal(c, "seconds") for c in curves], ".1f"),
        "last wins %": mean_and_interval([100 * curve["win_rate"][-1] for curve in curves]),
        "last return": mean_and_interval([curve["return"][-1] for curve in curves]),
        "mean return": mean_and_interval([np.mean(curve["return"]) for curve in curves]),
        "seconds": float(np.mean([curve["seconds"][-1] for curve in curves])),
        "equal time": seconds,
        "wins % then": mean_and_interval(100 * np.array(at_equal_time("win_rate"))),
        "return then": mean_and_interval(at_equal_time("return")),
        "last other outcomes": other_outcomes(last_rates),
    }


def to_goal(curve, clock):
    reached = (
        when for when, wins in zip(curve[clock], curve["win_rate"], strict=True) if wins >= GOAL
    )
    return next(reached, math.inf)


def mean_and_interval(values):
    """With Student's 95% interval over seeds."""
    return f"{np.mean(values):.0f} ± {margin(values):.0f}"


def median_and_interval(values, style):
    """With the sign test's 95% interval, which allows for seeds that never got there.

    Under six seeds there is no such interval, and this is their range.
    """
    ordered = sorted(values)
    trim = max(int(scipy.stats.binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    numbers = np.median(ordered), ordered[trim], ordered[-1 - trim]
    texts = [format(number, style) if math.isfinite(number) else "never" for number in numbers]
    return "{} ({} to {})".format(*texts)


def other_outcomes(rates):
    return ", ".join(f"{k} {rate:.1%}" for k, rate in rates.items() if k != "WIN" and rate)


def check_defaults(runs):
    rows = []
    for learner, scenario, seed in itertools.product(("dqn", "dqn-ekf"), SCENARIOS, range(3)):
        result = runs.from_cold(Trial(learner, scenario, {}, {}, seed))
        row = {"learner": learner, "scenario": scenario, "seed": seed, "seconds": result["seconds"]}
        for label, rates in (("", result["rates"]), ("jitter doubled: ", result["shaken_rates"])):
            row |= {f"{label}wins": f"{rates['WIN']:.1%}", f"{label}others": other_outcomes(rates)}
        rows.append(row)
    publish("dqn_vs_ekf_defaults", rows)


CONTESTS = {"tuned": tuned_contest, "paper": paper_contest}


def main(
    parts: tuple[Literal["tuned", "paper", "defaults"], ...] = ("tuned", "paper", "defaults"),
    /,
    full: bool = False,
    minutes: float = math.inf,
):
    """Compare DQN's two update rules.

    Args:
        parts: which to run.
        full: 10 seeds everywhere, longer runs, and all of the paper's episodes. It takes days.
        minutes: start no run after this long.
    """
    runs = Runs(minutes)
    try:
        for part in parts:
            if part == "defaults":
                check_defaults(runs)
            else:
                compare(runs, part, CONTESTS[part](full), full)
    except OutOfTime:
        raise SystemExit("Out of time. Run the same command to go on.") from None


if __name__ == "__main__":
    tyro.cli(main)
