"""The filter in information form, with one Kronecker product for each layer.

    Λ ← (1 - ρ) Λ + ρ I / p0 + Hᵀ H,   θ ← θ + Λ⁻¹ Hᵀ e

Take a layer's part of a row of H as a matrix G. The layer's Λ is I / p0 + A ⊗ B / trace(A), where
A and B are the fading sums of G Gᵀ and Gᵀ G. In their eigenbases Λ is diagonal.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcombat.ekf.blocks import Group, add_steps
from jaxcombat.ekf.jacobian import Jacobian, Model, Outer, columns
from jaxcombat.ekf.kalman import all_finite, margin
from jaxcombat.ekf.likelihoods import Measurements
from jaxcombat.ekf.types import Correction, Drift

SAMPLED_ROWS = 128  # of each batch, for the sums. Every row counts in the step.
RENEWAL_PERIOD = 25  # the most updates for which eigenbases are kept
SMALL_MODEL = 1024  # weights. Such a model, or one layer alone, takes neither shortcut.
WIDEST = 1024  # a wider side of a layer keeps only its diagonal
BEND = 0.2  # the share of a step's effect that may differ from what the linearisation expects


class Basis(NamedTuple):
    """A or B at the latest renewal, scaled to a trace of 1."""

    matrix: jax.Array  # [width, width], or its diagonal [width]
    vectors: jax.Array  # likewise
    values: jax.Array  # [width]


class Information(NamedTuple):
    sums: list[tuple[jax.Array, ...]]  # each layer's A [blocks, blocks] and B [size, size]
    bases: list[tuple[Basis, ...]]
    damping: jax.Array  # [] at least 1: multiplies the prior's information in a step
    updates: jax.Array  # [] int32


def init(groups: Sequence[Group], prior: jax.Array) -> Information:
    def zeros(width: int) -> jax.Array:
        return jnp.zeros(width if width > WIDEST else (width, width), prior.dtype)

    def blank(width: int) -> Basis:
        return Basis(zeros(width), zeros(width), jnp.zeros(width, prior.dtype))

    sums = [tuple(map(zeros, (group.blocks, group.size))) for group in groups]
    bases = [tuple(map(blank, (group.blocks, group.size))) for group in groups]
    return Information(sums, bases, jnp.ones_like(prior), jnp.int32(0))


def correct(old: Information, model: Model, rows: Measurements, drift: Drift) -> Correction:
    weights, total = sum(group.blocks * group.size for group in model.groups), rows.residual.size
    is_exact = len(model.groups) == 1 or weights <= SMALL_MODEL
    chosen = jnp.arange(total)
    if not is_exact and total > SAMPLED_ROWS:
        # Shuffled, since a batch may be sorted. Each update goes on where the last one stopped.
        order = jnp.asarray(np.random.default_rng(0).permutation(total))
        chosen = order[(old.updates % total * SAMPLED_ROWS + chosen[:SAMPLED_ROWS]) % total]
    # The information changes fastest at first, so the period starts short.
    period = jnp.clip(2 ** jnp.log2(old.updates / 4 + 1).astype(int), 1, RENEWAL_PERIOD)
    is_due = is_exact | (old.updates % period == 0)
    gradients = model.gradients(rows.score())
    jacobians = model.jacobians(*rows.rows(chosen))
    new, steps = _solve(old, jacobians, total / len(chosen), gradients, drift, is_due)

    # The layers share one residual, and each has corrected all of it. So try the step, and shorten
    # it until the outputs move no further than the gain explains. An exact step is never shortened.
    gain = sum(map(jnp.vdot, gradients, steps))
    outputs = model.outputs(model.params)
    moved = rows.of(model.outputs(add_steps(model.params, model.groups, steps)) - outputs)
    overshoot = jnp.sum(moved**2) / jnp.maximum(gain, 1e-15)
    length = 1 / jnp.maximum(overshoot, 1)

    # As in Levenberg and Marquardt's method, damp the next step more if this one overshot or bent.
    # Errors that are slight, or mere rounding, must not count: damping would never mend them.
    expected = sum(map(_effect, jacobians, steps))
    rounding = 8 * jnp.finfo(outputs.dtype).eps * rows.scale * outputs
    slight = (1e-3 * rows.residual) ** 2 + rounding**2
    allowed = jnp.sum((BEND * expected) ** 2 + slight.ravel()[chosen]) + 1e-15
    bend = jnp.sum((moved.ravel()[chosen] - expected) ** 2) / allowed
    excess = jnp.nan_to_num(jnp.maximum(overshoot, bend), nan=jnp.inf)
    damping = jnp.clip(old.damping * jnp.sqrt(jnp.clip(excess, 0.5, 100)), 1, 1e15)
    damping = damping.astype(old.damping.dtype)

    # Good data may still give a step that overflows. That one is skipped, but damps the next.
    is_sound = rows.is_valid & all_finite((gain, [_trace(a) for a, _ in new.sums]))
    good = is_sound & all_finite((overshoot, bend))
    new = jax.tree.map(functools.partial(jnp.where, good), new, old)
    new = new._replace(damping=jnp.where(is_sound, damping, old.damping))
    layers = zip(new.sums, new.bases, strict=True)
    spectra = [_spectrum(*layer, drift.prior_variance) for layer in layers]
    return Correction(
        steps=[jnp.where(good, length * step, 0) for step in steps],
        covariance=new,
        good=good,
        innovation=jnp.maximum(jnp.sum(rows.residual**2) - length * gain, 0),
        variances=1 / jnp.array([(each.min(), each.max()) for each in spectra]),
    )


def output_variance(state: Information, jacobians: Sequence[Jacobian], drift: Drift) -> jax.Array:
    """The diagonal of H Λ⁻¹ Hᵀ, as [rows]."""
    layers = zip(state.sums, jacobians, strict=True)
    return jnp.asarray(sum(_variance(*layer, drift.prior_variance) for layer in layers))


@jax.jit
def _solve(
    old: Information,
    jacobians: Sequence[Jacobian],
    weight: float,
    gradients: Sequence[jax.Array],
    drift: Drift,
    is_due: jax.Array,
) -> tuple[Information, list[jax.Array]]:
    sums: list[tuple[jax.Array, ...]] = []
    for (a, b), jacobian in zip(old.sums, jacobians, strict=True):
        # Adding q to a variance divides its information λ by 1 + q λ. We take the layer's mean λ.
        keep = (1 - drift.forgetting) / (1 + drift.process_noise * _trace(a) / len(a) / len(b))
        added = _squares(jacobian, 0, a.ndim), _squares(jacobian, 1, b.ndim)
        sums.append((keep * a + weight * added[0], keep * b + weight * added[1]))
    bases = lax.cond(is_due, lambda: jax.tree.map(_basis, sums), lambda: old.bases)
    prior = drift.prior_variance / old.damping
    steps = [_divide(*layer, prior) for layer in zip(sums, bases, gradients, strict=True)]
    return Information(sums, bases, old.damping, old.updates + 1), steps


def _squares(jacobian: Jacobian, side: int, ndim: int) -> jax.Array:
    """The sum of G Gᵀ (side 0) or of Gᵀ G (side 1) over the rows, or its diagonal."""
    if isinstance(jacobian, Outer):
        left = jacobian[side].T * jnp.sum(jacobian[1 - side] ** 2, 1)
        right = jacobian[side]
    else:
        right = jnp.moveaxis(jacobian, 1 + side, -1).reshape(-1, jacobian.shape[1 + side])
        left = right.T
    return left @ right if ndim == 2 else jnp.sum(left.T * right, 0)


def _effect(jacobian: Jacobian, step: jax.Array) -> jax.Array:
    """H times a step, as [rows]."""
    if isinstance(jacobian, Outer):
        return jnp.sum(jacobian.backward @ step * jacobian.forward, 1)
    return jnp.tensordot(jacobian, step, 2)


def _basis(total: jax.Array) -> Basis:
    matrix = total / jnp.where(_trace(total) > 0, _trace(total), 1)
    fixed = lax.stop_gradient(matrix)  # `_divide` differentiates without the eigenvectors
    if matrix.ndim == 1:
        return Basis(matrix, jnp.ones_like(fixed), fixed)
    vectors = jnp.linalg.eigh(fixed)[1]
    # The solver's small eigenvalues are lost in the rounding of its largest. These are not.
    values = jnp.sum(vectors * (fixed @ vectors), 0)
    floor = margin(fixed) * fixed.diagonal() @ vectors**2
    return Basis(matrix, vectors, jnp.maximum(values, floor))


def _spectrum(sums: Sequence[jax.Array], bases: Sequence[Basis], prior: jax.Array) -> jax.Array:
    """The eigenvalues [blocks, size] of Λ. Their scale is never out of date."""
    return 1 / prior + _trace(sums[0]) * bases[0].values[:, None] * bases[1].values


def _divide(
    sums: Sequence[jax.Array], bases: Sequence[Basis], gradient: jax.Array, prior: jax.Array
) -> jax.Array:
    """Λ⁻¹ times [blocks, size]. Its derivative is implicit, so equal eigenvalues do no harm."""
    a, b = bases

    def multiply(step: jax.Array) -> jax.Array:
        return step / prior + _trace(sums[0]) * _between(a.matrix, step, b.matrix)

    def solve(_: object, right: jax.Array) -> jax.Array:
        rotated = _between(a.vectors.T, right, b.vectors) / _spectrum(sums, bases, prior)
        return _between(a.vectors, rotated, b.vectors.T)

    return lax.custom_linear_solve(multiply, gradient, solve, symmetric=True)


@jax.default_matmul_precision("highest")  # again, since a derivative is traced later
def _variance_by_rows(sums: Sequence[jax.Array], jacobian: Jacobian, prior: jax.Array) -> jax.Array:
    bases = [_basis(total) for total in sums]
    each = jax.vmap(lambda row: jnp.vdot(row, _divide(sums, bases, row, prior)), in_axes=2)
    return each(columns(jacobian))


@jax.custom_jvp
def _variance(sums: Sequence[jax.Array], jacobian: Jacobian, prior: jax.Array) -> jax.Array:
    """The same as `_variance_by_rows`, which gives its derivative, but without forming the rows."""
    if not isinstance(jacobian, Outer):
        return _variance_by_rows(sums, jacobian, prior)
    a, b = bases = [_basis(total) for total in sums]
    backward, forward = _times(jacobian.backward, a.vectors), _times(jacobian.forward, b.vectors)
    return jnp.sum(backward**2 @ (1 / _spectrum(sums, bases, prior)) * forward**2, 1)


_variance.defjvp(functools.partial(jax.jvp, _variance_by_rows))


def _times(matrix: jax.Array, side: jax.Array) -> jax.Array:
    return matrix @ side if side.ndim == 2 else matrix * side


def _between(left: jax.Array, matrix: jax.Array, right: jax.Array) -> jax.Array:
    return _times(left @ matrix if left.ndim == 2 else left[:, None] * matrix, right)


def _trace(total: jax.Array) -> jax.Array:
    return jnp.sum(total.diagonal() if total.ndim == 2 else total)
