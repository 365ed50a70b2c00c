"""From the arguments of `train` to a complete, checked plan."""

import dataclasses
import warnings
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcombat.agents.protocol import Agent
from jaxcombat.checks import (
    require_count,
    require_known,
    require_range,
    require_scalar,
    require_seed,
)
from jaxcombat.env.env import Env, require_env
from jaxcombat.store.plan import Plan, Schedule, task_of
from jaxcombat.training import presets

Value = TypeVar("Value")

SCHEDULE_SETTINGS = tuple(field.name for field in dataclasses.fields(Schedule))


def make_plan(learner: str | Agent, env: Env, seed: int, settings: dict) -> Plan:
    require_env(env)
    require_seed(seed)
    agent = presets.learner_from(learner)
    _require_protocol(agent)
    fields: tuple = dataclasses.fields(agent) if dataclasses.is_dataclass(agent) else ()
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
    return Plan(agent, env, int(seed), schedule, settings.get("hook"))


def _require_protocol(agent: object) -> None:
    if isinstance(agent, type):
        raise TypeError(f"Pass an instance of the agent, as in {agent.__name__}().")
    if missing := [
        name for name in ("init", "act", "update", "policy") if not hasattr(agent, name)
    ]:
        raise TypeError(
            f"An agent is one of {list(presets.AGENTS)} or has init, act, update and policy. "
            f"This {type(agent).__name__} lacks {', '.join(missing)}."
        )


def _schedule(agent: Agent, env: Env, settings: dict) -> Schedule:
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


def changed(value: Value, settings: dict) -> Value:
    """A dataclass with those of the settings that are its fields."""
    kinds = {field.name: field.type for field in dataclasses.fields(value)}  # type: ignore[arg-type]
    changes = {k: _as_type(k, v, kinds[k]) for k, v in settings.items() if k in kinds}
    return dataclasses.replace(value, **changes)  # type: ignore[type-var]


def _as_type(name: str, value: Any, kind: object) -> Any:
    """Takes 1e6 for a count and 1 for a rate, so that equal settings compile and compare alike."""
    if kind is float:
        require_range(name, value, ends="[]")
        require_scalar(name, value)
        return float(value)
    if kind is int and isinstance(value, float | np.number) and float(value).is_integer():
        return int(value)
    return value
