"""A run's files. Each is written whole or not at all, and none can hold code."""

import contextlib
import dataclasses
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import jax
import jax.numpy as jnp
import numpy as np

from jaxcombat.training.describe import Arrays
from jaxcombat.training.metrics import Row

FORMAT = 1

SETTINGS, METRICS = "run.json", "metrics.jsonl"
ARRAYS, POLICY, CHECKPOINT = "arrays.npz", "policy.npz", "checkpoint.npz"
PLAN_ENTRIES = ("seed", "precision", "agent", "env", "hook", "schedule")  # of SETTINGS
_LOCK, _PARTIAL = "jaxcombat.lock", ".partial"


@dataclasses.dataclass(frozen=True)
class Folder:
    path: Path

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for writing. It must be a run's or vacant, and in no one else's use."""
        if self.has(SETTINGS):
            self.read_settings()
        elif self.path.exists() and not self._is_vacant():
            raise FileExistsError(
                f"{self.path} exists and is not a jaxcombat run. Choose a new or empty folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise FileExistsError(f"Another training is writing to {self.path}.") from None
        with held:
            yield

    def _is_vacant(self) -> bool:
        remains = {_LOCK, SETTINGS + _PARTIAL}  # of a run that was killed as it began
        return self.path.is_dir() and all(entry.name in remains for entry in self.path.iterdir())

    def read_settings(self) -> dict[str, Any]:
        if not self.has(SETTINGS):
            raise FileNotFoundError(f"{self.path} is not a jaxcombat run: it has no {SETTINGS}.")
        with self.reading(SETTINGS) as path:
            settings = json.loads(path.read_bytes())
            version = int(settings["jaxcombat_format"])
        if version > FORMAT:
            raise ValueError(
                f"{self.path} has format {version}, but this jaxcombat reads up to {FORMAT}. "
                "Upgrade jaxcombat."
            )
        if missing := [name for name in PLAN_ENTRIES if name not in settings]:
            raise ValueError(f"{self.path / SETTINGS} is damaged: it lacks {', '.join(missing)}.")
        return settings

    def write_settings(self, settings: dict[str, Any]) -> None:
        text = json.dumps({"jaxcombat_format": FORMAT, **settings}, indent=2, allow_nan=False)
        with self._writing(SETTINGS) as file:
            file.write(f"{text}\n".encode())

    def read_metrics(self) -> list[Row]:
        if not self.has(METRICS):
            return []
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

    def write_tree(self, name: str, tree: Any) -> None:
        leaves = jax.tree.leaves_with_path(tree)
        self.write_arrays(name, {_name(path): _plain(leaf) for path, leaf in leaves})

    def read_tree(self, name: str, like: Any, branch: str = "") -> Any:
        """The stored pytree or a branch of it, with exactly the names and shapes of `like`."""
        arrays = self.read_arrays(name).items()
        stored = {key.removeprefix(branch): a for key, a in arrays if key.startswith(branch)}
        expected = jax.eval_shape(lambda tree: jax.tree.map(_plain, tree), like)
        shapes = {_name(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(expected)}
        for key in shapes | stored:
            found = stored[key].shape if key in stored else "missing"
            if found != shapes.get(key):
                raise ValueError(
                    f"{self.path / name} does not fit this agent: {key} is {found} in the file "
                    f"and {shapes.get(key, 'missing')} in the agent."
                )
        return jax.tree.map_with_path(lambda path, leaf: _restore(stored[_name(path)], leaf), like)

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


def _line(row: Row) -> bytes:
    return f"{json.dumps(row, allow_nan=False)}\n".encode()


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    """An array of a type that NumPy's format has, which keys and bfloat16 are not."""
    if _is_key(leaf):
        return jax.random.key_data(leaf)
    return leaf.astype(jnp.float32) if leaf.dtype == jnp.bfloat16 else leaf


def _restore(array: np.ndarray, like: Any) -> jax.Array:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array))
    return jnp.asarray(array, like.dtype)
