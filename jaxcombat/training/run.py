"""A run: what `train` returns, and how it moves between memory and its folder."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxcombat.env.env import Env
from jaxcombat.pilots import Policy
from jaxcombat.store import storage
from jaxcombat.store.folder import CHECKPOINT, POLICY, Folder
from jaxcombat.training.metrics import Row, as_columns
from jaxcombat.training.plan import Plan, changed
from jaxcombat.training.sharding import detached
from jaxcombat.training.trainer import Checkpoint, Trainer

Place = str | os.PathLike
Callback = Callable[[Row], object]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    plan: Plan
    policy: Policy  # the one with the best return in training's own evaluations
    metrics: list[Row]
    path: Path | None = None
    checkpoint: Checkpoint | None = None  # None after `load`, which leaves it on disk
    absent: tuple[str, ...] = ()  # the user's code that `load` was not given, or was given changed

    @classmethod
    def at(cls, plan: Plan, checkpoint: Checkpoint, rows: list[Row], path: Any = None) -> "Run":
        return cls(plan, plan.policy(checkpoint.best), rows, path, checkpoint)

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
        return self.plan.policy(detached(self.plan.agent.policy(self._learner)))

    @property
    def value(self) -> Any:
        """The last critic, as a function from an observation to the return expected after it."""
        agent: Any = self.plan.agent
        if not hasattr(agent, "value"):
            raise TypeError(f"{type(agent).__name__} has no `value` method.")
        return detached(agent.value(self._learner))

    @property
    def evaluations(self) -> list[Row]:
        """Training's own, in order."""
        return [row["evaluation"] for row in self.metrics if "evaluation" in row]

    def columns(self) -> dict[str, np.ndarray]:
        """The metrics as `pandas.DataFrame` takes them, named like "evaluation.win_rate"."""
        return as_columns(self.metrics)

    def resume(
        self,
        steps: int | None = None,
        progress: bool = True,
        callback: Callback | None = None,
        devices: int | None = None,
    ) -> "Run":
        """Go on to the planned end, or to `steps` in all."""
        from jaxcombat.training.driver import drive_one  # which builds on this module

        return drive_one(self.extended(steps), self.path, self, progress, callback, devices)

    def save(self, path: Place) -> "Run":
        """Write the run to a new or empty folder. Returns the run that lives there."""
        folder, plan = Folder.at(path), self.extended(None)
        run = self if self.checkpoint is not None else self.whole(Trainer([plan]).shapes)
        if run.steps > self.steps:  # its folder has been trained further since it was loaded
            plan = self.extended(max(run.steps, plan.schedule.steps))
            run = dataclasses.replace(run, plan=plan)
        with folder.locked():
            if folder.has(CHECKPOINT):
                raise FileExistsError(f"{folder.path} already holds a run. Choose a new folder.")
            storage.claim(folder, plan)()
            folder.write_metrics(run.metrics)
            run = dataclasses.replace(run, path=folder.path)
            store(run)
        return run

    def extended(self, steps: int | None) -> Plan:
        """The plan for going on, to `steps` in all if given."""
        if self.absent:
            arguments = ", ".join(f"{name}=..." for name in self.absent)
            raise ValueError(f"This needs your code back: use jaxcombat.load(path, {arguments}).")
        schedule = changed(self.plan.schedule, {} if steps is None else {"steps": steps})
        return dataclasses.replace(self.plan, schedule=schedule.checked())

    def whole(self, shapes: Checkpoint) -> "Run":
        """With its checkpoint in memory."""
        return self if self.checkpoint is not None else read_whole(self._home, self.plan, shapes)

    @functools.cached_property
    def _learner(self) -> Any:
        if self.checkpoint is not None:
            return self.checkpoint.state.agent
        return self._home.read_tree(CHECKPOINT, self.plan.agent_shapes(), "state/agent/")

    @property
    def _home(self) -> Folder:
        assert self.path is not None  # a run without a checkpoint in memory was loaded
        return Folder(self.path)

    def __repr__(self) -> str:
        kept = [evaluation for evaluation in self.evaluations if evaluation["kept"]]
        wins = f", {kept[-1]['win_rate']:.1%} wins in its own evaluation" if kept else ""
        return (
            f"Run({self.plan.learner} in {self.env.name!r}, seed {self.plan.seed}, "
            f"{self.steps:,} of {self.plan.schedule.steps:,} steps{wins})"
        )


def read(folder: Folder, code: dict[str, Any]) -> Run:
    """A folder's run with the user's `code` put back. The checkpoint stays on disk."""
    plan, absent = storage.read_plan(folder, code)
    stored = folder.read_tree(POLICY, _policy_file(plan.controller_shapes(), 0))
    rows = _rows_until(folder, plan, stored["iteration"])
    return Run(plan, plan.policy(stored["controller"]), rows, folder.path, absent=tuple(absent))


def read_whole(folder: Folder, plan: Plan, shapes: Checkpoint) -> Run:
    checkpoint = folder.read_tree(CHECKPOINT, shapes)
    return Run.at(plan, checkpoint, _rows_until(folder, plan, checkpoint.iteration), folder.path)


def store(run: Run) -> None:
    if run.path is not None and run.checkpoint is not None:
        folder, checkpoint = Folder(run.path), run.checkpoint
        # In this order, since a resume rewrites the policy from the checkpoint.
        folder.write_tree(CHECKPOINT, checkpoint)
        folder.write_tree(POLICY, _policy_file(checkpoint.best, checkpoint.iteration))


def _policy_file(controller: Any, iteration: int) -> dict[str, Any]:
    return {"controller": controller, "iteration": np.int32(iteration)}


def _rows_until(folder: Folder, plan: Plan, iteration: int) -> list[Row]:
    """Any later rows are of work that a kill lost."""
    steps = int(iteration) * plan.schedule.num_envs
    return [row for row in folder.read_metrics() if row["steps"] <= steps]
