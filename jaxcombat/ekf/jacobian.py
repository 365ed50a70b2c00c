"""A model linearised at its weights: rows of the Jacobian H, in one piece per group of weights.

For one sample, a dense layer's gradient is usually the outer product of what enters the layer
and what flows back into it. The filter then needs only those two vectors. That is false for
weights used twice or over a sequence, and nothing in the parameters shows it. So we read the
gradient's jaxpr, and take the factors only where autodiff itself ends in an outer product.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, Var, jaxpr_as_fun

from jaxcombat.ekf.blocks import Group
from jaxcombat.ekf.types import Params, Predict

Atom = Var | Literal


class Outer(NamedTuple):
    """Rows of H that are each outer(backward, forward)."""

    backward: jax.Array  # [rows, blocks] the prediction's slope in each neuron's sum
    forward: jax.Array  # [rows, size] the layer's input, then a 1 for the bias


Jacobian = Outer | jax.Array  # the array is [rows, blocks, size]


def columns(jacobian: Jacobian) -> jax.Array:
    """Hᵀ, as [blocks, size, rows]."""
    if isinstance(jacobian, Outer):
        return jacobian.backward.T[:, None] * jacobian.forward.T
    return jacobian.transpose(1, 2, 0)


class Model(Generic[Params]):
    """`predict` on a batch of inputs. It is traced once, and its result is taken as a vector."""

    def __init__(self, predict: Predict, params: Params, inputs: object, groups: Sequence[Group]):
        self.params, self.inputs = jax.tree.map(jnp.asarray, (params, inputs))
        sample = jax.tree.map(lambda array: array[0], self.inputs)
        forward, result = jax.make_jaxpr(predict, return_shape=True)(self.params, sample)
        if not isinstance(result, jax.ShapeDtypeStruct) or result.ndim > 1 or not result.size:
            raise ValueError(
                "predict(params, one input) must return a scalar or a vector, but returned "
                f"{jax.tree.map(jax.typeof, result)}."
            )
        self.shape, self._dtype, self._forward = result.shape, result.dtype, jaxpr_as_fun(forward)
        mix = jnp.zeros(result.size, result.dtype)
        self._backward = jax.make_jaxpr(jax.grad(self._mixed))(self.params, sample, mix)
        self.groups = _with_traced_biases(self._backward.jaxpr, groups)
        self._factors = [_outer_factors(self._backward.jaxpr, group) for group in self.groups]

    def outputs(self, params: Params) -> jax.Array:
        """The predictions [batch, outputs]."""
        return jax.vmap(self._predict, (None, 0))(params, self.inputs)

    def jacobians(self, samples: jax.Array | slice, mixes: jax.Array) -> list[Jacobian]:
        """Row i is the gradient of mixes[i] · predict(params, inputs[samples[i]])."""
        # Ask the same program for the factors too. Under jit, what goes unused is never computed.
        wanted, tree = jax.tree.flatten((list(self._backward.jaxpr.outvars), self._factors))
        jaxpr = self._backward.jaxpr.replace(outvars=wanted)

        def row(sample: object, mix: jax.Array) -> list[Jacobian]:
            arguments = jax.tree.leaves((self.params, sample, mix.astype(self._dtype)))
            results = jax.core.eval_jaxpr(jaxpr, self._backward.consts, *arguments)
            gradients, vectors = jax.tree.unflatten(tree, [x.astype(mix.dtype) for x in results])
            return [
                _from_factors(group, *pair) if pair else group.gather(gradients)
                for group, pair in zip(self.groups, vectors, strict=True)
            ]

        return jax.vmap(row)(jax.tree.map(lambda array: array[samples], self.inputs), mixes)

    def gradients(self, mixes: jax.Array) -> list[jax.Array]:
        """The sum of the batch's rows, as [blocks, size] for each group."""
        if all(self._factors):
            rows = self.jacobians(slice(None), mixes)
            return [(forward.T @ backward).T for backward, forward in rows]
        (gradient,) = jax.vjp(self.outputs, self.params)[1](mixes.astype(self._dtype))
        return [each.gather(jax.tree.leaves(gradient)).astype(mixes.dtype) for each in self.groups]

    def _predict(self, params: Params, sample: object) -> jax.Array:
        return jnp.ravel(self._forward(*jax.tree.leaves((params, sample)))[0])

    def _mixed(self, params: Params, sample: object, mix: jax.Array) -> jax.Array:
        return jnp.sum(mix * self._predict(params, sample))


def _from_factors(group: Group, backward: jax.Array, forward: jax.Array) -> Outer:
    has_bias = len(group.leaves) == 2
    return Outer(backward, jnp.append(forward, 1) if has_bias else forward)


def _with_traced_biases(jaxpr: Jaxpr, groups: Sequence[Group]) -> list[Group]:
    """Exchange biases of one shape where the names misled. That keeps the shapes of P."""
    leaves = [list(group.leaves) for group in groups]
    for layer in (each for each in leaves if len(each) == 2):
        backward = _kernel_factors(jaxpr, jaxpr.outvars[layer[0].index])[:1]
        for other in (each for each in leaves if each[-1].shape == layer[1].shape):
            if backward and jaxpr.outvars[other[-1].index] is backward[0]:
                layer[1], other[-1] = other[-1], layer[1]
    return [Group(tuple(each), group.blocks) for each, group in zip(leaves, groups, strict=True)]


def _outer_factors(jaxpr: Jaxpr, group: Group) -> Sequence[Atom]:
    """The variables (backward, forward), if the group's gradient is their outer product."""
    kernel, *biases = (jaxpr.outvars[leaf.index] for leaf in group.leaves)
    factors = _kernel_factors(jaxpr, kernel)
    if not factors or len(biases) > 1 or getattr(factors[0].aval, "shape", None) != (group.blocks,):
        return ()
    return factors if all(bias is factors[0] for bias in biases) else ()


def _kernel_factors(jaxpr: Jaxpr, gradient: Atom) -> Sequence[Atom]:
    """The factors of `outer(backward, forward).T`, which autodiff makes of `x @ kernel`."""
    transpose = _source(jaxpr, gradient, "transpose", permutation=(1, 0))
    no_axes = ((), ()), ((), ())  # none contracted, none batched
    return transpose and _source(jaxpr, transpose[0], "dot_general", dimension_numbers=no_axes)


def _source(jaxpr: Jaxpr, variable: Atom, primitive: str, **settings: object) -> Sequence[Atom]:
    """The operands that `variable` comes from, if by this primitive with these settings."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == primitive and equation.outvars[0] is variable:
            return equation.invars if settings.items() <= equation.params.items() else ()
    return ()
