"""The host's side of training: it starts chunks, evaluates, saves and shows progress."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat.arena.evaluation import evaluate_with_key
from jaxcombat.checks import largest_value, require_memory, size_in_bytes
from jaxcombat.fusion import outermost_jit, trace
from jaxcombat.sim.pilots import Policy
from jaxcombat.sim.rollout import require_room
from jaxcombat.training import loop
from jaxcombat.training.describe import encode, user_code
from jaxcombat.training.metrics import Row, find_fault, summarise
from jaxcombat.training.plan import Plan


class Checkpoint(struct.PyTreeNode):
    """All that a run needs in order to go on."""

    state: loop.TrainState
    best: Any  # the controller with the highest evaluated return so far
    best_return: Array  # []; -inf before the first evaluation

    @property
    def iteration(self) -> int:
        return int(self.state.iteration)


@functools.cache
def _shared_programs() -> tuple[Any, Any]:
    return outermost_jit(loop.init, "num_envs"), outermost_jit(loop.chunk)


class Trainer:
    """A plan's compiled programs. Making one checks the plan and compiles nothing yet."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        hook, env = plan.staged()
        train_key, self._validation_key = _keys(plan.seed)
        init, chunk = _shared_programs()
        code: dict[str, Any] = {"agent": plan.agent, "hook": hook}
        if user_code(encode(plan.agent, {}, "")) or plan.hook is not None:
            # Closed over and compiled anew, so that it need be no pytree and is never stale.
            init = outermost_jit(functools.partial(loop.init, **code), "num_envs")
            chunk, code = outermost_jit(functools.partial(loop.chunk, **code)), {}
        num_envs = plan.schedule.num_envs
        self._init = functools.partial(init, env=env, key=train_key, num_envs=num_envs, **code)
        self._chunk = functools.partial(chunk, **code)
        require_room(plan.env, max(plan.schedule.num_envs, plan.schedule.evaluation_episodes))
        number: Any = jax.ShapeDtypeStruct((), jnp.float32)
        self.shapes = Checkpoint(trace(self._init).out_info, controller_shapes(plan), number)

    def check(self) -> None:
        """Raise now whatever the first chunk would, before anything is compiled or written."""
        # Two copies: the last good state outlives the chunk that may spoil the next.
        needed = 2 * size_in_bytes(self.shapes.state)
        advice = "Lower buffer_size, batch_size or num_envs."
        require_memory("Training", needed, advice)
        chunk = trace(self._chunk, state=self.shapes.state, iterations=np.int32(0))
        require_memory("Training", needed + 2 * largest_value(chunk.jaxpr.jaxpr), advice)

    def start(self) -> Checkpoint:
        state = self._init()
        return Checkpoint(state, self.controller(state), jnp.asarray(np.float32(-np.inf)))

    def controller(self, state: loop.TrainState) -> Any:
        # Always the same structure, even if `policy` makes a new function at each call.
        leaves = jax.tree.leaves(self.plan.agent.policy(state.agent))
        return jax.tree.unflatten(jax.tree.structure(self.shapes.best), leaves)

    def policy(self, controller: Any) -> Policy:
        return Policy(controller, self.plan.env.observation, self.plan.env.actions)

    def advance(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Row]:
        """Train up to the next row of metrics. Raises FloatingPointError if that goes wrong."""
        schedule, now = self.plan.schedule, checkpoint.iteration
        last, log, evaluate = map(
            schedule.iterations, (schedule.steps, schedule.log_every, schedule.evaluate_every)
        )
        then = min(last, now + log - now % log, now + evaluate - now % evaluate)
        state, tally = self._chunk(state=checkpoint.state, iterations=np.int32(then - now))
        tally, controller = jax.device_get(tally), self.controller(state)
        problem = getattr(self.plan.agent, "problem", lambda _: None)(state.agent)
        if fault := find_fault(tally, self.plan.env.observation_names, controller) or problem:
            raise FloatingPointError(fault)
        row = {"steps": then * schedule.num_envs, "updates": int(tally.updates)}
        row |= summarise(tally, then - now)
        checkpoint = checkpoint.replace(state=state)
        if then == last or then % evaluate == 0:
            return self._evaluate(checkpoint, controller, row)
        if np.isneginf(checkpoint.best_return):
            checkpoint = checkpoint.replace(best=controller)
        return checkpoint, row

    def _evaluate(
        self, checkpoint: Checkpoint, controller: Any, row: Row
    ) -> tuple[Checkpoint, Row]:
        """Learners dip now and then, so the user gets the best policy and not the last.

        Best is by return, since a user's reward may ask for something other than wins.
        """
        env, episodes = self.plan.env, self.plan.schedule.evaluation_episodes
        has_adversary = self.plan.schedule.adversary != "none"
        if has_adversary:  # as it stands, aimed at this very policy
            env = dataclasses.replace(env, deviations=checkpoint.state.env.deviations)
        report = evaluate_with_key(self.policy(controller), env, episodes, self._validation_key)
        if not np.isfinite(report.mean_return):
            raise FloatingPointError("The reward became NaN or infinite in an evaluation.")
        best = float(checkpoint.best_return)
        # Of two that are equal but for noise, the later has learned more.
        is_best = report.mean_return >= best - 1e-3 * abs(best)
        # An adversary learns too, so an early score flatters, and the last policy is kept.
        is_best |= has_adversary
        if is_best:
            best_return = jnp.asarray(np.float32(max(best, report.mean_return)))
            checkpoint = checkpoint.replace(best=controller, best_return=best_return)
        summary = {k: v for k, v in report.summary().items() if k != "intervals"}
        return checkpoint, row | {"evaluation": summary | {"kept": is_best}}


def _keys(seed: int) -> tuple[Array, Array]:
    """For training and for its evaluations. No `jax.random.key(seed)` gives either."""
    words = np.random.SeedSequence(seed).generate_state(4).reshape(2, 2)
    return jax.random.wrap_key_data(words[0]), jax.random.wrap_key_data(words[1])


def controller_shapes(plan: Plan) -> Any:
    def policy(learner: Any) -> Any:
        controller = plan.agent.policy(learner)
        if not all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(controller)):
            raise TypeError(
                "An agent's policy must be a pytree with its weights as leaves, so that they can "
                "be saved. Return jax.tree_util.Partial(function, weights), not a closure."
            )
        return controller

    return jax.eval_shape(policy, plan.agent_shapes())
