"""`train` and `load`."""

from typing import Any

from jaxcombat.checks import require_known
from jaxcombat.store import storage
from jaxcombat.store.folder import BatchFolder, Folder
from jaxcombat.training.driver import drive_one
from jaxcombat.training.plan import make_plan
from jaxcombat.training.run import Callback, Place, read
from jaxcombat.training.runs import Runs, drive_all
from jaxcombat.training.sweep import make_plans, swept


def train(
    agent: Any,
    env: Any,
    seed: Any = 0,
    steps: int | None = None,
    out: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Any:
    """Train a learner, given by name or as a value that follows `agents.Agent`. Returns a `Run`.

    `settings` are the learner's fields and `Schedule`'s. With `out` the run is kept in that
    folder, and the same call resumes it, or extends it if `steps` is larger. `callback` gets
    each row of metrics. Ctrl-C returns the run so far. `devices` limits how many are used.

    If `seed`, `env` or any of the learner's numbers is a list or an array, they are broadcast
    together, all members train in one vmapped program, and the result is a `Runs`.
    """
    settings = {name: v for name, v in (settings | {"steps": steps}).items() if v is not None}
    path = None if out is None else Folder.at(out).path
    if not swept(agent, env, seed, settings):
        plan = make_plan(agent, env, seed, settings)
        return drive_one(plan, path, None, progress, callback, devices)
    plans, labels = make_plans(agent, env, seed, settings)
    return drive_all(plans, labels, path, [None] * len(plans), progress, callback, devices)


def load(path: Place, **code: Any) -> Any:
    """Open the folder of a `Run` or of `Runs`. Nothing in it is ever executed.

    Users' code is not stored. Pass it back by the name of its part: `agent=`, `reward=` and so on.
    Where the members of a batch differ in it, pass a dict from each label or index to the code.
    """
    for name in code:
        require_known("argument", name, storage.CODE_PARTS)
    code = {name: part for name, part in code.items() if part is not None}
    folder = BatchFolder.at(path)
    if not folder.is_batch:
        return read(Folder(folder.path), code)
    labels, diverged = folder.read()

    def own(part: Any, index: int) -> Any:
        if not isinstance(part, dict):
            return part
        if index not in part:
            require_known("label among the code passed", labels[index], map(str, part))
        return part[index if index in part else labels[index]]

    members = [
        read(Folder(folder.member(index)), {name: own(part, index) for name, part in code.items()})
        for index in range(len(labels))
    ]
    return Runs(tuple(members), tuple(labels), diverged, folder.path)
