"""The host's side of training: it starts chunks, looks at their results and evaluates."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat.arena.evaluation import evaluate_with_key
from jaxcombat.arena.report import Report
from jaxcombat.checks import largest_value, require_memory, size_in_bytes
from jaxcombat.env.rollout import require_room
from jaxcombat.training.loop import Tally, TrainState
from jaxcombat.training.metrics import Row, find_fault, summarise
from jaxcombat.training.plan import Plan
from jaxcombat.training.programs import Programs
from jaxcombat.training.self_play import pool_of
from jaxcombat.training.sharding import detached


class Checkpoint(struct.PyTreeNode):
    """All that a run needs in order to go on."""

    state: TrainState
    best: Any  # the controller with the highest evaluated return so far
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
        number: Any = jax.ShapeDtypeStruct((), jnp.float32)
        self.shapes = Checkpoint(self.programs.shapes, controller, number)
        self._rehearsals: list[Future] = []

    def check(self) -> None:
        """Raise now whatever the first chunk would, before anything is compiled or written."""
        members, devices = len(self.plans), len(self.programs.devices)
        # The last good state outlives the chunk that may spoil the next. In a batch each of
        # those two is held both stacked and member by member.
        needed = (2 if members == 1 else 4 * members) * size_in_bytes(self.shapes.state) // devices
        advice = "Lower buffer_size, batch_size or num_envs" + ", or the seeds" * (members > 1)
        require_memory("Training", needed, f"{advice}.")
        largest = largest_value(self.programs.trace_chunk().jaxpr.jaxpr) // devices
        require_memory("Training", needed + 2 * largest, f"{advice}.")

    def start(self) -> dict[int, Checkpoint]:
        nothing_yet = jnp.asarray(np.float32(-np.inf))
        return {
            member: Checkpoint(state, self._controller(state), nothing_yet)
            for member, state in self.programs.start().items()
        }

    @contextlib.contextmanager
    def rehearsing(self, checkpoints: dict[int, Checkpoint]) -> Iterator[None]:
        """Compile the evaluation on another core meanwhile, by flying one step of it."""
        with ThreadPoolExecutor(1) as pool:
            # On several devices, two threads' programs could wait for each other.
            if checkpoints and jax.device_count() == 1:
                plan, first = self.plans[0], next(iter(checkpoints.values()))
                brief = dataclasses.replace(plan, env=plan.env.replace(episode_steps=1))
                report = jax.enable_x64(jax.enable_x64.value)(_report)  # a thread's own setting
                self._rehearsals = [pool.submit(report, brief, first.state, first.best)]
            yield

    def advance(
        self, checkpoints: dict[int, Checkpoint]
    ) -> dict[int, tuple[Checkpoint, Row] | FloatingPointError]:
        """Train the members that are furthest behind, up to their next row of metrics."""
        schedule, now = self.plans[0].schedule, min(c.iteration for c in checkpoints.values())
        last, log, evaluate = map(
            schedule.iterations, (schedule.steps, schedule.log_every, schedule.evaluate_every)
        )
        then = min(last, now + log - now % log, now + evaluate - now % evaluate)
        states = {member: c.state for member, c in checkpoints.items() if c.iteration == now}
        results: dict[int, Any] = {}
        for member, (state, tally) in self.programs.chunk(states, then - now).items():
            plan, checkpoint = self.plans[member], checkpoints[member].replace(state=state)
            try:
                controller = self._controller(state)
                row = _row(plan, state, controller, tally, then - now)
                if then == last or then % evaluate == 0:
                    wait(self._rehearsals)  # or both threads would compile it
                    checkpoint, row["evaluation"] = _evaluate(plan, checkpoint, controller)
                elif np.isneginf(checkpoint.best_return):
                    checkpoint = checkpoint.replace(best=controller)
                results[member] = checkpoint, row
            except FloatingPointError as error:
                results[member] = error
        return results

    def _controller(self, state: TrainState) -> Any:
        # Always the same structure, even if `policy` makes a new function at each call.
        leaves = detached(jax.tree.leaves(self.plans[0].agent.policy(state.agent)))
        return jax.tree.unflatten(jax.tree.structure(self.shapes.best), leaves)


def _row(plan: Plan, state: TrainState, controller: Any, tally: Tally, iterations: int) -> Row:
    """A chunk's metrics. Raises FloatingPointError if it went wrong."""
    problem = getattr(plan.agent, "problem", lambda _: None)(state.agent)
    if fault := find_fault(tally, plan.env.observation_names, controller) or problem:
        raise FloatingPointError(fault)
    num_envs = plan.schedule.num_envs
    row = {"steps": int(state.iteration) * num_envs, "updates": int(tally.updates)}
    row |= summarise(tally, iterations)
    if plan.schedule.self_play:
        delay = plan.schedule.iterations(plan.schedule.curriculum_steps)
        row["pool"] = jax.device_get(pool_of(state.env.opponent)).standings(num_envs, delay)
    return row


def _report(plan: Plan, state: TrainState, controller: Any) -> Report:
    env = plan.env
    if plan.schedule.adversary != "none":  # as it stands, aimed at this very policy
        env = dataclasses.replace(env, deviations=detached(state.env.deviations))
    key = jax.random.wrap_key_data(plan.keys[1])
    return evaluate_with_key(plan.policy(controller), env, plan.schedule.evaluation_episodes, key)


def _evaluate(plan: Plan, checkpoint: Checkpoint, controller: Any) -> tuple[Checkpoint, Row]:
    """Learners dip now and then, so the user gets the best policy and not the last.

    Best is by return, since a user's reward may ask for something other than wins.
    """
    report = _report(plan, checkpoint.state, controller)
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
    return checkpoint, summary | {"kept": is_best}
