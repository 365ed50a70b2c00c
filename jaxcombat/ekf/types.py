"""What the filter carries between updates, and what it reports."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
from flax import struct

Params = TypeVar("Params")  # a pytree of floating-point arrays
Predict = Callable[[Params, Any], jax.Array]  # (params, one input) -> a scalar or a vector


class EKFState(struct.PyTreeNode):
    covariance: Any  # P, as [blocks, size, size] for each group of weights, or `layer.Information`
    skipped: jax.Array  # [] steps skipped so far
    consecutive_skipped: jax.Array  # [] steps skipped since the last good one


class EKFInfo(struct.PyTreeNode):
    loss: jax.Array  # [] before the step: mean squared residual, or mean log loss of labels
    normalised_innovation: jax.Array  # [] eᵀ S⁻¹ e for each target: near 1 if the noise fits
    min_variance: jax.Array  # [] the range of P's diagonal after the step, or bounds on it
    max_variance: jax.Array  # []
    skipped: jax.Array  # [] as in the state
    consecutive_skipped: jax.Array  # []


class Drift(NamedTuple):
    """How sure of the weights the filter is before any data, and how that fades."""

    prior_variance: jax.Array  # []
    process_noise: jax.Array  # []
    forgetting: jax.Array  # []


class Correction(NamedTuple):
    """What a form of the covariance makes of one batch."""

    steps: list[jax.Array]  # [blocks, size] for each group of weights
    covariance: Any  # as in the state
    good: jax.Array  # [] bool; what was not finite has been left out of the two above
    innovation: jax.Array  # [] eᵀ S⁻¹ e
    variances: jax.Array  # [any], whose range is reported
