"""What all the built-in learners share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.streams import quick
from jaxcombat.agents.protocol import Metrics

Learner = TypeVar("Learner")
Rows = TypeVar("Rows")


def static(default: Any) -> Any:
    """A setting that fixes shapes or code. The others are leaves, which can be swept."""
    return struct.field(pytree_node=False, default=default)


def write_row(rows: Rows, row: Any, index: Array) -> Rows:
    """A pytree of arrays [rows, ...] with one row replaced, which XLA does in place."""

    def write(array: Array, entry: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(array, entry.astype(array.dtype), index, 0)

    return jax.tree.map(write, rows, row)


def repeat(
    learn: Callable[[Learner, Array], tuple[Learner, Metrics]],
    learner: Learner,
    key: Array,
    times: int,
    when: Array,
) -> tuple[Learner, Metrics]:
    """Learn several times, or not at all. Averages the metrics, and counts the "updates"."""
    learn = jax.jit(learn)  # traced once, for the shapes and for the loop

    def once_more(index: Array, carry: tuple[Learner, Metrics]) -> tuple[Learner, Metrics]:
        learner, metrics = learn(carry[0], jax.random.fold_in(quick(key), index))
        return learner, {name: mean + metrics[name] / times for name, mean in carry[1].items()}

    zero = {name: jnp.zeros(()) for name in jax.eval_shape(learn, learner, quick(key))[1]}
    updates = jnp.where(when, times, 0)
    learner, metrics = jax.lax.fori_loop(0, updates, once_more, (learner, zero))
    return learner, {**metrics, "updates": updates}


def lambda_returns(steps: Any, next_values: Array, discount: float, decay: float) -> Array:
    """Targets [length, ...] that mix each next value with the target after it.

    `steps` has `reward`, `done` and `terminated`. Only a termination stops the bootstrap: a
    timeout does not. `decay=0` gives the one-step target.
    """

    def earlier(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, done, terminated, value = step
        mixed = jnp.where(done, value, value + decay * (later - value))
        target = reward + jnp.where(terminated, 0, discount * mixed)
        return target, target

    inputs = steps.reward, steps.done, steps.terminated, next_values
    last = next_values[-1].astype(jnp.result_type(steps.reward, next_values, discount, decay))
    # A short window is quicker unrolled, and a long one would be slow to compile.
    return jax.lax.scan(earlier, last, inputs, reverse=True, unroll=len(next_values) <= 8)[1]
