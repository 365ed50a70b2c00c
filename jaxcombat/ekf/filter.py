"""The filter as users call it: its settings, its methods and the checks of their arguments."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxcombat.checks import require_known, require_memory, require_range
from jaxcombat.ekf.blocks import STRUCTURES, Group, find_groups
from jaxcombat.ekf.jacobian import Jacobian, linearise
from jaxcombat.ekf.kalman import Noise, output_variance, step
from jaxcombat.ekf.types import EKFInfo, EKFState, Inputs, Params, Predict


class EKF(struct.PyTreeNode):
    """Made by `ekf`. The noise settings are leaves: vmap, differentiate or `replace` them."""

    covariance: str = struct.field(pytree_node=False)
    prior_variance: ArrayLike  # []
    observation_noise: ArrayLike  # []
    process_noise: ArrayLike  # []
    forgetting: ArrayLike  # []

    def init(self, params: Params) -> EKFState:
        """The state before any data: P = prior_variance · I."""
        dtype = _working_type(params)
        groups = find_groups(self.covariance, params)
        _require_room(self.covariance, groups, dtype)
        prior = _settings(self, dtype).prior_variance
        shapes = [group.covariance_shape for group in groups]
        return EKFState(
            covariance=tuple(
                jnp.broadcast_to(prior * jnp.eye(shape[-1], dtype=dtype), shape) for shape in shapes
            ),
            skipped=jnp.zeros((), jnp.int32),
            consecutive_skipped=jnp.zeros((), jnp.int32),
        )

    def update(
        self, params: Params, state: EKFState, predict: Predict, inputs: Inputs, targets: ArrayLike
    ) -> tuple[Params, EKFState, EKFInfo]:
        """Move the weights so that `predict(params, inputs[i])` nears `targets[i]`.

        A step that would not be finite changes neither the weights nor P, and is counted.
        """
        groups, predictions, jacobians = self._linearise(params, state, predict, inputs)
        residual = _residual(targets, predictions)
        _require_room_for_batch(groups, residual)
        noise = _noise(_settings(self, residual.dtype))
        return step(params, state, jacobians, residual, noise, groups)

    def predictive_variance(
        self, params: Params, state: EKFState, predict: Predict, inputs: Inputs
    ) -> jax.Array:
        """The variance [batch] that P gives each prediction. A target adds `observation_noise`."""
        _, _, jacobians = self._linearise(params, state, predict, inputs)
        return output_variance(state.covariance, jacobians)

    def _linearise(
        self, params: Params, state: EKFState, predict: Predict, inputs: Inputs
    ) -> tuple[tuple[Group, ...], jax.Array, list[Jacobian]]:
        dtype = _working_type(params)
        groups = find_groups(self.covariance, params)
        _require_matching_state(self.covariance, groups, state)
        _require_batch(inputs)
        linearised = linearise(predict, params, inputs, groups)
        predictions, jacobians = jax.tree.map(lambda array: array.astype(dtype), linearised)
        return groups, predictions, jacobians


def ekf(
    covariance: str = "neuron",
    *,
    prior_variance: ArrayLike = 0.1,
    observation_noise: ArrayLike = 1.0,
    process_noise: ArrayLike = 0.0,
    forgetting: ArrayLike = 1e-4,
) -> EKF:
    """An optimiser that treats a model's weights as the state of an extended Kalman filter.

    Args:
        covariance: "full", "neuron" (a block for each neuron's weights and bias) or "diagonal".
        prior_variance: each weight's variance before any data.
        observation_noise: each target's variance. Larger values give smaller steps.
        process_noise: the variance added to each weight at each update.
        forgetting: the share of P that returns to the prior at each update. 1 freezes P.
    """
    optimiser = EKF(covariance, prior_variance, observation_noise, process_noise, forgetting)
    _require_valid(optimiser)
    return optimiser


def raise_if_stalled(counts: EKFState | EKFInfo, limit: int = 100) -> None:
    """Stop a run whose filter skipped `limit` steps in a row. Call it outside jit."""
    in_a_row = int(np.max(counts.consecutive_skipped))
    if in_a_row >= limit:
        raise FloatingPointError(
            f"The Kalman filter skipped {in_a_row:,} steps in a row because they were not finite. "
            "Look for NaN or infinity in the inputs and targets. If there is none, raise "
            "observation_noise or forgetting, or lower prior_variance."
        )


def _require_valid(optimiser: EKF) -> None:
    require_known("covariance", optimiser.covariance, STRUCTURES)
    require_range("prior_variance", optimiser.prior_variance, 0, ends="()")
    require_range("observation_noise", optimiser.observation_noise, 0, ends="()")
    require_range("process_noise", optimiser.process_noise, 0)
    require_range("forgetting", optimiser.forgetting, 0, 1, ends="[]", hint="0 forgets nothing.")


def _settings(optimiser: EKF, dtype: np.dtype) -> EKF:
    """The settings as scalars of P's type, checked again since `replace` checks nothing."""
    _require_valid(optimiser)
    for path, value in jax.tree.leaves_with_path(optimiser):
        if np.shape(value) != ():
            raise ValueError(
                f"{jax.tree_util.keystr(path, simple=True)} must be a single number, but has "
                f"shape {np.shape(value)}. Use jax.vmap to run several filters."
            )
    return jax.tree.map(lambda value: jnp.asarray(value, dtype), optimiser)


def _noise(settings: EKF) -> Noise:
    # Forgetting pulls P toward the prior. The usual P / λ grows without bound where no data falls.
    fresh = settings.forgetting * settings.prior_variance + settings.process_noise
    return Noise(*map(jnp.asarray, (1 - settings.forgetting, fresh, settings.observation_noise)))


def _working_type(params: Params) -> np.dtype:
    """The type of P: the widest of the weights', and at least float32."""
    leaves = jax.tree.leaves(params)
    if not any(np.size(leaf) for leaf in leaves):
        raise ValueError("params holds no weights. Pass the result of the model's init.")
    for path, leaf in jax.tree.leaves_with_path(params):
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} is {jnp.result_type(leaf)}, but weights must "
                "be floating-point. Keep what is not trained out of params."
            )
    return jnp.result_type(jnp.float32, *leaves)


def _require_room(structure: str, groups: Sequence[Group], dtype: np.dtype) -> None:
    weights = sum(group.weights for group in groups)
    size = sum(math.prod(group.covariance_shape) for group in groups) * dtype.itemsize
    smaller = "neuron" if structure == "full" else "diagonal"
    require_memory(
        f"Updating the {structure} covariance of {weights:,} weights ({size / 1e9:,.1f} GB)",
        2 * size,  # the old P and the new, unless the caller donates the state
        f"Use covariance={smaller!r}.",
    )


def _require_room_for_batch(groups: Sequence[Group], residual: jax.Array) -> None:
    batch = len(residual)
    entries = 2 * batch * (sum(group.weights for group in groups) + batch)  # P Hᵀ, U, L and L⁻¹
    needed = entries * residual.dtype.itemsize
    require_memory(f"A filter update on {batch:,} samples", needed, "Pass them in smaller batches.")


def _require_matching_state(structure: str, groups: Sequence[Group], state: EKFState) -> None:
    if not isinstance(state, EKFState):
        raise TypeError(f"state must come from init(params), but is a {type(state).__name__}.")
    needed = [group.covariance_shape for group in groups]
    found = [covariance.shape for covariance in state.covariance]
    if found != needed:
        raise ValueError(
            f"The state's covariance has shapes {found}, but covariance={structure!r} needs "
            f"{needed} for these params. Make the state with this filter's init(params)."
        )


def _require_batch(inputs: Inputs) -> None:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(inputs)]
    leading = {shape[:1] for shape in shapes}
    if len(leading) != 1 or leading & {(), (0,)}:
        raise ValueError(
            "Every array in inputs needs the same leading batch axis, of at least one sample, "
            f"but their shapes are {shapes}. For a single sample, pass x[None]."
        )


def _residual(targets: ArrayLike, predictions: jax.Array) -> jax.Array:
    targets = jnp.asarray(targets, predictions.dtype)
    if targets.shape != predictions.shape:
        raise ValueError(
            f"targets must have shape {predictions.shape}, one number for each input, "
            f"but have shape {targets.shape}."
        )
    return targets - predictions
