"""JAX for a process that was forked from one that had used it, as Gymnasium's workers are.

A fork copies none of JAX's threads, so its next computation there would wait for ever. Such a
process starts a fresh Python, and sends its computations to that.
"""

import functools
import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Self, TypeVar

import jax

from jaxcombat._xla import programs
from jaxcombat.checks import import_extra

Result = TypeVar("Result")

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


class Portable:
    """An unchanging object that uses JAX. It is built on first use, wherever JAX can run."""

    def __init__(self, build: Callable[[], object]) -> None:
        self._build = build

    @functools.cached_property
    def _built(self) -> object:
        return (vars(self).get("_build") or pickle.loads(self._recipe))()

    @functools.cached_property
    def _recipe(self) -> bytes:
        return import_extra("cloudpickle").dumps(self._build)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_recipe": self._recipe}  # so that unpickling needs no JAX

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def call(self, method: Callable[..., Result], *arguments: object) -> Result:
        if programs.has_threads:
            return method(self._built, *arguments)
        server = _server(os.getpid(), threading.get_ident(), jax.enable_x64.value)
        try:
            server.send((self._recipe, method, arguments))
            answer = server.recv()
        except BaseException:
            _server.cache_clear()  # or the next call might get this one's answer
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer


@functools.cache
def _server(*caller: int) -> Connection:
    """A fresh Python with JAX's present settings. It ends when its caller does."""
    ours, theirs = multiprocessing.Pipe()
    os.set_inheritable(theirs.fileno(), True)
    command = [sys.executable, "-c", _SERVE, str(theirs.fileno()), *map(str, sys.path)]
    os.posix_spawn(sys.executable, command, os.environ, setpgroup=0)  # out of Ctrl-C's reach
    ours.send(jax.config.values | {"jax_platforms": "cpu"})  # a GPU's memory is the parent's
    return ours


def serve(descriptor: str) -> None:
    caller = Connection(int(descriptor))
    for name, value in caller.recv().items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    built = functools.lru_cache(lambda recipe: pickle.loads(recipe)())
    while True:
        try:
            recipe, method, arguments = caller.recv()
            caller.send(jax.device_get(method(built(recipe), *arguments)))
        except (EOFError, ConnectionError):
            return
        except Exception as error:
            caller.send(error)
