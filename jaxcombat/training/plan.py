"""From the arguments of `train` to a complete, checked plan."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from jaxcombat.agents.protocol import Agent, Task
from jaxcombat.checks import require_count, require_known, require_range, require_scalar
from jaxcombat.env.env import Env
from jaxcombat.pilots import Policy
from jaxcombat.training import presets
from jaxcombat.training.hooks import Adversary, Curriculum
from jaxcombat.training.loop import Hook, task_of
from jaxcombat.training.self_play import SelfPlay


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The loop's settings. Steps count every fight's, and are rounded up to whole iterations."""

    steps: int
    """Fight-steps to train for, in all."""
    num_envs: int
    """Fights flown side by side."""
    log_every: int
    """Steps between rows of metrics."""
    evaluate_every: int
    """Steps between evaluations without exploration noise."""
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

    def checked(self) -> "Schedule":
        most = self.num_envs * (2**31 - 1)  # iterations are counted in int32
        for name in ("steps", "log_every", "evaluate_every", "snapshot_every"):
            require_count(name, getattr(self, name), 1, most)
        require_count("curriculum_steps", self.curriculum_steps, 0, most)
        require_count("evaluation_episodes", self.evaluation_episodes)
        require_known("adversary", self.adversary, ("none", "gradient", "exact"))
        if not isinstance(self.self_play, bool):
            raise TypeError(f"self_play must be True or False, not {self.self_play!r}.")
        require_count("pool_size", self.pool_size, 1, 1024)
        require_range("pool_share", self.pool_share, 0, 1, "[]")
        require_range("checkpoint_seconds", self.checkpoint_seconds, 0, ends="[]")
        return self


SCHEDULE_SETTINGS = tuple(field.name for field in dataclasses.fields(Schedule))


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that decides the result of a run."""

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
        return presets.name_of(self.agent)

    def with_seed(self, seed: int) -> "Plan":
        require_count("seed", seed, 0, 2**32 - 1)
        return dataclasses.replace(self, seed=int(seed))

    @property
    def keys(self) -> np.ndarray:
        """[2, 2] uint32, for training and its evaluations. No `jax.random.key` gives either."""
        return np.random.SeedSequence(self.seed).generate_state(4).reshape(2, 2)

    def agent_shapes(self) -> Any:
        return jax.eval_shape(lambda: self.agent.init(jax.random.key(0), self.task))

    def controller_shapes(self, agent_shapes: Any = None) -> Any:
        def policy(learner: Any) -> Any:
            controller = self.agent.policy(learner)
            if not all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(controller)):
                raise TypeError(
                    "An agent's policy must be a pytree with its weights as leaves, so that they "
                    "can be saved. Return jax.tree_util.Partial(function, weights), not a closure."
                )
            return controller

        return jax.eval_shape(policy, self.agent_shapes() if agent_shapes is None else agent_shapes)

    def policy(self, controller: Any) -> Policy:
        return Policy(controller, self.env.observation, self.env.actions)

    def staged(self) -> tuple[Hook | None, Env]:
        """The hook and the environment that training uses."""
        hook, env, schedule = self.hook, self.env, self.schedule
        if schedule.self_play:
            pool = schedule.pool_size, schedule.iterations(schedule.snapshot_every)
            hook, env = SelfPlay.before(
                env, self.agent, self.controller_shapes(), *pool, schedule.pool_share
            )
        if schedule.curriculum_steps:
            hook, env = Curriculum.before(env, schedule.iterations(schedule.curriculum_steps), hook)
        if schedule.adversary != "none":
            hook, env = Adversary.before(env, self.agent, schedule.adversary == "exact", hook)
        return hook, env


def make_plan(agent: Any, env: Env, seed: int, settings: dict[str, Any]) -> Plan:
    if not isinstance(env, Env):
        raise TypeError(f"env must come from jaxcombat.make, but is {env!r}.")
    agent = presets.learner_from(agent)
    _require_protocol(agent)
    fields = dataclasses.fields(agent) if dataclasses.is_dataclass(agent) else ()
    own_names = [field.name for field in fields if field.name not in SCHEDULE_SETTINGS]
    for name in settings:
        require_known("setting", name, [*own_names, *SCHEDULE_SETTINGS, "preset", "hook", "seed"])
    if "preset" in settings:
        settings = presets.named(agent, settings["preset"]) | settings

    if changes := {name: settings[name] for name in own_names if name in settings}:
        agent = changed(agent, changes)
    schedule = _schedule(agent, env, settings)
    if hasattr(agent, "configure"):
        agent = agent.configure(task_of(env, schedule.num_envs))
    return Plan(agent, env, 0, schedule, settings.get("hook")).with_seed(seed)


def _require_protocol(agent: Any) -> None:
    if isinstance(agent, type):
        raise TypeError(f"Pass an instance of the agent, as in {agent.__name__}().")
    if missing := [
        name for name in ("init", "act", "update", "policy") if not hasattr(agent, name)
    ]:
        raise TypeError(
            f"An agent is one of {list(presets.AGENTS)} or has init, act, update and policy. "
            f"This {type(agent).__name__} lacks {', '.join(missing)}."
        )


def _schedule(agent: Any, env: Env, settings: dict[str, Any]) -> Schedule:
    default_envs = presets.num_envs(jax.default_backend())
    num_envs = _as_type("num_envs", settings.get("num_envs", default_envs), int)
    require_count("num_envs", num_envs)
    iterations, curriculum = presets.iterations(agent, env)
    defaults = Schedule(
        steps=iterations * num_envs,
        num_envs=num_envs,
        log_every=500 * num_envs,
        evaluate_every=1000 * num_envs,
        evaluation_episodes=1024,
        curriculum_steps=0 if "hook" in settings else curriculum * num_envs,
        adversary="none",
        self_play=False,
        pool_size=8,
        pool_share=0.3,
        snapshot_every=2000 * num_envs,
        checkpoint_seconds=60.0,
    )
    schedule = changed(defaults, settings).checked()
    if schedule.curriculum_steps >= schedule.steps:
        # It is not shortened to fit, since a larger `steps` must extend the same run.
        warnings.warn(
            f"All {schedule.steps:,} steps fall within curriculum_steps="
            f"{schedule.curriculum_steps:,}, so training meets only 'expert'.",
            stacklevel=5,
        )
    if "hook" in settings and (schedule.curriculum_steps or schedule.self_play):
        raise ValueError(
            "The curriculum and self-play are hooks too. Pass hook without curriculum_steps and "
            "self_play."
        )
    for name in ("pool_size", "pool_share", "snapshot_every"):
        if name in settings and not schedule.self_play:
            raise ValueError(f"{name} has no effect without self_play=True.")
    return schedule


def changed(value: Any, settings: dict[str, Any]) -> Any:
    """A dataclass with those of the settings that are its fields."""
    kinds = {field.name: field.type for field in dataclasses.fields(value)}
    changes = {k: _as_type(k, v, kinds[k]) for k, v in settings.items() if k in kinds}
    return dataclasses.replace(value, **changes)


def _as_type(name: str, value: Any, kind: Any) -> Any:
    """Takes 1e6 for a count and 1 for a rate, so that equal settings compile and compare alike."""
    if kind is float:
        require_range(name, value, ends="[]")
        require_scalar(name, value)
        return float(value)
    if kind is int and isinstance(value, float | np.number) and float(value).is_integer():
        return int(value)
    return value
