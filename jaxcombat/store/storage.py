"""What a run's folder holds: writing it down, checking that it is this run's, and reading it."""

import dataclasses
import platform
import warnings
from importlib.metadata import version
from typing import NamedTuple

import jax
import numpy as np

from jaxcombat.agents.protocol import Agent
from jaxcombat.agents.settings import Learning
from jaxcombat.env.env import make
from jaxcombat.env.parts import as_pilot
from jaxcombat.env.settings import FLIGHTS
from jaxcombat.parts.tracing import Absent
from jaxcombat.store.describe import Arrays, decode, differences, encode, user_code
from jaxcombat.store.fingerprint import OTHER_VALUES, change, fingerprint, is_proven
from jaxcombat.store.folder import (
    ARRAYS,
    CHECKPOINT,
    METRICS,
    PLAN_ENTRIES,
    POLICY,
    SETTINGS,
    Folder,
    Row,
)
from jaxcombat.store.migrations import defaults_before_format_3
from jaxcombat.store.plan import Plan, Schedule
from jaxcombat.version import VERSION

# These do not change what is learned, so a resume may choose them anew.
_FREE = ("steps", "stop_early", "checkpoint_seconds")
_KINDS = ("type", "user_code")  # the entry that names a built-in class, or a user's
# The parts that may be a user's code. Without the first two there is no policy.
_POLICY_PARTS = ("agent", "observation")
_GAME_PARTS = (*FLIGHTS, "bounds", "rule")
CODE_PARTS = (*_POLICY_PARTS, "reward", "opponent", "start", "deviations", *_GAME_PARTS, "hook")


class Papers(NamedTuple):
    settings: dict  # the contents of run.json
    arrays: Arrays  # those that it names


def describe(plan: Plan) -> Papers:
    arrays: Arrays = {}
    versions = {"jaxcombat": VERSION, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    settings = {
        "seed": plan.seed,
        "precision": plan.env.dtype.name,
        **{name: encode(getattr(plan, name), arrays, name) for name in ("agent", "env", "hook")},
        "schedule": {name: encode(v, arrays, name) for name, v in vars(plan.schedule).items()},
        "device": jax.devices()[0].device_kind,
        "versions": versions,
    }
    return Papers(settings, arrays)


def _parts(settings: dict) -> dict:
    return {**settings["env"], "agent": settings["agent"], "hook": settings["hook"]}


def papers_for(folder: Folder, plan: Plan) -> Papers:
    """What would make a locked folder this plan's. One that holds another run is refused."""
    settings, arrays = describe(plan)
    stored = folder.read_settings() if folder.has(SETTINGS) else settings
    both = _parts(stored), _parts(settings)
    code = [name for name in CODE_PARTS if any(user_code(parts.get(name)) for parts in both)]
    changes = differences(_identity(stored, stored), _identity(settings, stored))
    for name in () if changes else code:
        arrays |= fingerprint(plan, name)
    if folder.has(CHECKPOINT) and not changes:
        changes = _changed_arrays(folder.read_arrays(ARRAYS), arrays, code)
    if changes:
        raise FileExistsError(
            f"{folder.path} holds another run: {'; '.join(changes[:4])}. "
            "Choose a new folder, or resume that run with its own settings."
        )
    if folder.has(POLICY) and not folder.has(CHECKPOINT):
        raise FileExistsError(f"{folder.path} holds a policy but no checkpoint to resume from.")
    steps = plan.schedule.steps
    if stored["schedule"]["stop_early"] == plan.schedule.stop_early:  # or one is a mere limit
        steps = max(stored["schedule"]["steps"], steps)
    latest = {"env": settings["env"], "schedule": settings["schedule"] | {"steps": steps}}
    return Papers(stored | latest, arrays)


def earlier_defaults(folder: Folder, agent: object) -> dict:
    """What a call that resumes this run must assume, where it would now decide otherwise."""
    if not folder.has(SETTINGS):
        return {}
    stored = folder.read_settings()
    with folder.reading(SETTINGS):
        defaults = {"curriculum_steps": stored["schedule"]["curriculum_steps"]}
        if stored["versions"]["jaxcombat"].startswith(("0.1.", "0.2.")):
            by_class = defaults_before_format_3(stored)
            for kind in (Schedule, *type(agent).__mro__):
                defaults |= by_class.get(kind.__name__, {})
    return defaults


def write_papers(folder: Folder, papers: Papers) -> None:
    if not folder.has(SETTINGS):  # by which a folder is known, so it comes first
        folder.write_settings(papers.settings)
    folder.write_arrays(ARRAYS, papers.arrays)
    folder.write_settings(papers.settings)


def _identity(settings: dict, stored: dict) -> dict:
    schedule = {k: v for k, v in settings["schedule"].items() if k not in _FREE}
    # Before format 3 a trained opponent was not stored, and only its values tell it again.
    is_known = "policy" not in user_code(stored["env"].get("opponent"))
    env = {name: part for name, part in settings["env"].items() if is_known or name != "opponent"}
    # A subclass of a built-in learner has gained settings since earlier releases stored it.
    agent = {k: v for k, v in settings["agent"].items() if k in stored["agent"] or k in _KINDS}
    entries = {"agent": agent, "env": env, "schedule": schedule}
    return {name: settings[name] for name in PLAN_ENTRIES} | entries


def _changed_arrays(stored: Arrays, present: Arrays, code: list[str]) -> list[str]:
    changes = [f"the {name} {how}" for name in code if (how := change(name, stored, present))]
    changes += [
        f"{name} has other values"
        for name, old in stored.items()
        if not name.startswith(("probe.", "digest.")) and not np.array_equal(old, present[name])
    ]
    unproven = [name for name in code if not is_proven(name, stored, present)]
    if unproven and not changes:
        warnings.warn(
            f"jaxcombat cannot tell for certain that your {' and '.join(unproven)} is the run's "
            "own, since it was traced under other releases of the libraries. It gives the same "
            "values on samples, which would not show a change to a rare branch or an optimiser.",
            stacklevel=2,
        )
    return changes


def read_plan(folder: Folder, code: dict) -> tuple[Plan, list[str]]:
    """The stored plan with the user's `code` put back, and the parts that are not the run's own."""
    settings = folder.read_settings()
    if not folder.has(POLICY):
        raise FileNotFoundError(f"{folder.path} has no policy yet. Train again to resume it.")
    arrays, stored = folder.read_arrays(ARRAYS), _parts(settings)
    with folder.reading(SETTINGS):
        needed = [name for name in CODE_PARTS if user_code(stored[name])]
        parts = {name: decode(part, arrays) for name, part in stored.items() if name not in needed}
        rule = decode(stored["rule"] | {"referee": None}, arrays)
        schedule = Schedule(**{k: decode(v, arrays) for k, v in settings["schedule"].items()})
    if "flight" in code:
        code = dict.fromkeys(set(FLIGHTS) & set(needed) or FLIGHTS, code["flight"]) | code
    given = {name: code[name] for name in needed if name in code}
    absent = [name for name in needed if name not in code]
    parts |= {name: _stand_in(folder, name, user_code(stored[name])) for name in absent} | given
    agent, hook, own_rule = parts.pop("agent"), parts.pop("hook"), parts.pop("rule")
    env = make(**parts, rule=rule).replace(rule=own_rule)
    for name in code.keys() - {"flight", *needed}:
        if name != "opponent" or not _is_same(as_pilot(code[name], env), env.opponent):
            raise ValueError(
                f"The run's {name} is built in, so load needs no {name}=. To fly with another, "
                "use run.env.replace."
            )
    plan = Plan(agent, env, settings["seed"], schedule, hook)
    if hasattr(agent, "configure"):
        plan = dataclasses.replace(plan, agent=_sized_as_stored(plan, stored["agent"], arrays))
    # A hook acts on the whole environment, so it can be judged only when that is complete.
    checked = [name for name in given if not (name == "hook" and absent)]
    return plan, absent + [name for name in checked if _is_changed(plan, name, arrays)]


def _is_same(first: object, second: object) -> bool:
    leaves, structures = zip(*map(jax.tree.flatten, (first, second)), strict=True)
    return len(set(structures)) == 1 and all(map(np.array_equal, *leaves))


def _stand_in(folder: Folder, part: str, names: list[str]) -> Absent | str:
    message = (
        f"The run's {part} is your own code ({', '.join(names)}), which is never stored. "
        f"Pass it back with jaxcombat.load({str(folder.path)!r}, {part}=...)."
    )
    if part in _POLICY_PARTS:
        raise ValueError(message)
    if part == "reward":
        warnings.warn(f"{message} Until then, returns are those of 'shaped'.", stacklevel=6)
        return "shaped"
    return Absent(message)


def _is_changed(plan: Plan, part: str, arrays: Arrays) -> bool:
    how = change(part, arrays, fingerprint(plan, part))
    if how is None:
        return False
    message = f"This {part} {how} than the one that the run was trained with."
    if part == "observation" or (part == "agent" and how == OTHER_VALUES):
        raise ValueError(message)
    warnings.warn(f"{message} The run can fly with it, but cannot resume.", stacklevel=6)
    return True


def _sized_as_stored(plan: Plan, stored: dict, arrays: Arrays) -> Agent:
    """A built-in agent around the user's networks takes all its other settings from the run."""
    agent = plan.agent
    if isinstance(agent, Learning) and type(agent).__name__ in map(stored.get, _KINDS):
        plain = {name: v for name, v in stored.items() if name not in _KINDS and not user_code(v)}
        if "optimizer" not in stored and isinstance(agent.optimizer, str):
            plain["optimizer"] = "adam"  # as in any subclass that was stored before format 3
        agent = dataclasses.replace(agent, **{k: decode(v, arrays) for k, v in plain.items()})  # type: ignore[type-var]
    return agent.configure(plan.task)  # type: ignore[attr-defined]


def write_progress(
    folder: Folder, rows: list[Row], checkpoint: object, controller: object, iteration: int
) -> None:
    # In this order, so that a kill never leaves a file ahead of those that it needs.
    folder.write_metrics(rows)
    folder.write_tree(CHECKPOINT, checkpoint)
    folder.write_tree(POLICY, {"controller": controller, "iteration": np.int32(iteration)})


def read_policy(folder: Folder, plan: Plan) -> tuple[object, int]:
    """The controller, and the iteration at which it was saved."""
    like = {"controller": plan.controller_shapes(), "iteration": np.int32(0)}
    stored = folder.read_tree(POLICY, like)
    return stored["controller"], int(stored["iteration"])  # type: ignore[call-overload]


def read_rows(folder: Folder, steps: int) -> list[Row]:
    """Up to so many steps. Any later rows are of work that a kill lost."""
    rows = [row for row in folder.read_metrics() if row["steps"] <= steps]
    if rows and rows[-1]["steps"] < steps:
        raise ValueError(
            f"{folder.path / METRICS} ends at {rows[-1]['steps']:,} of {steps:,} steps. Restore "
            "it, or empty it to open the run without its history."
        )
    return rows
