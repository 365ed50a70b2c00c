"""The one cache of compiled programs.

`jax.jit` keeps every program that it ever compiles. Each takes megabytes and hundreds of memory
maps, so a notebook that edits a reward or tries new sizes would grow until the system ends it.
Here each kind of call gets a jitted function of its own, and only the latest are kept.
"""

import functools
import multiprocessing
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, ParamSpec, TypeVar, cast

import jax
from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask
from jax.stages import Compiled, Traced

from jaxcombat._xla.hints import compiler_options

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PROGRAMS_KEPT = 32

# Only XLA works on these threads. Tracing runs Python, with its settings and caches, and so stays
# on the caller's. They also finish before Python exits, where an abandoned compilation crashes it.
_COMPILERS = ThreadPoolExecutor(2)  # the second is worth 1.2 at the start of training

# A fork copies none of JAX's threads. It may have come before this import.
_was_forked = multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork"
has_threads = not (_was_forked and backends_are_initialized())


def _after_fork() -> None:
    global has_threads
    has_threads = not backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def require_threads() -> None:
    if not has_threads:
        raise RuntimeError(
            "This process was forked from one that had used JAX, so JAX would wait here for ever. "
            "Start your workers with multiprocessing.get_context('spawn')."
        )


class Program(Generic[Result]):
    """A function for arguments of one kind. Once compiled, any thread may call it."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self.jitted = jax.jit(function)
        self._compiled: Future[Compiled] | None = None

    def trace(self, *arguments: object) -> Traced:
        return self.jitted.trace(*arguments)

    def start_compiling(self, *arguments: object, is_brief: bool = False) -> Future[Compiled]:
        """Compile on another core, with our options. Shapes will do for the arguments."""
        if self._compiled is None:
            traced = self.trace(*arguments)
            options = compiler_options(traced.jaxpr.jaxpr, is_brief)
            self._compiled = _COMPILERS.submit(traced.lower().compile, options)
        return self._compiled

    def __call__(self, *arguments: object) -> Result:
        return self.start_compiling(*arguments).result()(*arguments)


@functools.lru_cache(PROGRAMS_KEPT)
def _cached(function: Callable[..., Result], kind: Hashable, **static: Hashable) -> Program[Result]:
    return Program(functools.partial(function, **static))


def program(
    function: Callable[..., Result], *arguments: object, **static: Hashable
) -> Program[Result]:
    """The program for `function(*arguments, **static)`, outside every transformation."""
    require_threads()
    leaves, structure = jax.tree.flatten(arguments)
    settings = str(jax.config.values)  # such as x64, which the compiled program has built in
    return _cached(function, (structure, tuple(map(_kind, leaves)), settings), **static)


def _kind(leaf: object) -> tuple:
    is_placed = getattr(leaf, "committed", isinstance(leaf, jax.ShapeDtypeStruct))
    place = getattr(leaf, "sharding", None) if is_placed else None
    return getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf)), place


def jit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`jax.jit` within the cache. Keyword arguments are static."""

    @functools.wraps(function)
    def call(*arguments: object, **static: Hashable) -> Result:
        require_threads()
        leaves, structure = jax.tree.flatten(arguments)
        return _cached(function, (structure, *map(_shape, leaves)), **static).jitted(*arguments)

    return cast(Callable[Arguments, Result], call)


def _shape(leaf: object) -> tuple[int, ...]:
    # Under a bare `vmap` each size of batch compiles too, and only the tracer's `val` shows it.
    return getattr(getattr(leaf, "val", leaf), "shape", ())


def is_traced(tree: object) -> bool:
    """Whether any leaf belongs to a user's own `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
