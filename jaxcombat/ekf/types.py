"""What the filter carries between updates, and what it reports."""

from collections.abc import Callable
from typing import Any

import jax
from flax import struct

Params = Any  # a pytree of floating-point arrays
Inputs = Any  # a pytree of arrays that share a leading batch axis
Predict = Callable[[Params, Any], jax.Array]  # (params, one input) -> a scalar


class EKFState(struct.PyTreeNode):
    covariance: tuple[jax.Array, ...]  # P: one [blocks, size, size] per group of weights
    skipped: jax.Array  # [] steps skipped so far
    consecutive_skipped: jax.Array  # [] steps skipped since the last good one


class EKFInfo(struct.PyTreeNode):
    loss: jax.Array  # [] mean squared residual before the step
    normalised_innovation: jax.Array  # [] eᵀ S⁻¹ e / batch: near 1 if the noise settings fit
    min_variance: jax.Array  # [] the range of P's diagonal after the step
    max_variance: jax.Array  # []
    skipped: jax.Array  # [] as in the state
    consecutive_skipped: jax.Array  # []
