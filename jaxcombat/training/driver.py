"""Taking runs to their end: it opens their folders, shows progress and saves, whatever happens."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcombat.store import storage
from jaxcombat.store.folder import CHECKPOINT, Folder
from jaxcombat.training.metrics import Row
from jaxcombat.training.plan import Plan
from jaxcombat.training.progress import Progress
from jaxcombat.training.run import Callback, Run, read_whole, store
from jaxcombat.training.trainer import Trainer

Faults = dict[int, str]  # what stopped a member, by its index


class TrainingDiverged(FloatingPointError):
    """Training met a NaN. `run` is the last good state, which is also what its folder holds."""

    def __init__(self, message: str, run: Any) -> None:
        super().__init__(message)
        self.run = run


def is_writer() -> bool:
    """Of several processes, only the first writes files and shows progress."""
    return jax.process_index() == 0


class Caller(NamedTuple):
    """What differs between a run by itself and a batch."""

    result: Callable[[list[Run], Faults], Any]  # what the user is handed
    on_row: Callable[[int, Row], object]  # gets the member and its row
    on_stored: Callable[[Faults], None] = lambda _: None


def drive_one(
    plan: Plan,
    path: Path | None,
    in_hand: Run | None,
    progress: bool,
    callback: Callback | None,
    devices: int | None,
) -> Run:
    trainer = Trainer([plan], devices)
    trainer.check()
    caller = Caller(lambda runs, _: runs[0], lambda _, row: callback and callback(row))
    (run,), faults = drive(trainer, [path], [in_hand], progress, caller)
    if faults:
        raise TrainingDiverged(faults[0], run)
    return run


def drive(
    trainer: Trainer,
    paths: Sequence[Path | None],
    in_hand: Sequence[Run | None],
    progress: bool,
    caller: Caller,
) -> tuple[list[Run], Faults]:
    """Each member's run at its end, and what stopped those that diverged."""
    members = list(zip(trainer.plans, paths, in_hand, strict=True))
    with contextlib.ExitStack() as locks:
        # No folder changes until all have passed.
        for write in [_claim(*member, locks) for member in members]:
            write()
        runs = [_open(*member, trainer) for member in members]
        _meet([run.iteration if run else -1 for run in runs])
        ready: Any = _started(trainer, runs, paths) if None in runs else runs
        faults = _fly(trainer, ready, progress and is_writer(), caller)
        _meet([])  # so that none goes on to read the folder before the first has written it
        return ready, faults


def _meet(iterations: list[int]) -> None:
    """Wait for the other processes, which must have found the same runs."""
    if jax.process_count() > 1:
        message = "The processes found different runs. Give `out` a folder that all can read."
        multihost_utils.assert_equal(np.array([0, *iterations]), message)


def _started(trainer: Trainer, runs: list[Run | None], paths: Sequence[Path | None]) -> list[Run]:
    with trainer.programs.compiling():
        starts = trainer.start()
    return [
        run or Run.at(trainer.plans[member], starts[member], [], paths[member])
        for member, run in enumerate(runs)
    ]


def _claim(
    plan: Plan, path: Path | None, run: Run | None, locks: contextlib.ExitStack
) -> Callable[[], None]:
    if path and run and run.checkpoint is None and not Folder(path).has(CHECKPOINT):
        raise FileNotFoundError(f"{path} holds no checkpoint to resume from.")
    if path is None or not is_writer():
        return lambda: None
    locks.enter_context(Folder(path).locked())
    return storage.claim(Folder(path), plan)


def _open(plan: Plan, path: Path | None, run: Run | None, trainer: Trainer) -> Run | None:
    """The run in a folder as of its checkpoint, or the one in hand if that is further."""
    if path is None:
        return run and dataclasses.replace(run, plan=plan)
    folder = Folder(path)
    if folder.has(CHECKPOINT):
        stored = read_whole(folder, plan, trainer.shapes)
        is_ahead = run is not None and run.checkpoint is not None and run.steps > stored.steps
        run = run if is_ahead else stored
    if is_writer():
        folder.write_metrics(run.metrics if run else [])
    return run and dataclasses.replace(run, plan=plan)


def _fly(trainer: Trainer, runs: list[Run], progress: bool, caller: Caller) -> Faults:
    """Train to the end. Each of `runs` only ever becomes a later good one, so any exit can save."""
    faults: Faults = {}
    saved = time.monotonic()
    began = [saved - (run.metrics[-1]["seconds"] if run.metrics else 0.0) for run in runs]

    def going() -> dict[int, Any]:
        return {
            m: run.checkpoint for m, run in enumerate(runs) if not (run.finished or m in faults)
        }

    try:
        with (
            Progress(trainer, min(run.steps for run in runs), progress) as bar,
            trainer.rehearsing(going()),
        ):
            while checkpoints := going():
                rows = {}
                for member, result in trainer.advance(checkpoints).items():
                    if isinstance(result, FloatingPointError):
                        faults[member] = (
                            f"{result} Training stopped, and kept the last good state, "
                            f"at {runs[member].steps:,} steps."
                        )
                    else:
                        runs[member] = _extended(runs[member], *result, began[member])
                        rows[member] = runs[member].metrics[-1]
                bar.show(list(rows.values()))
                for member, row in rows.items() if is_writer() else ():
                    caller.on_row(member, row)
                if time.monotonic() - saved >= runs[0].plan.schedule.checkpoint_seconds:
                    _store_all(runs, faults, caller)
                    saved = time.monotonic()
    except KeyboardInterrupt:
        steps = max(run.steps for run in runs)
        Progress.note(f"Interrupted. This is the run so far, at {steps:,} steps.")
    finally:
        _store_despite_ctrl_c(runs, faults, caller)
    return faults


def _extended(run: Run, checkpoint: Any, row: Row, began: float) -> Run:
    """The run one chunk later."""
    row["updates"] += run.metrics[-1]["updates"] if run.metrics else 0
    row["seconds"] = time.monotonic() - began
    if run.path is not None and is_writer():
        Folder(run.path).append_metrics(row)
    return Run.at(run.plan, checkpoint, [*run.metrics, row], run.path)


def _store_all(runs: list[Run], faults: Faults, caller: Caller) -> None:
    if is_writer():
        for run in runs:
            store(run)
        caller.on_stored(faults)


def _store_despite_ctrl_c(runs: list[Run], faults: Faults, caller: Caller) -> None:
    while True:
        try:
            return _store_all(runs, faults, caller)
        except KeyboardInterrupt:
            Progress.note("Saving the run first.")
        except OSError as error:  # such as a full disk
            error.run = caller.result(runs, faults)  # type: ignore[attr-defined]
            error.add_note("This error's `run` is the run so far: `run.save` it elsewhere.")
            raise
