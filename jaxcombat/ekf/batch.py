"""A batch as users pass it, checked and brought to one shape."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Batch(NamedTuple):
    targets: jax.Array  # [batch, outputs]; a class label is one-hot
    noise: jax.Array  # [batch, outputs]
    usable: jax.Array  # [batch, outputs] bool
    is_valid: jax.Array  # [] bool; if not, the step is skipped


def require_batch(inputs: object) -> int:
    """The number of samples."""
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(inputs)]
    leading = {shape[:1] for shape in shapes}
    if len(leading) != 1 or leading & {(), (0,)}:
        raise ValueError(
            "Every array in inputs needs the same leading batch axis, of at least one sample, "
            f"but their shapes are {shapes}. For a single sample, pass x[None]."
        )
    return shapes[0][0]


def read_batch(
    likelihood: str,
    shape: tuple[int, ...],
    targets: ArrayLike,
    noise: ArrayLike,
    mask: ArrayLike | None,
) -> Batch:
    """`shape` is that of the predictions: [batch] or [batch, outputs]."""
    whole = shape[0], int(np.prod(shape[1:]))
    are_classes = likelihood == "categorical"
    if are_classes and whole[1] < 2:
        raise ValueError("likelihood='categorical' needs a vector of logits. Use 'bernoulli'.")

    def spread(name: str, value: ArrayLike, *allowed: tuple[int, ...]) -> jax.Array:
        array = jnp.asarray(value)
        if array.shape not in allowed:
            shapes = " or ".join(map(str, dict.fromkeys(allowed)))
            raise ValueError(f"{name} must have shape {shapes}, but has shape {array.shape}.")
        return jnp.broadcast_to(array.reshape(shape[0], -1) if array.ndim else array, whole)

    own = shape[:1] if are_classes else shape  # the classes of one sample are one target
    values = spread("targets", targets, shape, own)
    noise = spread("noise", noise, own, shape[:1], ())
    wanted = jnp.ones(whole, bool) if mask is None else spread("mask", mask, own, shape[:1])
    is_valid = _holds((wanted == 0) | (wanted == 1), "mask must be true or false. Weigh by noise.")
    present = jnp.isfinite(values)
    usable = (wanted == 1) & (present.all(1, keepdims=True) if are_classes else present)
    is_valid &= _holds(~usable | (noise > 0), "noise is a variance, and must be above 0.")
    if are_classes:
        values = values == jnp.arange(whole[1]) if np.shape(targets) == own else values
        is_class = jnp.abs(values.sum(1, keepdims=True) - 1) < 0.01
        message = f"targets must be labels from 0 to {whole[1] - 1}, or chances that sum to 1."
        is_valid &= _holds(~usable | is_class, message)
    if likelihood != "gaussian":
        is_chance = (values >= 0) & (values <= 1)
        is_valid &= _holds(~usable | is_chance, f"{likelihood} targets must lie in [0, 1].")
    # A stream in which every target is missing should stall, and not pass for learning.
    return Batch(values, noise, usable, is_valid & (usable.any() | ~wanted.any()))


def _holds(condition: jax.Array, message: str) -> jax.Array:
    """Raise if the condition is known to fail. Under jit it is not known yet, and is returned."""
    holds = condition.all()
    if not isinstance(holds, jax.core.Tracer) and not holds:
        raise ValueError(message)
    return holds
