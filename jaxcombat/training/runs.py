"""A batch of runs that trained in one program, and their scores over seeds."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar, overload

import numpy as np

from jaxcombat.arena.evaluation import evaluate
from jaxcombat.arena.report import Report
from jaxcombat.arena.statistics import Estimate, estimate
from jaxcombat.env.env import Env
from jaxcombat.env.labels import title
from jaxcombat.store.folder import BatchFolder, Place
from jaxcombat.training.driver import Callback, Driver, History, Options
from jaxcombat.training.metrics import as_columns
from jaxcombat.training.run import Run, TrainingDiverged, rescuing

Member = TypeVar("Member")


def _grouped(labels: Sequence[str], members: Sequence[Member]) -> dict[str, list[Member]]:
    groups: dict[str, list[Member]] = {}
    for label, member in zip(labels, members, strict=True):
        groups.setdefault(label, []).append(member)
    return groups


def _table(heading: str, groups: dict[str, list[float]]) -> str:
    """A line for each group's win rates."""
    width = max(map(len, [*groups, "settings"]))
    lines = [f"{'settings':<{width}}  runs  {heading}, interquartile mean and 95% interval"]
    for label, wins in groups.items():
        value, low, high = estimate(wins)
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
        """For each group, the interquartile mean over seeds with its 95% bootstrap interval."""
        return {label: estimate(wins) for label, wins in self._wins.items()}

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
        steps = steps or min(run.plan.schedule.steps for run in self)
        histories, options = [run.history(steps) for run in self], self[0].options
        return train_all(
            histories, self.labels, self.path, options.but(progress, devices), callback
        )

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
            f"{max(run.steps for run in self):,} of {first.plan.schedule.steps:,} steps",
            _table(
                "wins in training's last evaluation",
                _grouped(self.labels, list(np.nan_to_num(wins))),
            ),
        ]
        return "\n".join(
            lines + [f"Member {i} diverged: {why}" for i, why in self.diverged.items()]
        )


def train_all(
    histories: list[History],
    labels: Sequence[str],
    path: Path | None,
    options: Options,
    callback: Callback | None,
) -> Runs:
    folder = BatchFolder(path) if path else None
    members = [
        dataclasses.replace(history, path=folder.member(index) if folder else None)
        for index, history in enumerate(histories)
    ]
    driver = Driver(members, options, callback, labels, folder)

    def so_far() -> Runs:
        members = tuple(Run.of(member, options) for member in driver.members)
        return Runs(members, tuple(labels), dict(sorted(driver.faults.items())), path)

    with rescuing(driver, so_far):
        driver.drive()
    runs = so_far()
    if len(runs.diverged) == len(runs):
        raise TrainingDiverged(f"Every member diverged. The first: {runs.diverged[0]}", runs)
    for index, fault in runs.diverged.items():
        member = f"Member {index} ({labels[index]}, seed {runs[index].plan.seed})"
        warnings.warn(f"{member} diverged, and the others went on. {fault}", stacklevel=3)
    return runs
