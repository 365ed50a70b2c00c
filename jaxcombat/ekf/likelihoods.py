"""Targets of any likelihood, as measurements with independent noise of variance 1.

Each output of each sample gives one row, which measures scale · (output - centre · outputs).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcombat.ekf.batch import Batch

LIKELIHOODS = "gaussian", "bernoulli", "categorical"


class Measurements(NamedTuple):
    scale: jax.Array  # [batch, outputs]; 0 for a row that is left out
    centre: jax.Array  # [batch, outputs]; 0 unless the outputs compete, as classes do
    residual: jax.Array  # [batch, outputs]
    is_valid: jax.Array  # [] bool; if not, the step is skipped

    def of(self, outputs: jax.Array) -> jax.Array:
        """What the rows read from [batch, outputs]."""
        return self.scale * (outputs - jnp.sum(self.centre * outputs, 1, keepdims=True))

    def rows(self, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each flat row's sample [rows], and the mix [rows, outputs] of outputs that it reads."""
        sample, output = jnp.divmod(indices, self.scale.shape[1])
        own = output[:, None] == jnp.arange(self.scale.shape[1])
        return sample, self.scale.ravel()[indices, None] * (own - self.centre[sample])

    def score(self) -> jax.Array:
        """The slope [batch, outputs] of the log-likelihood in the outputs."""
        return jax.linear_transpose(self.of, self.residual)(self.residual)[0]


def measure(likelihood: str, outputs: jax.Array, batch: Batch) -> tuple[Measurements, jax.Array]:
    """The rows, and the mean loss, of outputs [batch, outputs]."""
    # What is left out may be NaN, and replacing it first keeps gradients finite too.
    usable, centre = batch.usable, jnp.zeros_like(outputs)
    targets = jnp.where(usable, batch.targets.astype(outputs.dtype), 0)
    weight = usable * jax.lax.rsqrt(jnp.where(usable, batch.noise.astype(outputs.dtype), 1))
    if likelihood == "gaussian":
        mean, variance, loss = outputs, jnp.ones_like(outputs), (targets - outputs) ** 2
    elif likelihood == "bernoulli":
        mean, loss = jax.nn.sigmoid(outputs), optax.sigmoid_binary_cross_entropy(outputs, targets)
        variance = mean * jax.nn.sigmoid(-outputs)
    else:  # The rows are a square root of diag(p) - p pᵀ, which has no Cholesky factor.
        mean = variance = centre = jax.nn.softmax(outputs)
        loss = optax.softmax_cross_entropy(outputs, targets)[:, None]
    # A saturated logit has a variance of 0, and must still learn from a label that it gets wrong.
    spread = jnp.sqrt(jnp.maximum(variance, jnp.finfo(outputs.dtype).eps ** 2))
    residual = weight * (targets - mean) / spread
    mean_loss = jnp.sum(usable * loss) / jnp.maximum(jnp.sum(usable), 1)
    return Measurements(weight * spread, centre, residual, batch.is_valid), mean_loss
