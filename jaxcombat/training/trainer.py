"""The host's side of training: it starts chunks, looks at their results and evaluates."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.traverse_util import flatten_dict
from jax import Array

from jaxcombat.arena import evaluation
from jaxcombat.checks import largest_value, require_memory, size_in_bytes
from jaxcombat.env.env import Env
from jaxcombat.env.rollout import require_room
from jaxcombat.game.rules import ENDINGS
from jaxcombat.store.folder import Row
from jaxcombat.store.plan import Plan
from jaxcombat.training.batches import Programs, detached, shaped_like
from jaxcombat.training.loop import Tally, TrainState
from jaxcombat.training.self_play import pool_of


def _mean(total: Array, count: int) -> float | None:
    mean = float(total) / count if count else math.nan
    return mean if math.isfinite(mean) else None  # JSON has no NaN


def summarise(tally: Tally, iterations: int) -> Row:
    """Rates and returns are of the episodes that ended in the chunk, exploration included."""
    episodes = int(tally.outcomes.sum())
    counts = zip(ENDINGS, tally.outcomes, strict=True)
    return {
        "episodes": episodes,
        "rates": {ending.name: _mean(count, episodes) for ending, count in counts},
        "return": _mean(tally.returns[0], episodes),
        "opponent_return": _mean(tally.returns[1], episodes),
        "terms": {name: _mean(total, iterations) for name, total in tally.terms.items()},
        "losses": {
            name: _mean(total, int(tally.updates)) for name, total in tally.learning.items()
        },
    }


def as_columns(rows: list[Row]) -> dict[str, np.ndarray]:
    """One array for each entry, with nested names joined by dots. What a row lacks is NaN."""
    flat = [flatten_dict(row, sep=".") for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {
        name: np.array([math.nan if row.get(name) is None else row[name] for row in flat])
        for name in names
    }


def find_fault(tally: Tally, feature_names: tuple[str, ...], controller: object) -> str | None:
    """Name what is NaN or infinite. Causes come before their effects."""
    weights = {jax.tree_util.keystr(p): leaf for p, leaf in jax.tree.leaves_with_path(controller)}
    suspects = {
        "The observation's feature": dict(zip(feature_names, tally.inputs, strict=True)),
        "The reward's term": tally.terms,
        "The learner's": tally.learning,
        "The policy's weight": weights,
    }
    for kind, values in suspects.items():
        if names := [name for name, value in values.items() if not np.isfinite(value).all()]:
            return f"{kind} {' and '.join(map(repr, names[:3]))} became NaN or infinite."
    return None


class Checkpoint(struct.PyTreeNode):
    """All that a run needs in order to go on."""

    state: TrainState
    best: object  # the controller with the highest evaluated return so far
    best_return: Array  # []; -inf before the first evaluation

    @property
    def iteration(self) -> int:
        return int(self.state.iteration)


class Trainer:
    """For one plan, or for a batch that differs only in numbers. Making one compiles nothing."""

    def __init__(self, plans: Sequence[Plan], devices: int | None = None) -> None:
        self.plans, first = plans, plans[0]
        require_room(first.env, max(first.schedule.num_envs, first.schedule.evaluation_episodes))
        self.programs = Programs(plans, devices)
        controller = first.controller_shapes(self.programs.shapes.agent)
        self.shapes = Checkpoint(self.programs.shapes, controller, jax.eval_shape(jnp.float32, 0))

    def check(self) -> None:
        """Raise now whatever the first chunk would, before anything is compiled or written."""
        members, devices = len(self.plans), len(self.programs.devices)
        # The last good state outlives the chunk that may spoil the next. In a vmapped batch each
        # of those two is held both stacked and member by member.
        states = (members + self.programs.width) * (2 if self.programs.is_vmapped else 1)
        needed = states * size_in_bytes(self.shapes.state) // devices
        advice = "Lower buffer_size, batch_size or num_envs" + ", or the seeds" * (members > 1)
        require_memory("Training", needed, f"{advice}.")
        largest = largest_value(self.programs.trace_chunk().jaxpr.jaxpr) // devices
        require_memory("Training", needed + 2 * largest, f"{advice}.")

    def start_compiling(self, with_init: bool) -> None:
        """All that training will need, side by side."""
        self.programs.start_compiling(with_init)
        plan = self.plans[0]
        env, episodes = _judged_in(plan, self.shapes.state), plan.schedule.evaluation_episodes
        evaluation.start_compiling(env, plan.policy(self.shapes.best), episodes)

    def start(self, members: Sequence[int]) -> dict[int, Checkpoint]:
        nothing_yet = jnp.asarray(np.float32(-np.inf))
        states = self.programs.start(members).items()
        return {m: Checkpoint(state, self._controller(state), nothing_yet) for m, state in states}

    def advance(
        self, checkpoints: dict[int, Checkpoint]
    ) -> dict[int, tuple[Checkpoint, Row] | FloatingPointError]:
        """Train members that are furthest behind, up to their next row of metrics."""
        spans = {
            member: (now := checkpoint.iteration, self.plans[member].schedule.next_row(now))
            for member, checkpoint in checkpoints.items()
        }
        now, then = min(spans.values())
        behind = [member for member, span in spans.items() if span == (now, then)]
        states = {member: checkpoints[member].state for member in behind[: self.programs.width]}
        results: dict = {}
        for member, (state, tally) in self.programs.chunk(states, then - now).items():
            plan, checkpoint = self.plans[member], checkpoints[member].replace(state=state)
            try:
                controller = self._controller(state)
                row = _row(plan, state, controller, tally, then - now)
                if then == plan.schedule.next_evaluation(now):
                    checkpoint, row["evaluation"] = _evaluate(plan, checkpoint, controller)
                elif np.isneginf(checkpoint.best_return):
                    checkpoint = checkpoint.replace(best=controller)
                results[member] = checkpoint, row
            except FloatingPointError as error:
                results[member] = error
        return results

    def _controller(self, state: TrainState) -> object:
        # Always the same structure, even if `policy` makes a new function at each call.
        leaves = detached(jax.tree.leaves(self.plans[0].agent.policy(state.agent)))
        return shaped_like(self.shapes.best, leaves)


def _row(plan: Plan, state: TrainState, controller: object, tally: Tally, iterations: int) -> Row:
    """A chunk's metrics. Raises FloatingPointError if it went wrong."""
    problem = getattr(plan.agent, "problem", lambda _: None)(state.agent)
    if fault := find_fault(tally, plan.env.observation_names, controller) or problem:
        raise FloatingPointError(fault)
    num_envs = plan.schedule.num_envs
    row = {"steps": int(state.iteration) * num_envs, "updates": int(tally.updates)}
    row |= summarise(tally, iterations)
    if pool := pool_of(state.env.opponent):
        delay = plan.schedule.iterations(plan.schedule.curriculum_steps)
        row["pool"] = jax.device_get(pool).standings(num_envs, delay)
    return row


def _judged_in(plan: Plan, state: TrainState) -> Env:
    """The plan's own environment, but for an adversary, which is aimed at this very policy."""
    if plan.schedule.adversary == "none":
        return plan.env
    return dataclasses.replace(plan.env, deviations=state.env.deviations)


def _evaluate(plan: Plan, checkpoint: Checkpoint, controller: object) -> tuple[Checkpoint, Row]:
    """Learners dip now and then, so the user gets the best policy and not the last.

    Best is by return, since a user's reward may ask for something other than wins.
    """
    keys, env = (
        plan.keys(1 + plan.schedule.evaluation_episodes)[1:],
        _judged_in(plan, checkpoint.state),
    )
    report = evaluation.fly_episodes(env, plan.policy(controller), keys)
    if not np.isfinite(report.mean_return):
        raise FloatingPointError("The reward became NaN or infinite in an evaluation.")
    best = float(checkpoint.best_return)
    # Of two that are equal but for noise, the later has learned more.
    is_best = report.mean_return >= best - 1e-3 * abs(best)
    # An adversary learns too, so an early score flatters, and the last policy is kept.
    is_best |= plan.schedule.adversary != "none"
    if is_best:
        best_return = jnp.asarray(np.float32(max(best, report.mean_return)))
        checkpoint = checkpoint.replace(best=controller, best_return=best_return)
    summary = {k: v for k, v in report.summary().items() if k != "intervals"}
    error = float(report.returns.std() / report.episodes**0.5)
    return checkpoint, summary | {"return_error": error, "kept": is_best}
