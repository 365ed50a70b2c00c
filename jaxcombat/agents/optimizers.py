"""The built-in optimisers, and one step of any."""

import functools
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcombat.checks import look_up

Tree = TypeVar("Tree")
Extra = TypeVar("Extra")
Optimizer: TypeAlias = str | optax.GradientTransformation

NARROWEST_MATRIX = 8  # a layer of fewer inputs or outputs gains nothing from Muon


def muon(learning_rate: float) -> optax.GradientTransformation:
    """optax's Muon for the weight matrices and Adam for the rest, with steps of Adam's size.

    It works on a few large arrays and not on each leaf, which spares most of its kernels.
    """

    def axes(packed: dict[str, Array]) -> dict:
        of_stack = optax.contrib.MuonDimensionNumbers(1, 2)
        return jax.tree.map(lambda array: of_stack if array.ndim == 3 else None, packed)

    inner = optax.contrib.muon(
        learning_rate, beta=0.9, consistent_rms=0.2, muon_weight_dimension_numbers=axes
    )

    def update(gradient: Tree, state: optax.OptState, weights: Tree | None = None) -> tuple:
        change, later = inner.update(packed := _packed(gradient), state, _packed(weights))
        change, state = optax.tree.cast_like((change, later), (packed, state))
        # Packing only moves numbers about, so its transpose puts them back.
        return jax.linear_transpose(_packed, gradient)(change)[0], state

    return optax.GradientTransformation(lambda weights: inner.init(_packed(weights)), update)


def _packed(weights: object) -> dict[str, Array]:
    """A stack for each shape and type of matrix, and one vector of all else."""
    matrices: dict[str, list[Array]] = {}
    others = []
    for leaf in jax.tree.leaves(weights):
        if leaf.ndim == 2 and min(leaf.shape) >= NARROWEST_MATRIX:
            matrices.setdefault("{}x{}-{}".format(*leaf.shape, leaf.dtype), []).append(leaf)
        else:
            others.append(leaf)
    stacks = {shape: jnp.stack(leaves) for shape, leaves in matrices.items()}
    return stacks | {"others": ravel_pytree(others)[0]}


OPTIMIZERS = {"adam": optax.adam, "muon": muon}


def as_optimizer(optimizer: Optimizer, learning_rate: float) -> optax.GradientTransformation:
    if isinstance(optimizer, str):
        return look_up("optimizer", optimizer, OPTIMIZERS)(learning_rate)
    return optimizer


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
