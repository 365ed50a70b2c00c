"""A plan: all that decides the result of a run, and so all that its folder must record."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcombat.agents import DQN, PPO, TD3, Agent, Task
from jaxcombat.checks import require_count, require_known, require_range
from jaxcombat.env.env import Env
from jaxcombat.pilots import Policy

# Replaces leaves of the environment, from (env, the agent's state, iteration), before each step.
Hook = Callable[[Env, Any, Array], Env]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The loop's settings. Steps count every fight's, and are rounded up to whole iterations."""

    steps: int
    """Fight-steps to train for, in all."""
    stop_early: bool
    """End sooner, once the evaluations have levelled off."""
    num_envs: int
    """Fights flown side by side."""
    log_every: int
    """Steps between rows of metrics."""
    evaluate_every: int
    """Steps between evaluations without exploration noise."""
    thin_evaluations: bool
    """Widen that gap as the run grows, so that eight fall in each doubling of its length."""
    evaluation_episodes: int
    """Episodes in each of those."""
    curriculum_steps: int
    """Steps against `expert` before the scenario's own opponent."""
    adversary: str
    """none, gradient or exact: who picks the deviations within the scenario's ball."""
    self_play: bool
    """Meet earlier versions of the learner too, and hard opponents more often."""
    pool_size: int
    """Earlier versions kept."""
    pool_share: float
    """The share of episodes against them."""
    snapshot_every: int
    """Steps between one version and the next."""
    checkpoint_seconds: float
    """Seconds between checkpoints."""

    def iterations(self, steps: int) -> int:
        return -(-steps // self.num_envs)

    def next_evaluation(self, iteration: int) -> int:
        gap = self.iterations(self.evaluate_every)
        if self.thin_evaluations:
            gap <<= (iteration // gap // 16).bit_length()
        return min(iteration + gap - iteration % gap, self.iterations(self.steps))

    def next_row(self, iteration: int) -> int:
        """The iteration at which the next row of metrics is due."""
        gap = self.iterations(self.log_every)
        return min(iteration + gap - iteration % gap, self.next_evaluation(iteration))

    def checked(self) -> "Schedule":
        most = self.num_envs * (2**31 - 1)  # iterations are counted in int32
        for name in ("steps", "log_every", "evaluate_every", "snapshot_every"):
            require_count(name, getattr(self, name), 1, most)
        require_count("curriculum_steps", self.curriculum_steps, 0, most)
        require_count("evaluation_episodes", self.evaluation_episodes)
        require_known("adversary", self.adversary, ("none", "gradient", "exact"))
        for name in ("stop_early", "thin_evaluations", "self_play"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        require_count("pool_size", self.pool_size, 1, 1024)
        require_range("pool_share", self.pool_share, 0, 1, "[]")
        require_range("checkpoint_seconds", self.checkpoint_seconds, 0, ends="[]")
        return self


def task_of(env: Env, num_envs: int) -> Task:
    space = env.action_space
    return Task(num_envs, len(env.observation_names), space.size, space.discrete, space.name)


@dataclasses.dataclass(frozen=True)
class Plan:
    agent: Agent
    env: Env
    seed: int
    schedule: Schedule
    hook: Hook | None = None

    @property
    def task(self) -> Task:
        return task_of(self.env, self.schedule.num_envs)

    @property
    def learner(self) -> str:
        """As `train` takes it, or the class's name for a user's own."""
        names: dict[type, str] = {
            TD3: "td3-lstm" if getattr(self.agent, "memory_size", 0) else "td3",
            DQN: "dqn-ekf" if getattr(self.agent, "update_rule", "") == "ekf" else "dqn",
            PPO: "ppo",
        }
        return names.get(type(self.agent), type(self.agent).__name__)

    def keys(self, count: int) -> np.ndarray:
        """[count, 2] uint32: one for training, and then those of its evaluations' fights."""
        return np.random.SeedSequence(self.seed).generate_state(2 * count).reshape(count, 2)

    def agent_shapes(self) -> object:
        return jax.eval_shape(lambda: self.agent.init(jax.random.key(0), self.task))

    def controller_shapes(self, agent_shapes: object = None) -> object:
        def policy(learner: object) -> object:
            controller = self.agent.policy(learner)
            if not all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(controller)):
                raise TypeError(
                    "An agent's policy must be a pytree with its weights as leaves, so that they "
                    "can be saved. Return jax.tree_util.Partial(function, weights), not a closure."
                )
            return controller

        return jax.eval_shape(policy, self.agent_shapes() if agent_shapes is None else agent_shapes)

    def policy(self, controller: object) -> Policy:
        return Policy(controller, self.env.observation, self.env.actions)
