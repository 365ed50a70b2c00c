"""Running many independent fights: on every device, or in blocks on every core of a CPU."""

import functools
import math
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxcombat._xla.hints import as_one_kernel
from jaxcombat._xla.programs import Program, is_traced, jit, program

Job = TypeVar("Job")
Result = TypeVar("Result")
Keys = Array | np.ndarray  # [fights, 2] uint32

# A step works on about 120 arrays. At this length they stay within one core's cache.
BLOCK = 512
# Shorter arrays are faster still, but not worth a call from Python each. Tiles are worth 1.06.
TILE = 256
TILED_BLOCK = 8 * TILE
# Below this, a thread costs more than it saves.
MIN_BLOCK = 128
# So few fights fill no more than a vector, and gain little from a thorough compilation.
FEW = 16


def split(key: Array, count: int) -> Array:
    """Keys as plain words, which NumPy can slice into blocks."""
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), not {key!r}.")
    return _split(key, count=count)


@jit
def _split(key: Array, count: int) -> Array:
    words = jax.random.key_data(jax.random.split(key, count))
    return jnp.stack([words[:, 0], words[:, -1]], axis=1)  # what a stream takes of any kind of key


def in_blocks(
    function: Callable[..., Result],
    shared: object,
    keys: Keys,
    axes: Hashable = 0,
    block: int = BLOCK,
    **static: Hashable,
) -> Result:
    """Compile and run `function(shared, keys, **static)`.

    `axes` says where the results count the fights, as `out_axes` does for `jax.vmap`.
    """
    if is_traced((shared, keys)):  # a user's program may drop what `as_one_kernel` relies on
        return jit(function)(shared, keys, **static)
    count, devices = len(keys), jax.local_device_count()
    if devices > 1:  # users' arrays may lie on any of them
        shared, keys = jax.device_get((shared, keys))
    with jax.set_mesh(None):
        if _is_shared_out(count):
            return _on_devices(function, shared, keys, axes, static)
        size = _block_size(count, block)
        each = _for_block(function, shared, size, static)
        if size == count:
            return each(shared, keys)
        return _on_threads(functools.partial(each, shared), np.asarray(keys), axes, size)


def compile_blocks(function: Callable, shared: object, count: int) -> None:
    """Begin to compile, from shapes, what `in_blocks` will need for so many fights."""
    if jax.local_device_count() == 1:
        _for_block(function, shared, _block_size(count, BLOCK), {})


def in_tiles(function: Callable[[Array], Result], keys: Array) -> Result:
    """`function(keys)` inside a program, a tile at a time where that is faster.

    The first axis counts the fights in every result.
    """
    if jax.default_backend() != "cpu" or len(keys) <= TILE or len(keys) % TILE:
        return function(keys)
    tiles = jax.lax.map(function, keys.reshape(-1, TILE, *keys.shape[1:]))
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:]), tiles)


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # knows a job's share of the machine, on Linux
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _is_shared_out(count: int) -> bool:
    return 1 < jax.local_device_count() <= count // MIN_BLOCK


def _block_size(count: int, most: int) -> int:
    blocks = min(cores() * math.ceil(count / (cores() * most)), count // MIN_BLOCK)
    return math.ceil(count / blocks) if blocks > 1 and jax.default_backend() == "cpu" else count


def _for_block(
    function: Callable[..., Result], shared: object, size: int, static: dict[str, Hashable]
) -> Program[Result]:
    keys = jax.ShapeDtypeStruct((size, 2), np.uint32)
    each = program(_as_one_kernel, shared, keys, fly=function, **static)
    each.start_compiling(shared, keys, is_brief=size <= FEW)
    return each


def _as_one_kernel(
    shared: object, keys: Array, fly: Callable[..., Result], **static: Hashable
) -> Result:
    return as_one_kernel(functools.partial(fly, **static), shared, keys)


def _on_devices(
    function: Callable[..., Result], shared: object, keys: Keys, axes: Hashable, static: dict
) -> Result:
    """Each device flies an equal share by itself. Copies of the last fight fill the shares up."""
    count = len(keys)
    keys = keys[np.minimum(np.arange(count + -count % jax.local_device_count()), count - 1)]
    return program(_shared_out, shared, keys, fly=function, axes=axes, count=count, **static)(
        shared, keys
    )


def _shared_out(
    shared: object,
    keys: Array,
    fly: Callable[..., Result],
    axes: Hashable,
    count: int,
    **static: Hashable,
) -> Result:
    results = jax.shard_map(
        functools.partial(fly, **static),
        mesh=Mesh(jax.local_devices(), "fights"),
        in_specs=(PartitionSpec(), PartitionSpec("fights")),
        out_specs=jax.tree.map(lambda axis: PartitionSpec(*[None] * axis, "fights"), axes),
        check_vma=False,  # or every loop that starts from constants would have to say so
    )(shared, keys)
    return jax.tree.map(
        lambda result, axis: jax.lax.slice_in_dim(result, 0, count, axis=axis),
        results,
        jax.tree.broadcast(axes, results),
    )


def _on_threads(
    fly: Callable[[np.ndarray], Result], keys: np.ndarray, axes: Hashable, size: int
) -> Result:
    count = len(keys)
    # The last block overlaps the one before, so that all have one shape.
    firsts = [min(first, count - size) for first in range(0, count, size)]
    leading = fly(keys[:size])  # which returns while its block runs
    places = jax.tree.leaves(jax.tree.broadcast(axes, leading))
    parts, structure = jax.tree.flatten(leading)
    results = [_allocate(part, axis, count) for part, axis in zip(parts, places, strict=True)]

    def run(first: int) -> None:
        block = fly(keys[first : first + size]) if first else leading
        for result, axis, part in zip(results, places, jax.tree.leaves(block), strict=True):
            result.swapaxes(0, axis)[first : first + size] = np.asarray(part).swapaxes(0, axis)

    on_cores(run, firsts)
    return jax.tree.unflatten(structure, jax.device_put(results, may_alias=True))


def on_cores(call: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """XLA spreads short loops over cores poorly, but runs calls from several threads at once."""
    x64 = jax.enable_x64.value  # which a thread does not inherit

    def finished(job: Job) -> Result:
        with jax.enable_x64(x64):
            return jax.block_until_ready(call(job))

    # On Ctrl-C the pool cancels the jobs that have not begun.
    return list((_pool().map if len(jobs) > 1 else map)(finished, jobs))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


def _allocate(block: Array, axis: int, count: int) -> np.ndarray:
    """Room for all blocks' results, aligned to 64 bytes so that JAX takes it without a copy."""
    shape = (*block.shape[:axis], count, *block.shape[axis + 1 :])
    size = math.prod(shape) * block.dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(block.dtype).reshape(shape)
