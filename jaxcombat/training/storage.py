"""Which plan a folder belongs to: writing that down, checking it, and reading it back."""

import dataclasses
import platform
import warnings
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from jaxcombat.sim.env import Env
from jaxcombat.sim.parts import Absent
from jaxcombat.sim.scenarios import make
from jaxcombat.training import probe
from jaxcombat.training.describe import Arrays, decode, differences, encode, user_code
from jaxcombat.training.folder import ARRAYS, CHECKPOINT, PLAN_ENTRIES, POLICY, SETTINGS, Folder
from jaxcombat.training.plan import Plan, Schedule
from jaxcombat.version import VERSION

# These do not change what is learned, so a resume may choose them anew.
_FREE = ("steps", "checkpoint_seconds")


def describe(plan: Plan) -> tuple[dict[str, Any], Arrays]:
    """The contents of run.json, and the arrays that it names."""
    arrays: Arrays = {}
    libraries = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    settings = {
        "seed": plan.seed,
        "precision": plan.env.dtype.name,
        **{name: encode(getattr(plan, name), arrays, name) for name in ("agent", "env", "hook")},
        "schedule": {name: encode(v, arrays, name) for name, v in vars(plan.schedule).items()},
        "device": jax.devices()[0].device_kind,
        "versions": {"jaxcombat": VERSION, "python": platform.python_version()} | libraries,
    }
    return settings, arrays


def claim(folder: Folder, plan: Plan) -> None:
    """Make the folder this plan's, unless it holds anything else."""
    settings, arrays = describe(plan)
    arrays |= probe.responses(plan.env, [k for k, v in settings["env"].items() if user_code(v)])
    if user_code(settings["agent"].get("optimizer")):
        arrays["probe.optimizer"] = probe.optimizer_response(plan.agent.optimizer)  # type: ignore[attr-defined]
    if folder.has(SETTINGS):
        stored = folder.read_settings()
        _require_same(folder, stored, settings, arrays)
        if folder.has(POLICY) and not folder.has(CHECKPOINT):
            raise FileExistsError(f"{folder.path} holds a policy but no checkpoint to resume from.")
        steps = max(stored["schedule"]["steps"], plan.schedule.steps)
        settings = stored | {"schedule": settings["schedule"] | {"steps": steps}}
    else:
        folder.require_vacant()
    folder.write_settings(settings)
    if not folder.has(ARRAYS):
        folder.write_arrays(ARRAYS, arrays)


def _require_same(folder: Folder, stored: dict, wanted: dict, arrays: Arrays) -> None:
    def identity(settings: dict) -> dict:
        schedule = {k: v for k, v in settings["schedule"].items() if k not in _FREE}
        return {name: settings[name] for name in PLAN_ENTRIES} | {"schedule": schedule}

    changes = differences(identity(stored), identity(wanted))
    if not changes and folder.has(ARRAYS):
        for name, old in folder.read_arrays(ARRAYS).items():
            # Probes are computed, so another device may round them differently.
            tolerance = 1e-4 if name.startswith("probe.") else 0
            new = arrays[name]
            if old.shape != new.shape or not np.allclose(old, new, tolerance, tolerance, True):
                changes.append(f"the {name.rpartition('.')[2]} gave other values")
    if changes:
        raise FileExistsError(
            f"{folder.path} holds another run: {'; '.join(changes[:4])}. "
            "Choose a new folder, or resume that run with its own settings."
        )


def read_plan(folder: Folder, code: dict[str, Any]) -> tuple[Plan, list[str]]:
    """The stored plan with the user's `code` put back, and the parts that are still absent."""
    settings = folder.read_settings()
    if not folder.has(POLICY):
        raise FileNotFoundError(f"{folder.path} has no policy yet. Train again to resume it.")
    arrays = folder.read_arrays(ARRAYS)
    stored = {**settings["env"], "agent": settings["agent"], "hook": settings["hook"]}
    absent = [name for name, part in stored.items() if user_code(part) and name not in code]
    parts = {
        name: _stand_in(folder, name, user_code(part)) if name in absent else decode(part, arrays)
        for name, part in stored.items()
        if name not in code
    } | code
    agent, hook = parts.pop("agent"), parts.pop("hook")
    plan = Plan(agent, make(**parts), settings["seed"], Schedule(**settings["schedule"]), hook)
    _require_same_features(plan.env, settings["env"]["observation"]["names"])
    if hasattr(agent, "configure"):
        plan = dataclasses.replace(plan, agent=_sized_as_stored(plan, settings["agent"], arrays))
    return plan, absent


def _stand_in(folder: Folder, part: str, names: list[str]) -> Any:
    message = (
        f"The run's {part} is your own code ({', '.join(names)}), which is never stored. "
        f"Pass it back with jaxcombat.load({str(folder.path)!r}, {part}=...)."
    )
    if part in ("agent", "observation"):  # there is no policy without these
        raise ValueError(message)
    if part == "reward":
        warnings.warn(f"{message} Until then, returns are those of 'shaped'.", stacklevel=5)
        return "shaped"
    return Absent(message)


def _require_same_features(env: Env, names: list[str]) -> None:
    if env.observation_names != tuple(names):
        raise ValueError(f"The policy needs the inputs {names}, not {list(env.observation_names)}.")


def _sized_as_stored(plan: Plan, stored: dict[str, Any], arrays: Arrays) -> Any:
    """A built-in agent around the user's networks takes all its other settings from the run."""
    agent: Any = plan.agent
    if stored.get("type") == type(agent).__name__:
        plain = {
            k: decode(v, arrays) for k, v in stored.items() if k != "type" and not user_code(v)
        }
        agent = dataclasses.replace(agent, **plain)
    return agent.configure(plan.task)
