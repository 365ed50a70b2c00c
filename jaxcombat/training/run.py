"""A run: what `train` returns and `load` opens."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from jaxcombat.env.env import Env
from jaxcombat.env.labels import title
from jaxcombat.pilots import Policy
from jaxcombat.store import storage
from jaxcombat.store.folder import CHECKPOINT, Folder, Place, Row
from jaxcombat.store.plan import Plan
from jaxcombat.training.driver import Callback, Driver, History, Options
from jaxcombat.training.metrics import as_columns
from jaxcombat.training.plan import changed
from jaxcombat.training.sharding import detached
from jaxcombat.training.trainer import Checkpoint, Trainer


class TrainingDiverged(FloatingPointError):
    """Training met a NaN. `run` is the last good state, which is also what its folder holds."""

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    plan: Plan
    policy: Policy  # the one with the best return in training's own evaluations
    steps: int
    metrics: list[Row]
    path: Path | None = None
    checkpoint: Checkpoint | None = None  # None after `load`, which leaves it on disk
    checksums: list[int] | None = None  # of that file, as it was then
    absent: tuple[str, ...] = ()  # the user's code that `load` was not given, or was given changed
    options: Options = dataclasses.field(default_factory=Options)

    @classmethod
    def of(cls, history: History, options: Options) -> "Run":
        plan, path, checkpoint, metrics = vars(history).values()
        policy = plan.policy(checkpoint.best)
        return cls(plan, policy, history.steps, metrics, path, checkpoint, options=options)

    @classmethod
    def read(cls, folder: Folder, code: dict) -> "Run":
        """With the user's `code` put back."""
        checksums, (plan, absent) = folder.checksums(CHECKPOINT), storage.read_plan(folder, code)
        controller, iteration = storage.read_policy(folder, plan)
        policy, steps = plan.policy(controller), iteration * plan.schedule.num_envs
        rows = storage.read_rows(folder, steps)
        return cls(plan, policy, steps, rows, folder.path, None, checksums, tuple(absent))

    @property
    def env(self) -> Env:
        return self.plan.env

    @property
    def finished(self) -> bool:
        """False if Ctrl-C or a NaN stopped it early."""
        return self.steps >= self.plan.schedule.steps

    @property
    def settings(self) -> dict:
        """What run.json records."""
        return storage.describe(self.plan).settings

    @property
    def last_policy(self) -> Policy:
        return self.plan.policy(detached(self.plan.agent.policy(self._learner)))

    @property
    def value(self) -> Callable[[Array], Array]:
        """The last critic, as a function from an observation to the return expected after it."""
        if not hasattr(self.plan.agent, "value"):
            raise TypeError(f"{self.plan.learner} has no `value` method.")
        return detached(self.plan.agent.value(self._learner))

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
        progress: bool | None = None,
        callback: Callback | None = None,
        devices: int | None = None,
    ) -> "Run":
        """Go on to the planned end, or to `steps` in all. `progress` and `devices` carry over."""
        return train_one(self.history(steps), self.options.but(progress, devices), callback)

    def save(self, path: Place) -> "Run":
        """Write the run to a new or empty folder. Returns the run that lives there."""
        folder, history = Folder.at(path), self.history(None)
        if self.checkpoint is None:
            history = history.read(self._unchanged_folder(), Trainer([self.plan]).shapes)
        history = dataclasses.replace(history, path=folder.path)
        with folder.locked():
            if folder.has(CHECKPOINT):
                raise FileExistsError(f"{folder.path} already holds a run. Choose a new folder.")
            storage.write_papers(folder, storage.papers_for(folder, self.plan))
            history.store()
        return Run.of(history, self.options)

    def history(self, steps: int | None) -> History:
        """For going on, to `steps` in all if given."""
        if self.absent:
            arguments = ", ".join(f"{name}=..." for name in self.absent)
            raise ValueError(f"This needs your code back: use jaxcombat.load(path, {arguments}).")
        if self.checkpoint is None:
            self._folder()
        schedule = changed(self.plan.schedule, {} if steps is None else {"steps": steps})
        plan = dataclasses.replace(self.plan, schedule=schedule.checked())
        return History(plan, self.path, self.checkpoint, self.metrics)

    @functools.cached_property
    def _learner(self) -> object:
        if self.checkpoint is not None:
            return self.checkpoint.state.agent
        folder = self._unchanged_folder()
        return folder.read_tree(CHECKPOINT, self.plan.agent_shapes(), "state/agent/")

    def _folder(self) -> Folder:
        if self.path is None or not Folder(self.path).has(CHECKPOINT):
            raise FileNotFoundError(f"This needs the run's {CHECKPOINT}, and {self.path} has none.")
        return Folder(self.path)

    def _unchanged_folder(self) -> Folder:
        if self._folder().checksums(CHECKPOINT) != self.checksums:
            raise ValueError(
                f"The checkpoint in {self.path} has changed since this run was loaded. "
                "Load the run again, from where it is now."
            )
        return self._folder()

    def __repr__(self) -> str:
        kept = [evaluation for evaluation in self.evaluations if evaluation["kept"]]
        wins = f", {kept[-1]['win_rate']:.1%} wins in its own evaluation" if kept else ""
        return (
            f"Run({self.plan.learner} in {title(self.env)}, seed {self.plan.seed}, "
            f"{self.steps:,} of {self.plan.schedule.steps:,} steps{wins})"
        )


def train_one(history: History, options: Options, callback: Callback | None) -> Run:
    driver = Driver([history], options, callback)
    with rescuing(driver, lambda: Run.of(driver.members[0], options)):
        driver.drive()
    run = Run.of(driver.members[0], options)
    if driver.faults:
        raise TrainingDiverged(driver.faults[0], run)
    return run


@contextlib.contextmanager
def rescuing(driver: Driver, so_far: Callable[[], object]) -> Iterator[None]:
    """Hand the run over with any error of the system's, such as a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and all(member.checkpoint for member in driver.members):
            error.run = so_far()  # type: ignore[attr-defined]
            error.add_note("This error's `run` is the run so far: `run.save` it elsewhere.")
        raise
