"""From the arguments of `train` to a complete, checked plan for each member."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcombat.agents import DQN, PPO, TD3, Agent
from jaxcombat.agents.settings import Learning, pace
from jaxcombat.agents.td3 import SLOWING_STEPS
from jaxcombat.arena.evaluation import evaluate
from jaxcombat.checks import (
    look_up,
    require_count,
    require_known,
    require_range,
    require_scalar,
    require_seed,
)
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.labels import differences
from jaxcombat.pilots import PILOTS, Genetic
from jaxcombat.store.plan import Plan, Schedule, task_of
from jaxcombat.training import length

AGENTS: dict[str, Agent] = {
    "td3-lstm": TD3(),
    "td3": TD3(memory_size=0),
    "dqn": DQN(),
    "dqn-ekf": DQN(update_rule="ekf"),
    "ppo": PPO(),
}

# Named groups of settings, by the learner's class.
PRESETS: dict[type, dict[str, dict]] = {
    DQN: {
        "paper": {
            # Table 1 of the DQN-EKF paper, and its 6,000 episodes at their longest.
            "buffer_size": 20_000,
            "discount": 0.9,
            "batch_size": 64,
            "learning_rate": 0.008,
            "epsilon_start": 0.95,
            "epsilon_end": 0.01,
            "steps": 6000 * 250,
            # Its method: one fight, plain DQN and a full covariance.
            "num_envs": 1,
            "reward_scale": 1.0,
            "n_step": 1,
            "double_q": False,
            "exploration_hold": 1.0,
            "target_rate": 1.0,
            "covariance": "full",
            # Ours, since it gives none.
            "hidden_sizes": (16, 16),
            "target_period": 100,
            "warmup_steps": 500,
            "epsilon_steps": 600 * 250,
            "observation_noise": 3.0,
            "forgetting": 0.01,
            "log_every": 5000,
            "evaluate_every": 25_000,
        }
    },
}


def learner_from(agent: str | Agent) -> Agent:
    return look_up("learner", agent, AGENTS) if isinstance(agent, str) else agent


def default_num_envs() -> int:
    return 256 if jax.default_backend() == "cpu" else 4096


Value = TypeVar("Value")

SCHEDULE_SETTINGS = tuple(field.name for field in dataclasses.fields(Schedule))


def make_plan(
    learner: str | Agent, env: Env, seed: int, settings: dict, earlier: dict | None = None
) -> Plan:
    """`earlier` are the defaults that a stored run began with, which take the place of today's."""
    require_env(env)
    require_seed(seed)
    agent = learner_from(learner)
    _require_protocol(agent)
    fields: tuple = dataclasses.fields(agent) if dataclasses.is_dataclass(agent) else ()
    own_names = [field.name for field in fields if field.name not in SCHEDULE_SETTINGS]
    for name in settings:
        require_known("setting", name, [*own_names, *SCHEDULE_SETTINGS, "preset", "hook", "seed"])
    if "preset" in settings:
        presets: dict[str, dict] = {"default": {}} | PRESETS.get(type(agent), {})
        settings = look_up("preset", settings["preset"], presets) | settings

    unset = [field.name for field in fields if _is_default(agent, field)]
    earlier = {k: v for k, v in (earlier or {}).items() if k in (*unset, *SCHEDULE_SETTINGS)}
    schedule = _schedule(agent, env, settings, earlier)
    suited = _suited(agent, env, schedule, chosen={*own_names} - {*unset} | {*settings, *earlier})
    earlier = suited | earlier
    if changes := {name: v for name, v in (earlier | settings).items() if name in own_names}:
        agent = changed(agent, changes)
    if hasattr(agent, "configure"):
        agent = agent.configure(task_of(env, schedule.num_envs))
    return Plan(agent, env, int(seed), schedule, settings.get("hook"))


def _suited(agent: Agent, env: Env, schedule: Schedule, chosen: set[str]) -> dict:
    """The defaults that depend on the reward or the opponent, which a learner never sees."""
    stretch = pace(schedule.num_envs) ** 0.7
    suited: dict[str, float] = {}
    # A far horizon makes a pilot careful. `shaped` allows any, but others may pay for stalling.
    if type(agent) in (PPO, TD3) and length.asks_only_for_wins(env):
        is_farther = type(agent) is PPO and not schedule.curriculum_steps
        if not chosen & {"discount", "foresight_steps"}:
            suited |= {"discount": 0.994 if is_farther else 0.99, "foresight_steps": 2e6 * stretch}
    # PPO must still explore, and still learn quickly, when the real opponent comes.
    if type(agent) is PPO and schedule.curriculum_steps:
        suited |= {"trace_decay": 0.9, "entropy_weight": 0.003}
        if "learning_rate" not in chosen:
            suited["slowing_steps"] = 3e6 * stretch
    # TD3 finds its way round a hard opponent more often with steadier targets.
    rates = {"learning_rate", "target_rate", "slowing_steps"}
    if type(agent) is TD3 and schedule.curriculum_steps and not chosen & rates:
        suited |= {"target_rate": 0.25, "slowing_steps": SLOWING_STEPS * pace(schedule.num_envs)}
    return {name: value for name, value in suited.items() if name not in chosen}


def _is_default(agent: object, field: dataclasses.Field) -> bool:
    value = getattr(agent, field.name)
    is_plain = isinstance(value, int | float | str | tuple | None)
    return isinstance(agent, Learning) and is_plain and value == field.default


def _require_protocol(agent: object) -> None:
    if isinstance(agent, type):
        raise TypeError(f"Pass an instance of the agent, as in {agent.__name__}().")
    if missing := [
        name for name in ("init", "act", "update", "policy") if not hasattr(agent, name)
    ]:
        raise TypeError(
            f"An agent is one of {list(AGENTS)} or has init, act, update and policy. "
            f"This {type(agent).__name__} lacks {', '.join(missing)}."
        )


def _schedule(agent: Agent, env: Env, settings: dict, earlier: dict) -> Schedule:
    given = earlier | settings
    num_envs = _as_type("num_envs", given.get("num_envs", default_num_envs()), int)
    require_count("num_envs", num_envs)
    # Where the game itself moves on, a level score does not mean that learning has ended.
    moves = given.get("self_play") or "hook" in given or given.get("adversary", "none") != "none"
    stop_early = given.get("stop_early", not (moves or "steps" in given))
    unit = length.unit(num_envs)
    defaults = Schedule(
        steps=unit * (length.MOST_UNITS if stop_early else length.USUAL_UNITS),
        stop_early=stop_early,
        num_envs=num_envs,
        log_every=unit,
        evaluate_every=unit,
        thin_evaluations="evaluate_every" not in settings,
        evaluation_episodes=1024,
        curriculum_steps=0,
        adversary="none",
        self_play=False,
        pool_size=8,
        pool_share=0.3,
        snapshot_every=2 * unit,
        checkpoint_seconds=60.0,
    )
    length_given = {"stop_early": False} if "steps" in settings else {}
    schedule = changed(defaults, earlier | length_given | settings).checked()
    if not given.keys() & {"curriculum_steps", "hook"} and _needs_curriculum(
        agent, env, stop_early
    ):
        units = length.CURRICULUM_UNITS // (2 if type(agent) is PPO else 1)
        schedule = dataclasses.replace(schedule, curriculum_steps=units * unit)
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


def _needs_curriculum(agent: Agent, env: Env, is_open_ended: bool) -> bool:
    """Against an opponent that outflies `expert`, a beginner only learns to keep away."""
    if type(env.opponent) is Genetic:
        return is_open_ended or type(agent) in (PPO, TD3)
    if type(env.opponent) in map(type, PILOTS.values()) or not is_open_ended:
        return False  # a run of a set length is spent as its user asked
    rates = evaluate("expert", env, episodes=256, seed=0).rates
    return rates["LOSS"] > max(2 * rates["WIN"], 0.5)


def changed(value: Value, settings: dict) -> Value:
    """A dataclass with those of the settings that are its fields."""
    kinds = {field.name: field.type for field in dataclasses.fields(value)}  # type: ignore[arg-type]
    changes = {k: _as_type(k, v, kinds[k]) for k, v in settings.items() if k in kinds}
    return dataclasses.replace(value, **changes)  # type: ignore[type-var]


def _as_type(name: str, value: Any, kind: object) -> Any:
    """Takes 1e6 for a count and 1 for a rate, so that equal settings compile and compare alike."""
    if kind in (float, "float"):
        require_range(name, value, ends="[]")
        require_scalar(name, value)
        return float(value)
    if kind in (int, "int") and isinstance(value, float | np.number) and float(value).is_integer():
        return int(value)
    return value


MAX_MEMBERS = 4096
_OF_DEFAULT_OPTIMISER = ("learning_rate", "max_gradient_norm")


def _is_many(value: object) -> bool:
    # By exact type, since an optax optimiser is a named tuple.
    return type(value) in (list, tuple, range) or getattr(value, "ndim", 0) > 0


def swept(agent: str | Agent, env: object, seed: object, settings: dict) -> dict:
    """The arguments that hold several values. A setting such as `hidden_sizes` is just one."""
    agent = learner_from(agent)
    numbers = {k: v for k, v in settings.items() if not _is_many(getattr(agent, k, None))}
    return {k: v for k, v in ({"seed": seed, "env": env} | numbers).items() if _is_many(v)}


def make_plans(
    agent: str | Agent, env: object, seed: object, settings: dict, earlier: dict | None = None
) -> tuple[list[Plan], list[str]]:
    """The members' plans, and labels that are equal where only the seed differs."""
    if isinstance(seed, jax.Array) and (seed.dtype, seed.shape) == (np.uint32, (2,)):
        raise TypeError("seed is a whole number or a list of them, not a JAX key.")
    given: dict = {"seed": seed, "env": env} | settings
    values, places = _broadcast(swept(agent, env, seed, settings))
    names, shared = [name for name in values if name != "seed"], dict(earlier or {})

    @functools.cache
    def plan_at(place: tuple[int, ...]) -> Plan:
        chosen = given | {name: values[name][i] for name, i in zip(names, place, strict=True)}
        own = {name: chosen[name] for name in settings}
        plan = make_plan(agent, chosen["env"], 0, own, shared)
        shared.setdefault(
            "curriculum_steps", plan.schedule.curriculum_steps
        )  # the first's, for all
        return plan

    def plan_of(member: dict[str, int]) -> Plan:
        own_seed = values["seed"][member["seed"]] if "seed" in values else seed
        require_seed(own_seed)
        plan = plan_at(tuple(member[name] for name in names))
        return dataclasses.replace(plan, seed=int(own_seed))  # type: ignore[arg-type]

    def label_of(member: dict[str, int]) -> str:
        words = [f"{name}={values[name][member[name]]!r}" for name in names if name != "env"]
        return ", ".join(changes[member.get("env", 0)] + words) or plans[0].learner

    plans = [plan_of(member) for member in places]
    _require_alike(plans, names)
    changes = differences(values.get("env", [env]))
    return plans, [label_of(member) for member in places]


def _broadcast(arrays: dict) -> tuple[dict[str, list], list[dict[str, int]]]:
    """Each argument's values as a flat list, and each member's place in those lists."""
    grids = {name: _as_grid(array) for name, array in arrays.items()}
    shapes = {name: grid.shape for name, grid in grids.items()}
    try:
        count = int(np.prod(np.broadcast_shapes(*shapes.values())))
    except ValueError:
        raise ValueError(
            f"Arrays of seeds and settings are paired as NumPy broadcasts them, and {shapes} do "
            "not fit. For every combination, give one of them as a column: [[0.001], [0.003]]."
        ) from None
    if not 1 <= count <= MAX_MEMBERS:
        raise ValueError(f"A batch has 1 to {MAX_MEMBERS:,} members, but {shapes} give {count:,}.")
    places = np.broadcast(*(np.arange(grid.size).reshape(grid.shape) for grid in grids.values()))
    members = [dict(zip(grids, map(int, place), strict=True)) for place in places]
    return {name: grid.ravel().tolist() for name, grid in grids.items()}, members


def _as_grid(array: Iterable) -> np.ndarray:
    if isinstance(array, range):
        array = array[: MAX_MEMBERS + 1]  # enough to be refused
    if hasattr(array, "dtype"):
        array = np.asarray(array)
        # Through text, so that float32's 0.001 is the 0.001 of a run by itself.
        array = array.astype(str).astype(float) if array.dtype.kind == "f" else array
    grid = np.array(array, object)
    return np.vectorize(lambda v: v.item() if hasattr(v, "item") else v, [object])(grid)


def _require_alike(plans: list[Plan], names: list[str]) -> None:
    """One program serves all members, so they may differ only in the values of its inputs."""

    def form(part: object) -> tuple:
        leaves, structure = jax.tree.flatten(part)
        return structure, [np.shape(leaf) for leaf in leaves]

    first = plans[0]
    if any(form(plan.env) != form(first.env) for plan in plans):
        raise ValueError(
            "The environments of a batch may differ only in numbers, as `env.replace(range=900)` "
            "or a reward's weights do. Write those as floats, 1.0 and not 1. Train other "
            "environments in calls of their own."
        )
    paths = jax.tree.leaves_with_path(first.agent)
    leaves = {getattr(path[0], "name", None) for path, _ in paths if path}
    for name in names:
        if name in _OF_DEFAULT_OPTIMISER and hasattr(getattr(first.agent, "optimizer", 0), "init"):
            raise ValueError(f"{name} has no effect beside your own optimizer, so cannot be swept.")
        if name != "env" and (name in SCHEDULE_SETTINGS or name not in leaves):
            own = dataclasses.is_dataclass(first.agent) and not leaves
            hint = " Make your agent a flax.struct.PyTreeNode to sweep its numbers." * own
            raise ValueError(
                f"{name} is part of the compiled program, so it must be one value for all members "
                f"of a batch.{hint}"
            )
