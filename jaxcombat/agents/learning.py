"""What all the built-in learners share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.hints import host_waits_at_branches
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import hashed_key
from jaxcombat.agents.protocol import Metrics
from jaxcombat.ekf import EKFInfo, EKFState, raise_if_stalled

Tree = TypeVar("Tree")


def write_row(rows: Tree, row: object, index: Array) -> Tree:
    """A pytree of arrays [rows, ...] with one row replaced, which XLA does in place."""

    def write(array: Array, entry: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(array, entry.astype(array.dtype), index, 0)

    return jax.tree.map(write, rows, row)


def filter_metrics(info: EKFInfo, **of_batch: Array) -> Metrics:
    """A NaN would stop training, but a skipped step did no harm. `stall` sees to many."""
    skipped = info.consecutive_skipped > 0
    of_batch["normalised_innovation"] = info.normalised_innovation
    metrics = {name: jnp.where(skipped, 0, value) for name, value in of_batch.items()}
    variances = {"min_variance": info.min_variance, "max_variance": info.max_variance}
    return metrics | variances | {"skipped": skipped}


def stall(state: EKFState) -> str | None:
    """The filter's complaint, if it has stopped learning."""
    try:
        raise_if_stalled(state)
    except FloatingPointError as error:
        return str(error)
    return None


def repeat(
    learn: Callable[[Tree, Array], tuple[Tree, Metrics]],
    learner: Tree,
    key: Array,
    times: int,
    when: Array | bool,
) -> tuple[Tree, Metrics]:
    """Learn several times, or not at all. Averages the metrics, and counts the "updates"."""
    learn = jax.jit(learn)  # traced once, for the shapes and for the loop

    def once_more(index: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
        learner, metrics = learn(carry[0], jax.random.fold_in(hashed_key(key), index))
        return learner, {name: mean + metrics[name] / times for name, mean in carry[1].items()}

    zero = {name: jnp.zeros(()) for name in jax.eval_shape(learn, learner, hashed_key(key))[1]}
    unroll = when is True and times <= 4
    updates = times * when
    learner, metrics = jax.lax.fori_loop(0, updates, once_more, (learner, zero), unroll=unroll)
    return learner, {**metrics, "updates": jnp.asarray(updates)}


def repeat_once_warm(
    learn: Callable[[Tree, Array], tuple[Tree, Metrics]],
    learner: Tree,
    key: Array,
    times: int,
    is_warm: Array,
) -> tuple[Tree, Metrics]:
    """`repeat` for a condition that nearly always holds."""
    if not host_waits_at_branches():
        return repeat(learn, learner, key, times, is_warm)
    later = repeat(learn, learner, key, times, True)  # and thrown away during the warm-up
    return select(is_warm, later, (learner, jax.tree.map(jnp.zeros_like, later[1])))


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
    unroll = len(next_values) <= (32 if host_waits_at_branches() else 8)
    return jax.lax.scan(earlier, last, inputs, reverse=True, unroll=unroll)[1]
