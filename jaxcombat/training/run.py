"""`train`, `load`, and the run that both return."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxcombat.checks import require_known
from jaxcombat.sim.env import Env
from jaxcombat.sim.pilots import Policy
from jaxcombat.training import storage
from jaxcombat.training.folder import CHECKPOINT, POLICY, Folder
from jaxcombat.training.metrics import Row
from jaxcombat.training.plan import Plan, changed, make_plan
from jaxcombat.training.progress import Progress
from jaxcombat.training.trainer import Checkpoint, Trainer, controller_shapes

Place = str | os.PathLike
Callback = Callable[[Row], object]


class TrainingDiverged(FloatingPointError):
    """Training met a NaN. `run` is the last good state, which is also what its folder holds."""

    def __init__(self, message: str, run: "Run") -> None:
        super().__init__(message)
        self.run = run


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    plan: Plan
    policy: Policy  # the one with the best return in training's own evaluations
    metrics: list[Row]
    path: Path | None = None
    checkpoint: Checkpoint | None = None  # None after `load`, which leaves it on disk
    absent: tuple[str, ...] = ()  # the user's code that `load` was not given, or was given changed

    @property
    def env(self) -> Env:
        return self.plan.env

    @property
    def iteration(self) -> int:
        if self.checkpoint is not None:
            return self.checkpoint.iteration
        return self.metrics[-1]["steps"] // self.plan.schedule.num_envs if self.metrics else 0

    @property
    def steps(self) -> int:
        return self.iteration * self.plan.schedule.num_envs

    @property
    def finished(self) -> bool:
        """False if Ctrl-C or a NaN stopped it early."""
        return self.steps >= self.plan.schedule.steps

    @property
    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        return storage.describe(self.plan)[0]

    @property
    def last_policy(self) -> Policy:
        return self.policy.replace(controller=self.plan.agent.policy(self._learner))

    @property
    def value(self) -> Any:
        """The last critic, as a function from an observation to the return expected after it."""
        agent: Any = self.plan.agent
        if not hasattr(agent, "value"):
            raise TypeError(f"{type(agent).__name__} has no `value` method.")
        return agent.value(self._learner)

    def resume(
        self, steps: int | None = None, progress: bool = True, callback: Callback | None = None
    ) -> "Run":
        """Go on to the planned end, or to `steps` in all."""
        self._require_all_code()
        changes = {} if steps is None else {"steps": steps}
        schedule = changed(self.plan.schedule, changes).checked()
        trainer = Trainer(dataclasses.replace(self.plan, schedule=schedule))
        trainer.check()
        run = dataclasses.replace(self, plan=trainer.plan, checkpoint=self._whole(trainer))
        if self.path is None:
            return _fly(trainer, run, progress, callback)
        with Folder(self.path).locked():
            return _fly(trainer, _open(trainer, Folder(self.path), run), progress, callback)

    def save(self, path: Place) -> "Run":
        """Write the run to a new or empty folder. Returns the run that lives there."""
        self._require_all_code()
        folder, trainer = _folder(path), Trainer(self.plan)
        run = dataclasses.replace(self, checkpoint=self._whole(trainer))
        with folder.locked():
            if folder.has(CHECKPOINT):
                raise FileExistsError(f"{folder.path} already holds a run. Choose a new folder.")
            run = _open(trainer, folder, run)
            _store(run)
        return run

    @functools.cached_property
    def _learner(self) -> Any:
        if self.checkpoint is not None:
            return self.checkpoint.state.agent
        return self._home.read_tree(CHECKPOINT, self.plan.agent_shapes(), "state/agent/")

    def _whole(self, trainer: Trainer) -> Checkpoint:
        return self.checkpoint or self._home.read_tree(CHECKPOINT, trainer.shapes)

    @property
    def _home(self) -> Folder:
        assert self.path is not None  # a run without a checkpoint in memory was loaded
        return Folder(self.path)

    def _require_all_code(self) -> None:
        if self.absent:
            arguments = ", ".join(f"{name}=..." for name in self.absent)
            raise ValueError(f"This needs your code back: use jaxcombat.load(path, {arguments}).")

    def __repr__(self) -> str:
        return (
            f"Run({type(self.plan.agent).__name__} in {self.env.name!r}, seed {self.plan.seed}, "
            f"{self.steps:,} of {self.plan.schedule.steps:,} steps)"
        )


def train(
    agent: Any,
    env: Env,
    seed: int = 0,
    steps: int | None = None,
    out: Place | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train a learner, given by name or as a value that follows `agents.Agent`.

    `settings` are the learner's fields and `Schedule`'s. With `out` the run is kept in that
    folder, and the same call resumes it, or extends it if `steps` is larger. `callback` gets
    each row of metrics. Ctrl-C returns the run so far.
    """
    settings = {name: v for name, v in (settings | {"steps": steps}).items() if v is not None}
    trainer = Trainer(make_plan(agent, env, seed, settings))
    trainer.check()
    if out is None:
        return _fly(trainer, _run(trainer, trainer.start(), []), progress, callback)
    folder = _folder(out)
    with folder.locked():
        return _fly(trainer, _open(trainer, folder), progress, callback)


def load(path: Place, **code: Any) -> Run:
    """Open a run's folder. Nothing in it is ever executed.

    Users' code is not stored. Pass it back by the name of its part: `agent=`, `reward=` and so on.
    """
    for name in code:
        require_known("argument", name, storage.CODE_PARTS)
    folder = _folder(path)
    plan, absent = storage.read_plan(folder, {k: v for k, v in code.items() if v is not None})
    stored = folder.read_tree(POLICY, _policy_file(controller_shapes(plan), 0))
    policy = Policy(stored["controller"], plan.env.observation, plan.env.actions)
    rows = _rows_until(folder, plan, stored["iteration"])
    return Run(plan, policy, rows, folder.path, absent=tuple(absent))


def _policy_file(controller: Any, iteration: int) -> dict[str, Any]:
    return {"controller": controller, "iteration": np.int32(iteration)}


def _rows_until(folder: Folder, plan: Plan, iteration: int) -> list[Row]:
    """Any later rows are of work that a kill lost."""
    steps = int(iteration) * plan.schedule.num_envs
    return [row for row in folder.read_metrics() if row["steps"] <= steps]


def _folder(path: Place) -> Folder:
    return Folder(Path(path).expanduser().absolute())


def _run(
    trainer: Trainer, checkpoint: Checkpoint, rows: list[Row], path: Path | None = None
) -> Run:
    return Run(trainer.plan, trainer.policy(checkpoint.best), rows, path, checkpoint)


def _open(trainer: Trainer, folder: Folder, in_hand: Run | None = None) -> Run:
    """The run in a locked folder as of its checkpoint, or the one in hand if that is further."""
    storage.claim(folder, trainer.plan)
    run = in_hand
    if folder.has(CHECKPOINT):
        checkpoint = folder.read_tree(CHECKPOINT, trainer.shapes)
        stored = _run(trainer, checkpoint, _rows_until(folder, trainer.plan, checkpoint.iteration))
        run = stored if run is None or stored.iteration >= run.iteration else run
    run = run or _run(trainer, trainer.start(), [])
    folder.write_metrics(run.metrics)
    return dataclasses.replace(run, path=folder.path)


def _store(run: Run) -> None:
    if run.path is not None and run.checkpoint is not None:
        folder, checkpoint = Folder(run.path), run.checkpoint
        # In this order, since a resume rewrites the policy from the checkpoint.
        folder.write_tree(CHECKPOINT, checkpoint)
        folder.write_tree(POLICY, _policy_file(checkpoint.best, checkpoint.iteration))


def _extended(run: Run, trainer: Trainer, started: float) -> Run:
    """The run one chunk later."""
    assert run.checkpoint is not None
    checkpoint, row = trainer.advance(run.checkpoint)
    row["updates"] += run.metrics[-1]["updates"] if run.metrics else 0
    row["seconds"] = time.monotonic() - started
    if run.path is not None:
        Folder(run.path).append_metrics(row)
    return _run(trainer, checkpoint, [*run.metrics, row], run.path)


def _fly(trainer: Trainer, run: Run, progress: bool, callback: Callback | None) -> Run:
    """Train to the end. `run` only ever becomes a later good one, so any exit can save it."""
    saved = time.monotonic()
    started = saved - (run.metrics[-1]["seconds"] if run.metrics else 0.0)
    bar = Progress(run.plan, run.steps, progress)
    try:
        with bar:
            while not run.finished:
                run = _extended(run, trainer, started)
                bar.show(run.metrics[-1])
                if callback is not None:
                    callback(run.metrics[-1])
                if time.monotonic() - saved >= run.plan.schedule.checkpoint_seconds:
                    _store(run)
                    saved = time.monotonic()
    except KeyboardInterrupt:
        bar.note(f"Interrupted. This is the run so far, at {run.steps:,} steps.")
    except FloatingPointError as error:
        message = f"{error} Training stopped, and kept the last good state, at {run.steps:,} steps."
        raise TrainingDiverged(message, run) from None
    finally:
        _store_despite_ctrl_c(run)
    return run


def _store_despite_ctrl_c(run: Run) -> None:
    while True:
        try:
            return _store(run)
        except KeyboardInterrupt:
            Progress.note("Saving the run first.")
        except OSError as error:  # such as a full disk
            error.run = run  # type: ignore[attr-defined]
            error.add_note("This error's `run` is the run so far: `run.save` it elsewhere.")
            raise
