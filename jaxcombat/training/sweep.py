"""From `train`'s arrays of seeds, settings and environments to one plan for each member."""

import dataclasses
import functools
from collections.abc import Iterable

import jax
import numpy as np

from jaxcombat.agents.protocol import Agent
from jaxcombat.checks import require_seed
from jaxcombat.env.labels import differences
from jaxcombat.store.plan import Plan
from jaxcombat.training.plan import SCHEDULE_SETTINGS, make_plan
from jaxcombat.training.presets import learner_from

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
    agent: str | Agent, env: object, seed: object, settings: dict
) -> tuple[list[Plan], list[str]]:
    """The members' plans, and labels that are equal where only the seed differs."""
    if isinstance(seed, jax.Array) and (seed.dtype, seed.shape) == (np.uint32, (2,)):
        raise TypeError("seed is a whole number or a list of them, not a JAX key.")
    given: dict = {"seed": seed, "env": env} | settings
    values, places = _broadcast(swept(agent, env, seed, settings))
    names = [name for name in values if name != "seed"]

    @functools.cache
    def plan_at(place: tuple[int, ...]) -> Plan:
        chosen = given | {name: values[name][i] for name, i in zip(names, place, strict=True)}
        own = {name: chosen[name] for name in settings}
        return make_plan(agent, chosen["env"], 0, own)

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
        if name in _OF_DEFAULT_OPTIMISER and getattr(first.agent, "optimizer", None):
            raise ValueError(f"{name} has no effect beside your own optimizer, so cannot be swept.")
        if name != "env" and (name in SCHEDULE_SETTINGS or name not in leaves):
            own = dataclasses.is_dataclass(first.agent) and not leaves
            hint = " Make your agent a flax.struct.PyTreeNode to sweep its numbers." * own
            raise ValueError(
                f"{name} is part of the compiled program, so it must be one value for all members "
                f"of a batch.{hint}"
            )
