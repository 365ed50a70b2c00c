"""Both papers' six scenarios over several seeds, with the paper's own reward and with `shaped`.

Run it again to resume. It writes a table and a figure, and `--publish` puts them in the manual.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

import jaxcombat as jc
from benchmarks import common

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
MARKS = "<!-- reproduce -->", "<!-- /reproduce -->"
# The paper's learner and reward, and the iterations of the quick mode.
SCENARIOS = {
    "straight-v0": ("td3-lstm", "situation", 3000),
    "circle-v0": ("td3-lstm", "situation", 3000),
    "expert-v0": ("td3-lstm", "situation", 10_000),
    "genetic-v0": ("td3-lstm", "situation", 20_000),
    "head-on-v0": ("dqn-ekf", "advantage", 6000),
    "parallel-v0": ("dqn-ekf", "advantage", 6000),
}
EPISODES, SEED = 1024, 2027


def train(scenario, reward, seeds, quick):
    learner, _, iterations = SCENARIOS[scenario]
    settings = {}
    if quick:
        settings = {"num_envs": 256, "steps": 256 * iterations, "evaluation_episodes": 256}
        settings |= {"hidden_sizes": (64, 64), "evaluate_every": 256 * iterations // 10}
        settings |= {"curriculum_steps": 256 * iterations // 2 * (scenario == "genetic-v0")}
    out = common.RESULTS / "reproduce" / ("quick" if quick else "full") / f"{scenario}-{reward}"
    runs = jc.train(learner, jc.make(scenario, reward=reward), range(seeds), out=out, **settings)
    if not runs.finished:
        raise SystemExit("Stopped. Run the same command to go on.")
    return runs


def summarise(scenario, reward, runs):
    scores = runs.evaluate(episodes=EPISODES, seed=SEED)
    (wins,) = scores.win_rates.values()
    others = {
        name: np.mean([report.rates[name] for report in scores.reports])
        for name in scores.reports[0].rates
        if name != "WIN"
    }
    most = max(others, key=others.get)
    return {
        "scenario": f"`{scenario}`",
        "learner": runs[0].plan.learner,
        "reward": f"`{reward}`",
        "steps": f"{max(run.steps for run in runs):,}",
        "`WIN` %": "{:.0f} ({:.0f} to {:.0f})".format(*(100 * number for number in wins)),
        "most of the rest": f"`{most}` {others[most]:.0%}",
    }


def draw(results, path):
    figure = Figure((12, 6), layout="constrained")
    for axes, (scenario, by_reward) in zip(
        figure.subplots(2, 3).flat, results.items(), strict=True
    ):
        jc.viz.learning_curves({name: list(runs) for name, runs in by_reward.items()}, axes)
        axes.set_title(scenario)
    figure.savefig(path, dpi=80)


def put_in_manual(text, figure):
    section = f"{MARKS[0]}\n{text}\n\n![Wins during training]({figure.name})\n{MARKS[1]}"
    page = re.sub(".*".join(MARKS), lambda _: section, PAGE.read_text("utf-8"), flags=re.DOTALL)
    PAGE.write_text(page, "utf-8")
    shutil.copy(figure, PAGE.parent)


def main(quick: bool = False, seeds: int | None = None, publish: bool = False):
    """Train, judge and draw.

    Args:
        quick: for a laptop: small networks and short runs, in place of the defaults.
        seeds: how many, from 0; 3 in the quick mode and otherwise 5.
        publish: rewrite this benchmark's section of docs/results.md.
    """
    seeds = seeds or (3 if quick else 5)
    results = {
        scenario: {reward: train(scenario, reward, seeds, quick) for reward in (own, "shaped")}
        for scenario, (_, own, _) in SCENARIOS.items()
    }
    rows = [summarise(s, reward, runs) for s in results for reward, runs in results[s].items()]
    common.publish("reproduce", rows, quick=quick, seeds=seeds)
    figure = common.RESULTS / "reproduce.png"
    draw(results, figure)
    if publish:
        mode = "the quick mode (64×64 networks)" if quick else "the default settings"
        put_in_manual(f"From {mode}, on seeds 0 to {seeds - 1}:\n\n{common.table(rows)}", figure)


if __name__ == "__main__":
    tyro.cli(main)
