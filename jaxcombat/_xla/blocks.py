"""Running many independent fights: on every device, or in blocks on every core of a CPU."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxcombat._xla.hints import PROGRAMS_KEPT, OutermostJit, as_one_kernel

# A step works on about 120 arrays. At this length they stay within one core's cache.
BLOCK = 512
# Shorter arrays are faster still, but not worth a call from Python each.
TILE = 256
TILED_BLOCK = 8 * TILE
# Below this, a thread costs more than it saves.
MIN_BLOCK = 128


@functools.lru_cache(PROGRAMS_KEPT)
def _programs(function: Callable, structure: Any, *static: str) -> tuple[Any, Any]:
    """The function compiled as an outermost call, and as part of a user's own program."""

    def whole(shared: Any, fights: Any, **settings: Any) -> Any:
        return as_one_kernel(functools.partial(function, **settings), shared, fights)

    # A user's program may drop the result on which `as_one_kernel` relies.
    return OutermostJit(whole, *static), jax.jit(
        functools.partial(function), static_argnames=static
    )


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # knows a job's share of the machine, on Linux
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_blocks(
    function: Callable, shared: Any, fights: Any, axes: Any = 0, block: int = BLOCK, **static: Any
) -> Any:
    """Compile and run `function(shared, fights, **static)`.

    The first axis of each array in `fights` counts the fights. `axes` says where that axis is
    in the results, as `out_axes` does for `jax.vmap`.
    """
    outermost, nested = _programs(function, jax.tree.structure(shared), *static)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((shared, fights))):
        return nested(shared, fights, **static)
    program = functools.partial(outermost, shared, **static)
    count, cores = len(jax.tree.leaves(fights)[0]), _cores()
    if len(devices := jax.local_devices()) > 1 and count >= MIN_BLOCK * len(devices):
        return _on_devices(function, shared, fights, axes, static)
    blocks = min(cores * math.ceil(count / (cores * block)), count // MIN_BLOCK)
    if blocks <= 1 or jax.default_backend() != "cpu":
        return program(fights)
    return _on_threads(program, fights, axes, count, math.ceil(count / blocks))


def in_tiles(function: Callable[[Any], Any], fights: Any) -> Any:
    """`function(fights)` inside a program, a tile at a time where that is faster.

    The first axis counts the fights, in `fights` and in every result.
    """
    if jax.default_backend() != "cpu" or len(fights) <= TILE or len(fights) % TILE:
        return function(fights)
    tiles = jax.lax.map(function, fights.reshape(-1, TILE, *fights.shape[1:]))
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:]), tiles)


def _on_devices(function: Callable, shared: Any, fights: Any, axes: Any, static: dict) -> Any:
    """Each device flies an equal share by itself. Copies of the last fight fill the shares up."""
    count, devices = len(jax.tree.leaves(fights)[0]), jax.local_device_count()
    filled = np.minimum(np.arange(count + -count % devices), count - 1)
    fights = jax.tree.map(lambda array: np.asarray(array)[filled], fights)
    program = _sharded(function, jax.tree.structure(shared), axes, *static.items())
    results = program(jax.device_get(shared), fights)
    if len(filled) == count:
        return results
    trim = functools.partial(jax.lax.slice_in_dim, start_index=0, limit_index=count)
    return jax.tree.map(
        lambda axis, a: trim(a, axis=axis), jax.tree.broadcast(axes, results), results
    )


@functools.lru_cache(PROGRAMS_KEPT)
def _sharded(function: Callable, structure: Any, axes: Any, *static: tuple[str, Any]) -> Callable:
    each = jax.shard_map(
        functools.partial(function, **dict(static)),
        mesh=Mesh(jax.local_devices(), "fights"),
        in_specs=(PartitionSpec(), PartitionSpec("fights")),
        out_specs=jax.tree.map(lambda axis: PartitionSpec(*[None] * axis, "fights"), axes),
        check_vma=False,  # or every loop that starts from constants would have to say so
    )
    return OutermostJit(each)


def _on_threads(program: Callable, fights: Any, axes: Any, count: int, size: int) -> Any:
    """XLA spreads short loops over cores poorly, but runs calls from several threads at once."""
    fights = jax.tree.map(np.asarray, fights)
    x64 = jax.enable_x64.value  # which a thread does not inherit
    # The last block overlaps the one before, so that all have one shape.
    firsts = [min(first, count - size) for first in range(0, count, size)]

    def launch(first: int) -> Any:
        with jax.enable_x64(x64):
            return program(jax.tree.map(lambda array: array[first : first + size], fights))

    # The first call compiles, here and not in every thread. It returns while its block runs.
    leading, structure = jax.tree.flatten(launch(0))
    axes = jax.tree.leaves(jax.tree.broadcast(axes, jax.tree.unflatten(structure, leading)))
    results = [_allocate(part, axis, count) for part, axis in zip(leading, axes, strict=True)]

    def run(first: int) -> None:
        parts = jax.block_until_ready(jax.tree.leaves(launch(first)) if first else leading)
        for result, axis, part in zip(results, axes, parts, strict=True):
            result.swapaxes(0, axis)[first : first + size] = np.asarray(part).swapaxes(0, axis)

    list(_pool().map(run, firsts))  # on Ctrl-C this cancels the blocks that have not begun
    return jax.tree.unflatten(structure, jax.device_put(results, may_alias=True))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores())


def _allocate(block: Any, axis: int, count: int) -> np.ndarray:
    """Room for all blocks' results, aligned to 64 bytes so that JAX takes it without a copy."""
    shape = (*block.shape[:axis], count, *block.shape[axis + 1 :])
    size = math.prod(shape) * block.dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(block.dtype).reshape(shape)
