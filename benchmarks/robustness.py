"""Whether robust training and memory pay, and what many samples cost."""

import functools
from typing import Literal

import jax
import numpy as np
import tyro
from matplotlib.figure import Figure

import jaxcombat as jc
from benchmarks.common import RESULTS, first_and_steady, margin, publish
from benchmarks.frame_stacking import Stacked

TUNING_SEED = 100
FIGHTS = 256  # per seed and figure
# Smaller than the default networks, so that a hundred runs take minutes.
SMALL = jc.agents.TD3(hidden_sizes=(64, 64), learning_rate=3e-3)

RADII = (0.0, 1.0, 2.0, 3.0)
TRAINING_RADIUS = 2.0
BALL_ITERATIONS = 20_000

MEMORY_ITERATIONS = {"straight-v0": 4000, "circle-v0": 4000, "expert-v0": 10_000, "fog-v0": 8000}
FULL_MEMORY_ITERATIONS = MEMORY_ITERATIONS | {"genetic-v0": 48_000}
LEARNING_RATES = (1e-3, 3e-3)


def train(agent, env, seed, iterations, **settings):
    sizes = {"num_envs": 256, "steps": 256 * iterations, "evaluation_episodes": FIGHTS}
    return jc.train(agent, env, seed, progress=False, **sizes | settings)


def judge(run, env):
    return jc.evaluate(run.policy, env, FIGHTS, seed=1000 + run.plan.seed)


def summarise(reports):
    """The mean over seeds of each outcome's rate, and a 95% t-interval for the wins."""
    wins = [report.win_rate for report in reports]
    reach = margin(wins) if len(wins) > 1 else 1.0
    rates = {name: np.mean([each.rates[name] for each in reports]) for name in reports[0].rates}
    return {
        "low": max(np.mean(wins) - reach, 0.0),
        "high": min(np.mean(wins) + reach, 1.0),
        **rates,
    }


def attack(seed):
    """Reports by (training, radius), each against the adversary that does the policy most harm.

    A critic can flatter its own actor, so each policy meets the critics of all three runs.
    """
    env, agent = jc.make("circle-v0"), SMALL.replace(memory_size=0, discount=0.99)
    ball = env.deviations.replace
    learn = functools.partial(train, agent, seed=seed, iterations=BALL_ITERATIONS)
    runs = {
        "no deviations": learn(env.replace(deviations=None)),
        "nominal": learn(env.replace(deviations=ball(radius=0.0))),
        "worst case": learn(
            env.replace(deviations=ball(radius=TRAINING_RADIUS)), adversary="gradient"
        ),
    }
    reports = {}
    for radius in RADII:
        adversaries = [jc.worst_case(ball(radius=radius), run.value) for run in runs.values()]
        hostile = [env.replace(deviations=adversary) for adversary in adversaries]
        for name, run in runs.items():
            faced = (judge(run, each) for each in (hostile if radius else hostile[:1]))
            reports[name, radius] = min(faced, key=lambda report: report.win_rate)
    return reports


def ball_rows(seeds):
    by_seed = [attack(seed) for seed in seeds]
    return [
        {
            "trained on": name,
            "radius": radius,
            **summarise([each[name, radius] for each in by_seed]),
        }
        for name, radius in sorted(by_seed[0])
    ]


def learners(rate):
    lstm = SMALL.replace(learning_rate=rate)
    plain = lstm.replace(memory_size=0)
    return {"TD3": plain, "TD3, 8 frames": Stacked(plain, frames=8), "TD3-LSTM": lstm}


def memory_rows(seeds, budgets):
    def report(name, rate, scenario, seed):
        env, iterations = jc.make(scenario), budgets[scenario]
        curriculum = 256 * iterations // 4 if scenario == "genetic-v0" else 0
        run = train(learners(rate)[name], env, seed, iterations, curriculum_steps=curriculum)
        return judge(run, env)

    def row(scenario, name):
        # Each learner gets the same trials in each scenario.
        returns = [report(name, rate, scenario, TUNING_SEED).mean_return for rate in LEARNING_RATES]
        rate = LEARNING_RATES[np.argmax(returns)]
        summary = summarise([report(name, rate, scenario, seed) for seed in seeds])
        return {"scenario": scenario, "learner": name, "rate": rate, **summary}

    return [row(scenario, name) for scenario in budgets for name in learners(1.0)]


def sample_rows():
    """Nanoseconds per fight-step, beside those that fetching its two random rows alone takes."""
    rows, generator = [], np.random.default_rng(0)
    for count in (1000, 1_000_000):
        samples = (generator.normal(size=(count, 6)) * jc.sim.deviations.SCALE).astype(np.float32)
        env = jc.make("circle-v0", deviations=jc.Deviations.from_samples(samples))
        fly = functools.partial(jc.rollout, env, "expert", jax.random.key(0), 4096, 400, False)
        fetch = functools.partial(samples.take, generator.integers(count, size=2 * 4096 * 400), 0)
        step, rows_alone = (first_and_steady(call)[1] / (4096 * 400) * 1e9 for call in (fly, fetch))
        rows.append({"samples": count, "step, ns": step, "NumPy's fetch, one core, ns": rows_alone})
    return rows


def plot(rows, series, x, x_label, path):
    axes = Figure(figsize=(6, 3.6), layout="constrained").add_subplot()
    for index, name in enumerate(dict.fromkeys(row[series] for row in rows)):
        chosen = [row for row in rows if row[series] == name]
        wins, low, high = (
            100 * np.array([r[key] for r in chosen]) for key in ("WIN", "low", "high")
        )
        places = [row[x] for row in chosen]
        if isinstance(places[0], str):
            axes.bar(
                np.arange(len(places)) + 0.27 * (index - 1),
                wins,
                0.27,
                label=name,
                yerr=(wins - low, high - wins),
            )
            axes.set_xticks(range(len(places)), places)
        else:
            axes.plot(places, wins, "o-", label=name)
            axes.fill_between(places, low, high, alpha=0.2)
    axes.set(xlabel=x_label, ylabel="wins (%)", ylim=(0, 102))
    axes.figure.legend(title=series, loc="outside upper center", ncols=3)
    axes.figure.savefig(path, dpi=110)


def main(
    parts: tuple[Literal["ball", "memory", "samples"], ...] = ("ball", "memory", "samples"),
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4),
    full: bool = False,
):
    """`full` adds genetic-v0 to the comparison of memories, which doubles its time."""
    if "ball" in parts:
        publish("robustness_ball", rows := ball_rows(seeds), seeds=seeds)
        plot(rows, "trained on", "radius", "the adversary's radius η", RESULTS / "ball.png")
    if "memory" in parts:
        budgets = FULL_MEMORY_ITERATIONS if full else MEMORY_ITERATIONS
        publish("robustness_memory", rows := memory_rows(seeds, budgets), seeds=seeds)
        plot(rows, "learner", "scenario", "", RESULTS / "memory.png")
    if "samples" in parts:
        publish("robustness_samples", sample_rows())


if __name__ == "__main__":
    tyro.cli(main)
