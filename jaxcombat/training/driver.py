"""Taking runs to their end: it opens their folders, shows progress and saves, whatever happens."""

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from jaxcombat.env.labels import title
from jaxcombat.store import storage
from jaxcombat.store.folder import CHECKPOINT, BatchFolder, Folder, Row
from jaxcombat.store.plan import Plan
from jaxcombat.training.length import is_finished
from jaxcombat.training.trainer import Checkpoint, Trainer

Callback = Callable[[Row], object]
Faults = dict[int, str]  # what stopped a member, by its index


class Options(NamedTuple):
    """Arguments of `train` that change no result. A run keeps them for `resume`."""

    progress: bool = True
    devices: int | None = None

    def but(self, progress: bool | None, devices: int | None) -> "Options":
        progress = self.progress if progress is None else progress
        return Options(progress, self.devices if devices is None else devices)


@dataclasses.dataclass(frozen=True)
class History:
    """A run as far as it has come."""

    plan: Plan
    path: Path | None = None
    checkpoint: Checkpoint | None = None  # None if it is in the folder, or yet to begin
    metrics: list[Row] = dataclasses.field(default_factory=list)

    @property
    def steps(self) -> int:
        return self.checkpoint.iteration * self.plan.schedule.num_envs if self.checkpoint else -1

    def read(self, folder: Folder, shapes: Checkpoint) -> "History":
        stored = dataclasses.replace(self, checkpoint=folder.read_tree(CHECKPOINT, shapes))
        return dataclasses.replace(stored, metrics=storage.read_rows(folder, stored.steps))

    def store(self) -> None:
        if self.path and (now := self.checkpoint):
            storage.write_progress(Folder(self.path), self.metrics, now, now.best, now.iteration)


@dataclasses.dataclass
class Driver:
    """Each of `members` only ever becomes a later good one, so any exit can save."""

    members: list[History]
    options: Options
    callback: Callback | None
    labels: Sequence[str] = ()  # of a batch's members
    folder: BatchFolder | None = None
    faults: Faults = dataclasses.field(default_factory=dict)

    def drive(self) -> None:
        with jax.set_mesh(None), contextlib.ExitStack() as locks:  # training has a mesh of its own
            trainer = Trainer([member.plan for member in self.members], self.options.devices)
            trainer.check()
            if _is_writer():
                self._claim(locks)
            self.members = [_opened(member, trainer.shapes) for member in self.members]
            _meet([member.steps for member in self.members])
            if new := [index for index, m in enumerate(self.members) if m.checkpoint is None]:
                trainer.start_compiling(with_init=True)
                self._begin(trainer.start(new))
            try:
                self._train(trainer)
            except KeyboardInterrupt:
                steps = max(member.steps for member in self.members)
                _note(f"Interrupted. This is the run so far, at {steps:,} steps.")
            finally:
                self._store_despite_ctrl_c()
            _meet([])  # so that none goes on to read the folder before the first has written it

    def _begin(self, firsts: dict[int, Checkpoint]) -> None:
        for index, first in firsts.items():
            self.members[index] = dataclasses.replace(self.members[index], checkpoint=first)

    def _claim(self, locks: contextlib.ExitStack) -> None:
        if self.folder:
            locks.enter_context(self.folder.claimed(self.labels))
        papers = {}
        for member in self.members:
            if member.path:
                locks.enter_context((folder := Folder(member.path)).locked())
                papers[folder] = storage.papers_for(folder, member.plan)
        for folder, own in papers.items():  # no folder changes until all have passed
            storage.write_papers(folder, own)

    def _train(self, trainer: Trainer) -> None:
        saved = time.monotonic()
        began = [saved - (m.metrics[-1]["seconds"] if m.metrics else 0.0) for m in self.members]
        with _progress_bar(trainer, min(m.steps for m in self.members), self.options) as bar:
            if self._unfinished():
                trainer.start_compiling(with_init=False)
            while checkpoints := self._unfinished():
                rows = {}
                for index, result in trainer.advance(checkpoints).items():
                    if isinstance(result, FloatingPointError):
                        self.faults[index] = (
                            f"{result} Training stopped, and kept the last good state, "
                            f"at {self.members[index].steps:,} steps."
                        )
                    else:
                        self.members[index] = _extended(self.members[index], *result, began[index])
                        rows[index] = self.members[index].metrics[-1]
                _show(bar, list(rows.values()))
                for index, row in rows.items() if self.callback and _is_writer() else ():
                    self.callback(row | {"member": index} if self.labels else row)  # type: ignore[misc]
                if time.monotonic() - saved >= trainer.plans[0].schedule.checkpoint_seconds:
                    self._store()
                    saved = time.monotonic()

    def _unfinished(self) -> dict[int, Checkpoint]:
        return {
            index: member.checkpoint
            for index, member in enumerate(self.members)
            if member.checkpoint and not is_finished(member.plan, member.steps, member.metrics)
            if index not in self.faults
        }

    def _store(self) -> None:
        if _is_writer():
            for member in self.members:
                member.store()
            if self.folder:
                self.folder.write(self.labels, self.faults)

    def _store_despite_ctrl_c(self) -> None:
        while True:
            try:
                return self._store()
            except KeyboardInterrupt:
                _note("Saving the run first.")


def _is_writer() -> bool:
    """Of several processes, only the first writes files and shows progress."""
    return jax.process_index() == 0


def _meet(steps: list[int]) -> None:
    """Wait for the other processes, which must have found the same runs."""
    if jax.process_count() > 1:
        message = "The processes found different runs. Give `out` a folder that all can read."
        multihost_utils.assert_equal(np.array([0, *steps]) % 2**31, message)


def _opened(member: History, shapes: Checkpoint) -> History:
    """The run in its folder as of the checkpoint, or the one in hand if that is further."""
    if member.path is None:
        return member
    folder = Folder(member.path)
    if folder.has(CHECKPOINT):
        member = max(member.read(folder, shapes), member, key=lambda each: each.steps)
    if _is_writer():
        folder.write_metrics(member.metrics)
    return member


def _extended(member: History, checkpoint: Checkpoint, row: Row, began: float) -> History:
    """The run one chunk later."""
    row["updates"] += member.metrics[-1]["updates"] if member.metrics else 0
    row["seconds"] = time.monotonic() - began
    if member.path is not None and _is_writer():
        Folder(member.path).append_metrics(row)
    return History(member.plan, member.path, checkpoint, [*member.metrics, row])


def _progress_bar(trainer: Trainer, steps: int, options: Options) -> tqdm:
    """On stderr, which leaves stdout to the results."""
    plan, devices = trainer.plans[0], trainer.programs.devices
    if is_shown := options.progress and _is_writer():
        envs = (plan.env for plan in trainer.plans)
        _note(
            f"Training {_times(len(trainer.plans), plan.learner)} in {title(*envs)} on "
            f"{_times(len(devices), devices[0].device_kind)}, "
            f"with num_envs={plan.schedule.num_envs:,}."
        )
    # A terminal or a notebook draws each update over the last. A file or a pipe keeps them all.
    seconds = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 60
    return tqdm(
        total=None if plan.schedule.stop_early else max(plan.schedule.steps, steps),
        initial=steps,
        unit="step",
        unit_scale=True,
        mininterval=seconds,
        maxinterval=max(seconds, 10),
        disable=not is_shown,
    )


def _show(bar: tqdm, rows: list[Row]) -> None:
    """From the latest row of each member that went on."""
    if wins := [row["evaluation"]["win_rate"] for row in rows if "evaluation" in row]:
        bar.set_postfix(wins=f"{np.mean(wins):.0%}", refresh=False)
    if rows:
        bar.update(min(rows[0]["steps"], bar.total or math.inf) - bar.n)


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _times(count: int, thing: str) -> str:
    return thing if count == 1 else f"{count} × {thing}"
