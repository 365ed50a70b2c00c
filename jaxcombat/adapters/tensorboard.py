"""Training metrics as TensorBoard's event files."""

import functools
import numbers
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoard:
    """A `callback` for `jaxcombat.train`. Each row is on disk at once, so nothing needs closing."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.folder.mkdir(parents=True, exist_ok=True)  # a bad path fails before training does
        # TensorBoard reads a folder's files in the order of their names.
        self._file_name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._latest: dict[Path, int] = {}  # the step last written to each folder

    def __call__(self, row: Mapping) -> None:
        metrics = dict(row)
        steps, member = metrics.pop("steps"), metrics.pop("member", None)
        values = [Summary.Value(tag=tag, simple_value=number) for tag, number in _scalars(metrics)]
        folder = self.folder if member is None else self.folder / f"member_{member:d}"
        folder.mkdir(parents=True, exist_ok=True)
        event = functools.partial(Event, wall_time=time.time(), step=steps)
        with (folder / self._file_name).open("ab") as file:
            events = [] if file.tell() else [event(step=0, file_version="brain.Event:2")]
            if steps <= self._latest.get(folder, steps):
                # After a kill, the steps since the checkpoint come again. This has readers drop
                # the old ones. Twice, since one reader takes a folder's first for no restart.
                events += [event(session_log=SessionLog(status=SessionLog.START))] * 2
            for record in (*events, event(summary=Summary(value=values))):
                RecordWriter(file).write(record.SerializeToString())
        self._latest[folder] = steps


def _scalars(metrics: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every number, under a tag such as "rates/WIN". A None leaves a gap in its curve."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif isinstance(value, numbers.Real):
            yield f"{prefix}{name}", float(value)
