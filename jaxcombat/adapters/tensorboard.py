"""Training metrics as TensorBoard's event files."""

import numbers
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoard:
    """A `callback` for `jaxcombat.train`. Each row is on disk at once, so nothing needs closing."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.folder.mkdir(parents=True, exist_ok=True)  # a bad path fails before training does
        # TensorBoard reads a folder's files in the order of their names.
        self._file_name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def __call__(self, row: Mapping[str, Any]) -> None:
        metrics = dict(row)
        steps, member = metrics.pop("steps"), metrics.pop("member", None)
        values = [Summary.Value(tag=tag, simple_value=number) for tag, number in _scalars(metrics)]
        folder = self.folder if member is None else self.folder / f"member_{member:d}"
        folder.mkdir(parents=True, exist_ok=True)
        event = Event(wall_time=time.time(), step=steps, summary=Summary(value=values))
        with (folder / self._file_name).open("ab") as file:
            writer = RecordWriter(file)
            if file.tell() == 0:
                header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                writer.write(header.SerializeToString())
            writer.write(event.SerializeToString())


def _scalars(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every number, under a tag such as "rates/WIN". A None leaves a gap in its curve."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif isinstance(value, numbers.Real):
            yield f"{prefix}{name}", float(value)
