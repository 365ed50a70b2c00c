"""Checks of what users pass in. Every layer uses them, so errors read alike."""

import difflib
import importlib
import math
import numbers
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TypeVar

import jax
import numpy as np
import psutil
from jax.extend.core import Jaxpr, subjaxprs
from jax.typing import ArrayLike

Value = TypeVar("Value")


def one_line(text: object) -> str:
    """A user's label, with a space for each line break or other control character."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def name_of(part: object) -> str:
    """Of a built-in part, a function or an object, or of the function in a partial."""
    part = getattr(part, "func", part)
    name = getattr(part, "name", None)
    return name if isinstance(name, str) else getattr(part, "__name__", type(part).__name__)


def require_known(kind: str, name: object, valid: Iterable[str]) -> None:
    """Refuse a name that is not among the valid ones, and offer the nearest."""
    valid = list(valid)
    if isinstance(name, str) and name in valid:
        return
    nearest = difflib.get_close_matches(str(name).lower(), valid)
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def look_up(kind: str, name: str, table: Mapping[str, Value]) -> Value:
    require_known(kind, name, table)
    return table[name]


def require_range(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    ends: str = "[)",
    hint: str = "",
) -> None:
    """Refuse numbers outside an interval, whose `ends` are written as in mathematics.

    A traced value has no number to check yet, so it passes.
    """
    if isinstance(value, jax.core.Tracer):
        return
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number, not {value!r}.")
    above = array >= low if ends[0] == "[" else array > low
    below = array <= high if ends[1] == "]" else array < high
    if not np.all(above & below):
        interval = f"{ends[0]}{low:.6g}, {high:.6g}{ends[1]}"
        raise ValueError(f"{name} must lie in {interval}, but is {value}. {hint}".strip())


def require_scalar(name: str, value: ArrayLike) -> None:
    if shape := np.shape(value):
        raise ValueError(
            f"{name} must be one number, but has shape {shape}. To try many at once, use jax.vmap."
        )


def require_count(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, but is {value:,}.")


def require_seed(seed: object) -> None:
    require_count("seed", seed, 0, 2**32 - 1)


def import_extra(module: str, package: str | None = None) -> ModuleType:
    """An optional library, or an error that says what to install."""
    package = package or module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {package}, which is optional. Install it with: pip install {package}",
            name=error.name,
        ) from error


def size_in_bytes(tree: object) -> int:
    """The size of a pytree of arrays, or of the shapes that `jax.eval_shape` gives."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def largest_value(jaxpr: Jaxpr) -> int:
    """The size in bytes of the largest array that a traced program computes."""
    sizes = [
        size_in_bytes(v.aval) for e in jaxpr.eqns for v in e.outvars if hasattr(v.aval, "shape")
    ]
    return max([0, *sizes, *map(largest_value, subjaxprs(jaxpr))])


def require_memory(what: str, needed: int, advice: str) -> None:
    """Refuse a request of `needed` bytes that the default device cannot hold."""
    # A CPU has no statistics, and some allocators of GPUs state no limit.
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    limit = limit or (psutil.virtual_memory().total if jax.default_backend() == "cpu" else math.inf)
    if needed > limit:
        raise MemoryError(
            f"{what} needs about {needed / 1e9:,.1f} GB, "
            f"but the device has {limit / 1e9:,.1f} GB. {advice}"
        )
