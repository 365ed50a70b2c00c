"""Which plan a folder belongs to: writing that down, checking it, and reading it back."""

import dataclasses
import platform
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from jaxcombat.env.parts import Absent
from jaxcombat.env.scenarios import make
from jaxcombat.store import probe
from jaxcombat.store.describe import Arrays, decode, differences, encode, user_code
from jaxcombat.store.folder import ARRAYS, CHECKPOINT, PLAN_ENTRIES, POLICY, SETTINGS, Folder
from jaxcombat.training.plan import Plan, Schedule
from jaxcombat.version import VERSION

# These do not change what is learned, so a resume may choose them anew.
_FREE = ("steps", "checkpoint_seconds")
# The parts that may be a user's code. Without the first two there is no policy.
CODE_PARTS = ("agent", "observation", "reward", "opponent", "start", "deviations", "hook")
_POLICY_PARTS = CODE_PARTS[:2]


def describe(plan: Plan) -> tuple[dict[str, Any], Arrays]:
    """The contents of run.json, and the arrays that it names."""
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
    return settings, arrays


def _parts(settings: dict[str, Any]) -> dict[str, Any]:
    return {**settings["env"], "agent": settings["agent"], "hook": settings["hook"]}


def claim(folder: Folder, plan: Plan) -> Callable[[], None]:
    """Refuse a locked folder that holds another run. The result, called, makes it this plan's."""
    settings, arrays = describe(plan)
    for name, part in _parts(settings).items():
        if user_code(part):
            arrays[f"probe.{name}"] = probe.response(plan, name)
    if folder.has(SETTINGS):
        stored = folder.read_settings()
        _require_same(folder, stored, settings, arrays)
        if folder.has(POLICY) and not folder.has(CHECKPOINT):
            raise FileExistsError(f"{folder.path} holds a policy but no checkpoint to resume from.")
        steps = max(stored["schedule"]["steps"], plan.schedule.steps)
        settings = stored | {"schedule": settings["schedule"] | {"steps": steps}}

    def write() -> None:
        folder.write_settings(settings)
        if not folder.has(ARRAYS):
            folder.write_arrays(ARRAYS, arrays)

    return write


def _require_same(folder: Folder, stored: dict, wanted: dict, arrays: Arrays) -> None:
    def identity(settings: dict) -> dict:
        schedule = {k: v for k, v in settings["schedule"].items() if k not in _FREE}
        return {name: settings[name] for name in PLAN_ENTRIES} | {"schedule": schedule}

    changes = differences(identity(stored), identity(wanted))
    if not changes and folder.has(ARRAYS):
        for name, old in folder.read_arrays(ARRAYS).items():
            is_same = probe.agrees if name.startswith("probe.") else np.array_equal
            if not is_same(old, arrays[name]):
                changes.append(f"the {name.rpartition('.')[2]} gave other values")
    if changes:
        raise FileExistsError(
            f"{folder.path} holds another run: {'; '.join(changes[:4])}. "
            "Choose a new folder, or resume that run with its own settings."
        )


def read_plan(folder: Folder, code: dict[str, Any]) -> tuple[Plan, list[str]]:
    """The stored plan with the user's `code` put back, and the parts that are not the run's own."""
    settings = folder.read_settings()
    if not folder.has(POLICY):
        raise FileNotFoundError(f"{folder.path} has no policy yet. Train again to resume it.")
    arrays, stored = folder.read_arrays(ARRAYS), _parts(settings)
    with folder.reading(SETTINGS):
        needed = [name for name in CODE_PARTS if user_code(stored[name])]
        parts = {name: decode(part, arrays) for name, part in stored.items() if name not in needed}
        schedule = Schedule(**{k: decode(v, arrays) for k, v in settings["schedule"].items()})
    if unused := [name for name in code if name not in needed]:
        raise ValueError(
            f"The run's {unused[0]} is built in, so load needs no {unused[0]}=. To fly with "
            "another, use run.env.replace."
        )
    absent = [name for name in needed if name not in code]
    parts |= {name: _stand_in(folder, name, user_code(stored[name])) for name in absent} | code
    agent, hook = parts.pop("agent"), parts.pop("hook")
    plan = Plan(agent, make(**parts), settings["seed"], schedule, hook)
    if hasattr(agent, "configure"):
        plan = dataclasses.replace(plan, agent=_sized_as_stored(plan, stored["agent"], arrays))
    # A hook acts on the whole environment, so it can be judged only when that is complete.
    checked = [name for name in code if not (name == "hook" and absent)]
    return plan, absent + [name for name in checked if _is_changed(plan, name, arrays)]


def _stand_in(folder: Folder, part: str, names: list[str]) -> Any:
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
    if probe.agrees(arrays[f"probe.{part}"], probe.response(plan, part)):
        return False
    message = f"This {part} gives other values than the one that the run was trained with."
    if part in _POLICY_PARTS:
        raise ValueError(message)
    warnings.warn(f"{message} The run can fly with it, but cannot resume.", stacklevel=6)
    return True


def _sized_as_stored(plan: Plan, stored: dict[str, Any], arrays: Arrays) -> Any:
    """A built-in agent around the user's networks takes all its other settings from the run."""
    agent: Any = plan.agent
    if stored.get("type") == type(agent).__name__:
        plain = {name: v for name, v in stored.items() if name != "type" and not user_code(v)}
        agent = dataclasses.replace(agent, **{k: decode(v, arrays) for k, v in plain.items()})
    return agent.configure(plan.task)
