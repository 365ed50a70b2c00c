"""`train`, `load` and `pretrained`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, overload

import numpy as np
from jax import Array

from jaxcombat.agents.protocol import Agent
from jaxcombat.checks import require_known
from jaxcombat.env.env import Env, make
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.pilots import Policy
from jaxcombat.store import storage
from jaxcombat.store.folder import BatchFolder, Folder, Place
from jaxcombat.training.driver import Callback, History, Options
from jaxcombat.training.plan import learner_from, make_plan, make_plans, swept
from jaxcombat.training.run import Run, Runs, train_all

Many = Sequence | np.ndarray | Array
OneValue = float | str | tuple | Callable | None  # sizes and optax optimisers are tuples

SHIPPED = (*SCENARIOS, "ace")
SHIPPED_HOME = Path(storage.__file__).parent / "shipped_pilots"


@overload
def train(  # type: ignore[overload-overlap]
    agent: str | Agent,
    env: Env,
    seed: int = 0,
    steps: float | None = None,
    out: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    devices: int | None = None,
    **settings: OneValue,
) -> Run: ...
@overload
def train(
    agent: str | Agent,
    env: Env | Sequence,
    seed: int | Many = 0,
    steps: float | None = None,
    out: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    devices: int | None = None,
    **settings: object,
) -> Runs: ...
def train(
    agent: str | Agent,
    env: Env | Sequence,
    seed: int | Many = 0,
    steps: float | None = None,
    out: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    devices: int | None = None,
    **settings: object,
) -> Run | Runs:
    """Train a learner, given by name or as a value that follows `agents.Agent`. Returns a `Run`.

    `settings` are the learner's fields and `Schedule`'s. With `out` the run is kept in that
    folder, and the same call resumes it, or extends it if `steps` is larger. `callback` gets
    each row of metrics. Ctrl-C returns the run so far. `devices` limits how many are used.

    If `seed`, `env` or any of the learner's numbers is a list or an array, they are broadcast
    together, all members train with one compiled program, and the result is a `Runs`.
    """
    settings = {name: v for name, v in (settings | {"steps": steps}).items() if v is not None}
    path, options = None if out is None else Folder.at(out).path, Options(progress, devices)
    is_batch, earlier = bool(swept(agent, env, seed, settings)), {}
    if path:
        first = Folder(BatchFolder(path).member(0) if is_batch else path)
        earlier = storage.earlier_defaults(first, learner_from(agent))
    if not is_batch:
        plan = make_plan(agent, env, seed, settings, earlier)  # type: ignore[arg-type]
        return train_all([History(plan)], options, callback, path)
    plans, labels = make_plans(agent, env, seed, settings, earlier)
    return train_all(list(map(History, plans)), options, callback, path, labels)


@overload
def load(path: Place, *, batch: Literal[False], **code: object) -> Run: ...
@overload
def load(path: Place, *, batch: Literal[True], **code: object) -> Runs: ...
@overload
def load(path: Place, *, batch: bool | None = None, **code: object) -> Run | Runs: ...
def load(path: Place, *, batch: bool | None = None, **code: object) -> Run | Runs:
    """Open the folder of a `Run` or of `Runs`. Nothing in it is ever executed.

    Users' code is not stored. Pass it back by the name of its part: `agent=`, `reward=` and so on.
    Where the members of a batch differ in it, pass a dict from each label or index to the code.
    `batch` says which of the two you expect, to a type checker too, and refuses the other.
    """
    for name in code:
        require_known("argument", name, [*storage.CODE_PARTS, "flight"])
    code = {name: part for name, part in code.items() if part is not None}
    folder = BatchFolder.at(path)
    if batch is False and folder.is_batch:
        raise ValueError(f"{path} holds a batch of runs. Name one, such as {folder.member(0)}.")
    if not (batch or folder.is_batch):
        return Run.read(Folder(folder.path), code)
    labels, diverged = folder.read()

    def own(part: object, index: int) -> object:
        if not isinstance(part, dict):
            return part
        if index not in part:
            require_known("label among the code passed", labels[index], map(str, part))
        return part[index if index in part else labels[index]]

    members = [
        Run.read(Folder(folder.member(i)), {name: own(part, i) for name, part in code.items()})
        for i in range(len(labels))
    ]
    return Runs(tuple(members), tuple(labels), diverged, folder.path)


def pretrained(name: str) -> Policy:
    """The policy shipped for a scenario, or "ace", which self-play trained for the lock rule."""
    return shipped_run(name).policy


def shipped_run(name: str) -> Run:
    """The policy in its scenario, with no history."""
    require_known("shipped pilot", name, SHIPPED)
    facts = json.loads((SHIPPED_HOME / f"{name}.json").read_bytes())
    plan = make_plan(facts["learner"], make(facts["scenario"]), 0, facts["network"])
    controller = Folder(SHIPPED_HOME).read_tree(f"{name}.npz", plan.controller_shapes())
    return Run(plan, plan.policy(controller), 0, [])
