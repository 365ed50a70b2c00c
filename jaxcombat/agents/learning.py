"""What all the built-in learners share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcombat._xla.streams import hashed_key
from jaxcombat.agents.protocol import Metrics
from jaxcombat.ekf import EKFInfo, EKFState, raise_if_stalled

Tree = TypeVar("Tree")
Extra = TypeVar("Extra")


def write_row(rows: Tree, row: object, index: Array) -> Tree:
    """A pytree of arrays [rows, ...] with one row replaced, which XLA does in place."""

    def write(array: Array, entry: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(array, entry.astype(array.dtype), index, 0)

    return jax.tree.map(write, rows, row)


def descend(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Tree], tuple[Array, Extra]],
    weights: Tree,
    state: object,
    is_error: bool = False,
) -> tuple[Tree, object, tuple[Array, Extra]]:
    """The weights and the optimiser's state after one step, and what `loss` gave before it."""
    (value, extra), gradient = jax.value_and_grad(loss, has_aux=True)(weights)
    # Only an error is shown: an actor's loss is often negative, and sends Polyak's rule uphill.
    shown = {"value": value, "grad": gradient, "value_fn": lambda trial: loss(trial)[0]}
    update = optax.with_extra_args_support(optimizer).update
    change, state = update(gradient, state, weights, **(shown if is_error else {}))
    return optax.apply_updates(weights, change), state, (value, extra)


def init_optimizer(
    optimizer: optax.GradientTransformation, weights: object, is_error: bool = False
) -> object:
    """The optimiser's first state, once a step of `descend` is known to work with it."""
    step = functools.partial(descend, optimizer, lambda _: (jnp.zeros(()), ()), is_error=is_error)
    try:
        jax.eval_shape(step, weights, state := optimizer.init(weights))
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(
            f"The optimizer cannot take a step: {error}\nPass one such as optax.adam(schedule), "
            "which needs only the batch's gradient and the weights. DQN also passes value, grad "
            "and value_fn. TD3 and PPO do not, as an actor's loss has no floor to measure from."
        ) from error
    return state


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
    when: Array,
) -> tuple[Tree, Metrics]:
    """Learn several times, or not at all. Averages the metrics, and counts the "updates"."""
    learn = jax.jit(learn)  # traced once, for the shapes and for the loop

    def once_more(index: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
        learner, metrics = learn(carry[0], jax.random.fold_in(hashed_key(key), index))
        return learner, {name: mean + metrics[name] / times for name, mean in carry[1].items()}

    zero = {name: jnp.zeros(()) for name in jax.eval_shape(learn, learner, hashed_key(key))[1]}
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
