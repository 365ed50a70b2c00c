"""H, the Jacobian of a batch of predictions, in one piece per group of weights.

For one sample, a dense layer's gradient is usually the outer product of what enters the layer
and what flows back into it. The filter then needs only those two vectors. That is false for
weights used twice or over a sequence, and nothing in the parameters shows it. So we read the
gradient's jaxpr, and take the factors only where autodiff itself ends in an outer product.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.extend.core import Jaxpr, Var

from jaxcombat.ekf.blocks import Group
from jaxcombat.ekf.types import Inputs, Params, Predict


class PlainJacobian(struct.PyTreeNode):
    values: jax.Array  # [batch, blocks, size]

    def transposed(self) -> jax.Array:
        """Hᵀ, as [blocks, size, batch]."""
        return self.values.transpose(1, 2, 0)

    def cross_covariance(self, covariance: jax.Array) -> jax.Array:
        """P Hᵀ, as [blocks, size, batch]."""
        return covariance @ self.transposed()

    def times(self, columns: jax.Array) -> jax.Array:
        """H times [blocks, size, batch], as [batch, batch]."""
        return jnp.tensordot(self.values, columns, axes=2)


class OuterJacobian(struct.PyTreeNode):
    """The same three operations where H[sample] = outer(backward[sample], forward[sample])."""

    backward: jax.Array  # [batch, blocks] the prediction's slope in each neuron's sum
    forward: jax.Array  # [batch, size] the layer's input, then a 1 for the bias

    def transposed(self) -> jax.Array:
        return self.backward.T[:, None] * self.forward.T

    def cross_covariance(self, covariance: jax.Array) -> jax.Array:
        # All neurons see one input, so one large product replaces a small one for each.
        return jnp.tensordot(covariance, self.forward.T, axes=1) * self.backward.T[:, None]

    def times(self, columns: jax.Array) -> jax.Array:
        if len(self.forward) > 128:  # the [batch, size, batch] array below would outgrow the cache
            return PlainJacobian(self.backward[:, :, None] * self.forward[:, None]).times(columns)
        over_neurons = jnp.tensordot(self.backward, columns, axes=1)
        return jnp.sum(over_neurons * self.forward[:, :, None], axis=1)


Jacobian = PlainJacobian | OuterJacobian


def linearise(
    predict: Predict, params: Params, inputs: Inputs, groups: Sequence[Group]
) -> tuple[jax.Array, list[Jacobian]]:
    """The predictions [batch], and their Jacobian for each group. `predict` is traced once."""
    params, inputs = jax.tree.map(jnp.asarray, (params, inputs))  # eval_jaxpr takes no NumPy arrays

    def one_sample(sample: Any) -> tuple[jax.Array, list[Jacobian]]:
        traced = jax.make_jaxpr(jax.value_and_grad(_scalar(predict)))(params, sample)
        factors = [_outer_factors(traced.jaxpr, group) for group in groups]
        # Ask the same program for the factors too. Under jit, what goes unused is never computed.
        wanted, tree = jax.tree.flatten((list(traced.jaxpr.outvars), factors))
        jaxpr = traced.jaxpr.replace(outvars=wanted)
        results = jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves((params, sample)))
        (prediction, *gradients), vectors = jax.tree.unflatten(tree, results)
        return prediction, [
            _from_factors(group, *pair) if pair else PlainJacobian(group.gather(gradients))
            for group, pair in zip(groups, vectors, strict=True)
        ]

    return jax.vmap(one_sample)(inputs)


def _from_factors(group: Group, backward: jax.Array, forward: jax.Array) -> OuterJacobian:
    has_bias = len(group.leaves) == 2
    return OuterJacobian(backward, jnp.append(forward, 1) if has_bias else forward.ravel())


def _outer_factors(jaxpr: Jaxpr, group: Group) -> tuple[Var, Var] | None:
    """The variables (backward, forward), if the group's gradient is their outer product."""
    kernel, *biases = (jaxpr.outvars[1 + leaf.index] for leaf in group.leaves)
    factors = _as_vectors(jaxpr, kernel) or _as_column_and_row(jaxpr, kernel)
    if not factors or len(biases) > 1 or factors[0].aval.shape != (group.blocks,):
        return None
    backward, forward = factors
    return (backward, forward) if all(bias is backward for bias in biases) else None


def _as_vectors(jaxpr: Jaxpr, gradient: Any) -> Sequence[Any]:
    """The factors of `outer(backward, forward).T`, which autodiff makes of `x @ kernel`."""
    transpose = _source(jaxpr, gradient, "transpose", permutation=(1, 0))
    no_axes = ((), ()), ((), ())  # none contracted, none batched
    return transpose and _source(jaxpr, transpose[0], "dot_general", dimension_numbers=no_axes)


def _as_column_and_row(jaxpr: Jaxpr, gradient: Any) -> Sequence[Any]:
    """The factors of `column @ backward.reshape(1, -1)`, the usual form in a custom VJP."""
    matrix_product = ((1,), (0,)), ((), ())
    factors = _source(jaxpr, gradient, "dot_general", dimension_numbers=matrix_product)
    if not factors or factors[1].aval.shape[0] != 1:
        return ()
    backward = _source(jaxpr, factors[1], "reshape")
    return backward and (backward[0], factors[0])


def _source(jaxpr: Jaxpr, variable: Any, primitive: str, **settings: Any) -> Sequence[Any]:
    """The operands that `variable` comes from, if by this primitive with these settings."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == primitive and equation.outvars[0] is variable:
            return equation.invars if settings.items() <= equation.params.items() else ()
    return ()


def _scalar(predict: Predict) -> Predict:
    """`predict`, refusing any other result with a clearer message than autodiff's."""

    def checked(params: Params, sample: Any) -> jax.Array:
        result = predict(params, sample)
        if not isinstance(result, jax.Array | float) or jnp.shape(result) != ():
            raise ValueError(
                "predict(params, one input) must return a scalar, but returned "
                f"{jax.tree.map(jax.typeof, result)}. Pick one output, as in "
                "`model.apply(params, x)[0]`."
            )
        return result

    return checked
