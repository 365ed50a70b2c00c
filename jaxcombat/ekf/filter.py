"""The filter as users call it: its settings, its methods and the checks of their arguments."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxcombat.checks import require_known, require_memory, require_range, size_in_bytes
from jaxcombat.ekf import kalman, layer
from jaxcombat.ekf.batch import read_batch, require_batch
from jaxcombat.ekf.blocks import STRUCTURES, add_steps, find_groups
from jaxcombat.ekf.jacobian import Model
from jaxcombat.ekf.likelihoods import LIKELIHOODS, measure
from jaxcombat.ekf.types import Drift, EKFInfo, EKFState, Params, Predict


class EKF(struct.PyTreeNode):
    """Made by `ekf`. The noise settings are leaves: vmap, differentiate or `replace` them."""

    covariance: str = struct.field(pytree_node=False)
    prior_variance: ArrayLike  # []
    observation_noise: ArrayLike  # []
    process_noise: ArrayLike  # []
    forgetting: ArrayLike  # []
    likelihood: str = struct.field(pytree_node=False, default="gaussian")

    def init(self, params: object) -> EKFState:
        """The state before any data: P = prior_variance · I."""
        prior = self._drift(params).prior_variance
        size = size_in_bytes(self._shapes(params))
        weights = sum(map(np.size, jax.tree.leaves(params)))
        require_memory(
            f"Updating the {self.covariance} covariance of {weights:,} weights "
            f"({size / 1e9:,.1f} GB)",
            2 * size,  # the old P and the new, unless the caller donates the state
            "Use covariance='layer'" + (" or 'neuron'." if self.covariance == "full" else "."),
        )
        covariance = self._form.init(find_groups(self.covariance, params), prior)
        return EKFState(covariance, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    # The TF32 products that NVIDIA GPUs use by default are too coarse for P - U Uᵀ.
    @jax.default_matmul_precision("highest")
    def update(
        self,
        params: Params,
        state: EKFState,
        predict: Predict,
        inputs: object,
        targets: ArrayLike,
        *,
        noise: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> tuple[Params, EKFState, EKFInfo]:
        """Move the weights so that `predict(params, inputs[i])` nears `targets[i]`.

        `noise` takes the place of `observation_noise`. It and `mask` are [batch], or shaped as the
        targets. A target that is masked or not finite is left out. A step that would not be finite
        changes neither the weights nor P, and is counted.
        """
        drift, model = self._drift(params), self._model(params, state, predict, inputs)
        noise = self.observation_noise if noise is None else noise
        shape = require_batch(inputs), *model.shape
        batch = read_batch(self.likelihood, shape, targets, noise, mask)
        # Padding may hold NaN, which no weight of 0 cancels. So a usable input stands in for it.
        is_used = batch.usable.any(1)
        stand_ins = jnp.where(is_used, jnp.arange(len(is_used)), jnp.argmax(is_used))
        model.inputs = jax.tree.map(lambda array: array[stand_ins], model.inputs)
        outputs = model.outputs(model.params).astype(drift.prior_variance.dtype)
        rows, loss = measure(self.likelihood, outputs, batch)

        result = self._form.correct(state.covariance, model, rows, drift)
        state = EKFState(
            result.covariance,
            skipped=state.skipped + ~result.good,
            consecutive_skipped=jnp.where(result.good, 0, state.consecutive_skipped + 1),
        )
        # The classes' residuals sum to 0, so one of them tells nothing.
        freedom = batch.usable.sum() - is_used.sum() * (self.likelihood == "categorical")
        innovation = jnp.where(result.good, result.innovation / jnp.maximum(freedom, 1), jnp.nan)
        variances = result.variances.min(), result.variances.max()
        info = EKFInfo(loss, innovation, *variances, state.skipped, state.consecutive_skipped)
        return add_steps(params, model.groups, result.steps), state, info

    @jax.default_matmul_precision("highest")
    def predictive_variance(
        self, params: object, state: EKFState, predict: Predict, inputs: object
    ) -> jax.Array:
        """The variance that P gives each prediction, or each logit. A target adds its noise."""
        drift, model = self._drift(params), self._model(params, state, predict, inputs)
        batch, outputs = require_batch(inputs), int(np.prod(model.shape))
        samples, output = jnp.divmod(jnp.arange(batch * outputs), outputs)
        mixes = jax.nn.one_hot(output, outputs, dtype=drift.prior_variance.dtype)
        jacobians = model.jacobians(samples, mixes)
        variance = self._form.output_variance(state.covariance, jacobians, drift)
        return variance.reshape(batch, *model.shape)

    @property
    def _form(self) -> ModuleType:
        return layer if self.covariance == "layer" else kalman

    def _drift(self, params: object) -> Drift:
        """The settings as scalars of P's type, checked again since `replace` checks nothing."""
        _require_valid(self)
        for path, value in jax.tree.leaves_with_path(self):
            if np.shape(value) != ():
                raise ValueError(
                    f"{jax.tree_util.keystr(path, simple=True)} must be a single number, but has "
                    f"shape {np.shape(value)}. Use jax.vmap to run several filters."
                )
        dtype = _working_type(params)
        return Drift(*(jnp.asarray(getattr(self, name), dtype) for name in Drift._fields))

    def _shapes(self, params: object) -> list[jax.ShapeDtypeStruct]:
        groups, prior = find_groups(self.covariance, params), jnp.ones((), _working_type(params))
        return jax.tree.leaves(jax.eval_shape(lambda: self._form.init(groups, prior)))

    def _model(self, params: object, state: EKFState, predict: Predict, inputs: object) -> Model:
        if not isinstance(state, EKFState):
            raise TypeError(f"state must come from init(params), but is a {type(state).__name__}.")
        needed = [leaf.shape for leaf in self._shapes(params)]
        if (found := [leaf.shape for leaf in jax.tree.leaves(state.covariance)]) != needed:
            raise ValueError(
                f"The state's covariance has shapes {found}, but covariance={self.covariance!r} "
                f"needs {needed} for these params. Make the state with this filter's init(params)."
            )
        require_batch(inputs)
        return Model(predict, params, inputs, find_groups(self.covariance, params))


def ekf(
    covariance: str = "neuron",
    *,
    likelihood: str = "gaussian",
    prior_variance: ArrayLike = 0.1,
    observation_noise: ArrayLike = 1.0,
    process_noise: ArrayLike = 0.0,
    forgetting: ArrayLike = 1e-4,
) -> EKF:
    """An optimiser that treats a model's weights as the state of an extended Kalman filter.

    Args:
        covariance: "full", "layer" (a Kronecker product for each layer, at about a gradient's
            cost), "neuron" (a block for each neuron's weights and bias) or "diagonal".
        likelihood: "gaussian", or "bernoulli" or "categorical" where `predict` gives logits.
        prior_variance: each weight's variance before any data.
        observation_noise: each target's variance. Larger values give smaller steps.
        process_noise: the variance added to each weight at each update.
        forgetting: the share of P that returns to the prior at each update. 1 keeps nothing.
    """
    numbers = prior_variance, observation_noise, process_noise, forgetting
    optimiser = EKF(covariance, *numbers, likelihood)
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
    require_known("likelihood", optimiser.likelihood, LIKELIHOODS)
    require_range("prior_variance", optimiser.prior_variance, 0, ends="()")
    require_range("observation_noise", optimiser.observation_noise, 0, ends="()")
    require_range("process_noise", optimiser.process_noise, 0)
    require_range("forgetting", optimiser.forgetting, 0, 1, ends="[]", hint="0 forgets nothing.")


def _working_type(params: object) -> np.dtype:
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
