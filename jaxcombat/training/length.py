"""How long a run lasts when its user does not say."""

import math

from jaxcombat.agents.settings import pace, power_of_two
from jaxcombat.env.env import Env
from jaxcombat.parts.rewards import shaped
from jaxcombat.store.folder import Row
from jaxcombat.store.plan import Plan

# Lengths in units, each of which teaches about as much at any number of fights.
USUAL_UNITS = 32  # of a run that cannot stop early
FEWEST_UNITS, MOST_UNITS = (
    24,
    160,
)  # of one that can, unless it wins all; twice as many if it is hard
CURRICULUM_UNITS = 12
ALL_WON, ENOUGH_EPISODES = 0.99, 512  # a share of an evaluation, which luck must not explain


def unit(num_envs: int) -> int:
    """In steps. More fights need fewer iterations, though not in proportion."""
    return power_of_two(1024 / pace(num_envs), 64, 2**14) * num_envs


def asks_only_for_wins(env: Env) -> bool:
    """Another reward than `shaped` may want more of a pilot that always wins."""
    return getattr(env.reward, "func", None) is shaped


def is_finished(plan: Plan, steps: int, metrics: list[Row]) -> bool:
    schedule = plan.schedule
    if steps >= schedule.steps or not schedule.stop_early:
        return steps >= schedule.steps
    evaluations = {row["steps"]: row["evaluation"] for row in metrics if "evaluation" in row}
    if steps not in evaluations:
        return False
    latest = evaluations[steps]
    has_won = latest["win_rate"] >= ALL_WON and schedule.evaluation_episodes >= ENOUGH_EPISODES
    if has_won and latest["kept"] and asks_only_for_wins(plan.env):
        return True
    since = schedule.curriculum_steps
    if steps - since < FEWEST_UNITS * (2 if since else 1) * unit(schedule.num_envs):
        return False
    # Level: the later half of the run has gained less than an evaluation's own noise.
    early = [each["mean_return"] for at, each in evaluations.items() if 2 * at <= steps + since]
    best = max(evaluations.values(), key=lambda each: each["mean_return"])
    return best["mean_return"] <= max(early, default=-math.inf) + best.get("return_error", 0)
