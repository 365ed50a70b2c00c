"""A run's files. Each is written whole or not at all, and none can hold code."""

import contextlib
import dataclasses
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar, Self, TypeVar

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.digest import is_key
from jaxcombat.store import migrations
from jaxcombat.store.describe import Arrays

Row = dict[str, Any]  # of metrics
Place = str | os.PathLike
Tree = TypeVar("Tree")

FORMAT = 3

SETTINGS, METRICS = "run.json", "metrics.jsonl"
ARRAYS, POLICY, CHECKPOINT = "arrays.npz", "policy.npz", "checkpoint.npz"
PLAN_ENTRIES = ("seed", "precision", "agent", "env", "hook", "schedule")  # of SETTINGS
_LOCK, _PARTIAL = "jaxcombat.lock", ".partial"


@dataclasses.dataclass(frozen=True)
class _Files:
    """A folder that is known by one JSON file."""

    path: Path
    index: ClassVar[str]  # that file's name
    kind: ClassVar[str]

    @classmethod
    def at(cls, path: Place) -> Self:
        return cls(Path(path).expanduser().absolute())

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for writing. It must be ours or vacant, and in no one else's use."""
        if self.has(self.index):
            self._read_index()
        elif self.path.exists() and not self._is_vacant():
            raise FileExistsError(
                f"{self.path} exists and is not a jaxcombat {self.kind}. "
                "Choose a new or empty folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise FileExistsError(f"Another training is writing to {self.path}.") from None
        with held:
            yield

    def _is_vacant(self) -> bool:
        remains = {_LOCK, self.index + _PARTIAL}  # of a run that was killed as it began
        return self.path.is_dir() and all(entry.name in remains for entry in self.path.iterdir())

    def _read_index(self) -> dict:
        if not self.has(self.index):
            raise FileNotFoundError(
                f"{self.path} is not a jaxcombat {self.kind}: it has no {self.index}."
            )
        with self.reading(self.index) as path:
            entries = json.loads(path.read_bytes())
            version = int(entries["jaxcombat_format"])
        if version > FORMAT:
            raise ValueError(
                f"{self.path} has format {version}, but this jaxcombat reads up to {FORMAT}. "
                "Upgrade jaxcombat."
            )
        return entries

    def _write_index(self, entries: dict) -> None:
        text = json.dumps({"jaxcombat_format": FORMAT} | entries, indent=2, allow_nan=False)
        with self._writing(self.index) as file:
            file.write(f"{text}\n".encode())

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{self.path / name} is damaged or not jaxcombat's: {error}"
            ) from error

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[IO[bytes]]:
        """The old file stays in place until the new one is safely on disk."""
        partial = self.path / (name + _PARTIAL)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)


class BatchFolder(_Files):
    """Holds a run's folder for each member."""

    index, kind = "runs.json", "batch of runs"

    @property
    def is_batch(self) -> bool:
        return self.has(self.index)

    def member(self, index: int) -> Path:
        return self.path / f"member-{index}"

    def read(self) -> tuple[list[str], dict[int, str]]:
        """Each member's label, and what stopped those that diverged."""
        entries = self._read_index()
        with self.reading(self.index):
            return list(entries["labels"]), {int(k): v for k, v in entries["diverged"].items()}

    def write(self, labels: Sequence[str], diverged: dict[int, str]) -> None:
        self._write_index({"labels": labels, "diverged": diverged})

    @contextlib.contextmanager
    def filled_or_left_vacant(self) -> Iterator[None]:
        """Hold a vacant folder. If writing to it fails, what was written is taken away again."""
        with self.locked():
            if self.is_batch:
                raise FileExistsError(f"{self.path} already holds runs. Choose a new folder.")
            try:
                yield
            except BaseException:
                for member in self.path.glob("member-*"):
                    shutil.rmtree(member)
                (self.path / self.index).unlink(missing_ok=True)
                raise

    @contextlib.contextmanager
    def claimed(self, labels: Sequence[str]) -> Iterator[None]:
        """Hold the folder for these members, which may be more than before."""
        with self.locked():
            if not self.is_batch:
                self.write(labels, {})
            stored, _ = self.read()
            if len(stored) > len(labels):
                raise FileExistsError(
                    f"{self.path} holds another batch, of {len(stored)} members with "
                    f"{'; '.join(dict.fromkeys(stored))}. Choose a new folder."
                )
            yield


class Folder(_Files):
    """A run's."""

    index, kind = SETTINGS, "run"

    def read_settings(self) -> dict:
        settings = self._read_index()
        if missing := [name for name in PLAN_ENTRIES if name not in settings]:
            raise ValueError(f"{self.path / SETTINGS} is damaged: it lacks {', '.join(missing)}.")
        with self.reading(SETTINGS):
            return migrations.of_settings(settings)

    def write_settings(self, settings: dict) -> None:
        self._write_index(settings)

    def read_metrics(self) -> list[Row]:
        if not self.has(METRICS):
            raise FileNotFoundError(
                f"{self.path / METRICS} is missing. Restore it, or put an empty file in its place "
                "to open the run without its history."
            )
        with self.reading(METRICS) as path:
            *lines, last = path.read_bytes().split(b"\n")
            # A kill may have cut the last line short.
            with contextlib.suppress(ValueError):
                lines.append(json.dumps(json.loads(last)).encode())
            return [json.loads(line) for line in lines if line.strip()]

    def write_metrics(self, rows: list[Row]) -> None:
        with self._writing(METRICS) as file:
            file.writelines(map(_line, rows))

    def append_metrics(self, row: Row) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(_line(row))

    def read_arrays(self, name: str) -> Arrays:
        with self.reading(name) as path, np.load(path, allow_pickle=False) as archive:
            return dict(archive)

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        with self._writing(name) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def write_tree(self, name: str, tree: object) -> None:
        leaves = jax.tree.leaves_with_path(tree)
        self.write_arrays(name, {_name(path): np.asarray(_plain(leaf)) for path, leaf in leaves})

    def read_tree(self, name: str, like: Tree, branch: str = "") -> Tree:
        """The stored pytree or a branch of it, with exactly the names and shapes of `like`."""
        expected = jax.eval_shape(lambda tree: jax.tree.map(_plain, tree), like)
        shapes = {
            branch + _name(at): leaf.shape for at, leaf in jax.tree.leaves_with_path(expected)
        }
        stored = {key: a for key, a in self.read_arrays(name).items() if key.startswith(branch)}
        stored = migrations.of_checkpoint(stored, list(shapes))
        for key in shapes | stored:
            found = stored[key].shape if key in stored else "missing"
            if found != shapes.get(key):
                raise ValueError(
                    f"{self.path / name} does not fit this agent: {key} is {found} in the file "
                    f"and {shapes.get(key, 'missing')} in the agent."
                )
        return jax.tree.map_with_path(lambda at, a: _restore(stored[branch + _name(at)], a), like)

    def checksums(self, name: str) -> list[int] | None:
        """An archive's own, which tell whether it has changed without reading it."""
        if not zipfile.is_zipfile(self.path / name):
            return None
        with zipfile.ZipFile(self.path / name) as archive:
            return [entry.CRC for entry in archive.infolist()]


def _line(row: Row) -> bytes:
    return f"{json.dumps(row, allow_nan=False)}\n".encode()


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _plain(leaf: Array) -> Array:
    """An array of a type that NumPy's format has, which keys and bfloat16 are not."""
    if is_key(leaf):
        return jax.random.key_data(leaf)
    return leaf.astype(jnp.float32) if leaf.dtype == jnp.bfloat16 else leaf


def _restore(array: np.ndarray, like: Array) -> Array:
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=like.dtype)  # type: ignore[arg-type]
    return jnp.asarray(array, like.dtype)
