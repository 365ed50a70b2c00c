"""What `train` returns and `load` opens: a run, or a batch of runs with their scores."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from jax import Array

from jaxcombat.arena.evaluation import Report, evaluate
from jaxcombat.arena.statistics import Estimate, estimate
from jaxcombat.env.env import Env
from jaxcombat.env.labels import title
from jaxcombat.pilots import Policy
from jaxcombat.store import storage
from jaxcombat.store.folder import CHECKPOINT, SETTINGS, BatchFolder, Folder, Place, Row
from jaxcombat.store.plan import Plan
from jaxcombat.training.batches import detached
from jaxcombat.training.driver import Callback, Driver, History, Options
from jaxcombat.training.length import is_finished
from jaxcombat.training.plan import changed
from jaxcombat.training.trainer import Checkpoint, Trainer, as_columns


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
        env = dataclasses.replace(self.env, reward=None) if "reward" in self.absent else self.env
        return is_finished(dataclasses.replace(self.plan, env=env), self.steps, self.metrics)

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
        options = self.options.but(progress, devices)
        return train_all([self.history(steps)], options, callback, self.path)

    def save(self, path: Place) -> "Run":
        """Write the run to a new or empty folder. Returns the run that lives there."""
        folder, history = Folder.at(path), self.history(None)
        if self.checkpoint is None:
            history = history.read(self._unchanged_folder(), Trainer([self.plan]).shapes)
        history = dataclasses.replace(history, path=folder.path)
        with folder.locked():
            if folder.has(CHECKPOINT):
                raise FileExistsError(f"{folder.path} already holds a run. Choose a new folder.")
            papers = storage.papers_for(folder, self.plan)
            if self.path and Folder(self.path).has(SETTINGS):  # which say what defaults it had
                papers.settings["versions"] = Folder(self.path).read_settings()["versions"]
            storage.write_papers(folder, papers)
            history.store()
        return Run.of(history, self.options)

    def history(self, steps: int | None) -> History:
        """For going on, to `steps` in all if given."""
        if self.absent:
            arguments = ", ".join(f"{name}=..." for name in self.absent)
            raise ValueError(f"This needs your code back: use jaxcombat.load(path, {arguments}).")
        if self.checkpoint is None:
            self._folder()
        length = {} if steps is None else {"steps": steps, "stop_early": False}
        schedule = changed(self.plan.schedule, length)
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
            f"{_progress(self.steps, self.plan)}{wins})"
        )


def _progress(steps: int, plan: Plan) -> str:
    return f"{steps:,}{'' if plan.schedule.stop_early else f' of {plan.schedule.steps:,}'} steps"


Member = TypeVar("Member")


def _grouped(labels: Sequence[str], members: Sequence[Member]) -> dict[str, list[Member]]:
    groups: dict[str, list[Member]] = {}
    for label, member in zip(labels, members, strict=True):
        groups.setdefault(label, []).append(member)
    return groups


def _estimate(win_rates: list[float]) -> Estimate:
    return Estimate(*np.clip(estimate(win_rates), 0, 1))


def _table(heading: str, groups: dict[str, list[float]]) -> str:
    """A line for each group's win rates."""
    width = max(map(len, [*groups, "settings"]))
    lines = [f"{'settings':<{width}}  runs  {heading}, interquartile mean and 95% interval"]
    for label, wins in groups.items():
        value, low, high = _estimate(wins)
        interval = f"{low:.1%} to {high:.1%}" if len(wins) > 1 else "no interval from one run"
        lines.append(f"{label:<{width}}  {len(wins):>4}  {value:>6.1%}  {interval}")
    return "\n".join(lines)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """The members of a batch, each evaluated on the same fresh fights."""

    reports: tuple[Report, ...]
    labels: tuple[str, ...]

    @property
    def win_rates(self) -> dict[str, Estimate]:
        """For each group, the interquartile mean over seeds with its 95% interval."""
        return {label: _estimate(wins) for label, wins in self._wins.items()}

    def summary(self) -> dict:
        """Plain numbers, ready for JSON."""
        members = zip(self.labels, self.reports, strict=True)
        return {
            "win_rates": {
                label: dict(zip(Estimate._fields, map(float, numbers), strict=True))
                for label, numbers in self.win_rates.items()
            },
            "members": [{"label": label} | report.summary() for label, report in members],
        }

    @property
    def _wins(self) -> dict[str, list[float]]:
        return _grouped(self.labels, [report.win_rate for report in self.reports])

    def __repr__(self) -> str:
        return _table("wins", self._wins)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Runs(Sequence[Run]):
    """`runs[i]` is an ordinary `Run`, which can be evaluated, saved and resumed by itself."""

    members: tuple[Run, ...]
    labels: tuple[str, ...]  # each member's swept settings, in words
    diverged: dict[int, str]  # what stopped a member, by its index
    path: Path | None = None

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Run, ...]: ...
    def __getitem__(self, index: int | slice) -> Run | tuple[Run, ...]:
        return self.members[index]

    def __len__(self) -> int:
        return len(self.members)

    @property
    def finished(self) -> bool:
        """False if Ctrl-C stopped it early."""
        return all(run.finished or index in self.diverged for index, run in enumerate(self))

    def groups(self) -> dict[str, list[Run]]:
        """The members that differ only in their seeds, by label."""
        return _grouped(self.labels, self.members)

    def evaluate(self, env: Env | None = None, episodes: int = 1024, seed: int = 1) -> Scores:
        """Each member in its own environment, or all in `env`.

        One that diverged counts with its last good policy: leaving it out would flatter the rest.
        """
        reports = [evaluate(run.policy, env or run.env, episodes, seed) for run in self]
        return Scores(tuple(reports), self.labels)

    def columns(self) -> dict[str, np.ndarray]:
        """All members' metrics as `pandas.DataFrame` takes them."""
        return as_columns(
            [
                {"member": index, "seed": run.plan.seed, "label": self.labels[index]} | row
                for index, run in enumerate(self)
                for row in run.metrics
            ]
        )

    def resume(
        self,
        steps: int | None = None,
        progress: bool | None = None,
        callback: Callback | None = None,
        devices: int | None = None,
    ) -> "Runs":
        """Go on to the planned end, or to `steps` in all."""
        members, options = [run.history(steps) for run in self], self[0].options
        return train_all(members, options.but(progress, devices), callback, self.path, self.labels)

    def save(self, path: Place) -> "Runs":
        """Write the batch to a new or empty folder. Returns the batch that lives there."""
        folder = BatchFolder.at(path)
        for run in self:
            run.history(None)  # which raises if it lacks a user's code
        with folder.filled_or_left_vacant():
            folder.write(self.labels, self.diverged)
            members = tuple(run.save(folder.member(index)) for index, run in enumerate(self))
        return dataclasses.replace(self, members=members, path=folder.path)

    def __repr__(self) -> str:
        first = self[0]
        wins = [run.evaluations[-1]["win_rate"] if run.evaluations else np.nan for run in self]
        lines = [
            f"{len(self)} runs of {first.plan.learner} in {title(*(run.env for run in self))}, "
            + _progress(max(run.steps for run in self), first.plan),
            _table(
                "wins in training's last evaluation",
                _grouped(self.labels, list(np.nan_to_num(wins))),
            ),
        ]
        return "\n".join(
            lines + [f"Member {i} diverged: {why}" for i, why in self.diverged.items()]
        )


def train_all(
    members: list[History],
    options: Options,
    callback: Callback | None,
    path: Path | None,
    labels: Sequence[str] = (),
) -> Any:
    """A `Runs` in the folder at `path` or, with no labels, the `Run` of a lone member."""
    folder = BatchFolder(path) if path and labels else None
    paths = [folder.member(index) if folder else path for index in range(len(members))]
    members = [dataclasses.replace(m, path=own) for m, own in zip(members, paths, strict=True)]
    driver = Driver(members, options, callback, labels, folder)

    def so_far() -> Run | Runs:
        runs = tuple(Run.of(member, options) for member in driver.members)
        return (
            Runs(runs, tuple(labels), dict(sorted(driver.faults.items())), path)
            if labels
            else runs[0]
        )

    try:
        driver.drive()
    except OSError as error:
        if error.errno and all(member.checkpoint for member in driver.members):  # as on a full disk
            error.run = so_far()  # type: ignore[attr-defined]
            error.add_note("This error's `run` is the run so far: `run.save` it elsewhere.")
        raise
    if len(driver.faults) == len(members):
        whose = "Every member diverged. The first: " * bool(labels)
        raise TrainingDiverged(whose + driver.faults[0], so_far())
    for index, fault in sorted(driver.faults.items()):
        member = f"Member {index} ({labels[index]}, seed {members[index].plan.seed})"
        warnings.warn(f"{member} diverged, and the others went on. {fault}", stacklevel=3)
    return so_far()
