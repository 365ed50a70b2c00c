"""One step of the filter, for any covariance made of blocks. The rows of H have unit noise.

    P ← keep · P + fresh · I
    L = chol(H P Hᵀ + I),  U = P Hᵀ L⁻ᵀ
    θ ← θ + U L⁻¹ e,  P ← P - U Uᵀ

All blocks share the innovation matrix L Lᵀ: with one each, every block would correct the whole
residual, and together they would overshoot. Each block keeps only its own part of U Uᵀ.

P - U Uᵀ is a Schur complement of the joint covariance of the targets and the weights. It stays
positive definite if that matrix's diagonal is raised by more than rounding can take from it.
A square root of P would need no such margin, but would cost n³ at each step to add fresh · I.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxcombat.ekf.blocks import Group
from jaxcombat.ekf.jacobian import Jacobian, Model, columns
from jaxcombat.ekf.likelihoods import Measurements
from jaxcombat.ekf.types import Correction, Drift

SLICE_ROWS = 64  # rows that share an innovation matrix, whose cost grows with their square
STRIP_SIZE = 2**21  # the most entries of U Uᵀ that exist at once: few enough to stay in cache

Blocks = tuple[jax.Array, ...]  # P: one [blocks, size, size] per group of weights


def init(groups: Sequence[Group], prior: jax.Array) -> Blocks:
    shapes = [(group.blocks, group.size, group.size) for group in groups]
    return tuple(jnp.broadcast_to(prior * jnp.eye(s[-1], dtype=prior.dtype), s) for s in shapes)


def correct(blocks: Blocks, model: Model, rows: Measurements, drift: Drift) -> Correction:
    jacobians = model.jacobians(*rows.rows(jnp.arange(rows.residual.size)))
    return _in_slices(blocks, jacobians, rows, drift)


def output_variance(blocks: Blocks, jacobians: Sequence[Jacobian], drift: Drift) -> jax.Array:
    """The diagonal of H P Hᵀ, as [rows]."""
    pairs = zip(blocks, map(columns, jacobians), strict=True)
    return jnp.asarray(sum(jnp.sum(block @ rows * rows, (0, 1)) for block, rows in pairs))


@jax.jit
def _in_slices(
    blocks: Blocks, jacobians: Sequence[Jacobian], rows: Measurements, drift: Drift
) -> Correction:
    """Take the rows a slice at a time, under one linearisation. For one block that is exact."""
    residual = rows.residual.ravel()
    count = math.ceil(len(residual) / SLICE_ROWS)

    def cut(array: jax.Array) -> jax.Array:
        padding = [(0, -len(array) % count)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(count, -1, *array.shape[1:])

    # Forgetting pulls P toward the prior. The usual P / λ grows without bound where no data falls.
    first = jnp.arange(count) == 0
    keep = 1 - first * drift.forgetting
    fresh = first * (drift.forgetting * drift.prior_variance + drift.process_noise)
    steps = [jnp.zeros_like(block[..., 0]) for block in blocks]
    good = rows.is_valid & all_finite((jacobians, residual))
    start = Correction(steps, blocks, good, jnp.zeros_like(residual[0]), variances=residual[:0])
    slices = *jax.tree.map(cut, (jacobians, residual)), keep, fresh
    end, _ = lax.scan(_absorb, start, slices)
    return end._replace(variances=jnp.concatenate([_diagonal(b).ravel() for b in end.covariance]))


def _absorb(so_far: Correction, one_slice: tuple) -> tuple[Correction, None]:
    jacobians, residual, keep, fresh = one_slice
    rows = [columns(jacobian) for jacobian in jacobians]
    residual -= sum(jnp.tensordot(step, h, 2) for step, h in zip(so_far.steps, rows, strict=True))
    factors, whiten = _factorise(so_far.covariance, rows, keep, fresh)
    innovation = whiten @ residual
    changes = [factor @ innovation for factor in factors]
    # A failed Cholesky gives NaN instead of raising. Any NaN or infinity in U reaches the weights,
    # and U Uᵀ is bounded by P, so we can decide before P is overwritten.
    good = so_far.good & all_finite(changes)
    shrink = functools.partial(_shrink, keep=keep, fresh=fresh, good=good)
    steps = jax.tree.map(lambda old, new: old + jnp.where(good, new, 0), so_far.steps, changes)
    blocks = tuple(map(shrink, so_far.covariance, factors))
    surprise = so_far.innovation + innovation @ innovation
    return Correction(steps, blocks, good, surprise, so_far.variances), None


def _factorise(
    blocks: Blocks, rows: Sequence[jax.Array], keep: jax.Array, fresh: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    """U for each group [blocks, size, rows], and the matrix that whitens the residual."""
    variances = [keep * _diagonal(block)[..., None] + fresh for block in blocks]
    identity = jnp.eye(rows[0].shape[-1], dtype=rows[0].dtype)
    # Large rows that are nearly alike make H P Hᵀ so large that rounding swamps the noise. So mix
    # them first into rows that differ. Any mix gives the same update, and so needs no gradient.
    scaled = [jnp.sqrt(v) * h for v, h in zip(variances, rows, strict=True)]
    rough = identity + _inner(scaled, scaled)
    mix = lax.stop_gradient(_whitener(rough + 4 * margin(rough) * identity * rough))
    rows = [jnp.tensordot(each, mix.T, 1) for each in rows]
    # The drift is applied to P Hᵀ and not to P, which saves a pass over P.
    crosses = [keep * (block @ h) + fresh * h for block, h in zip(blocks, rows, strict=True)]
    sizes = sum(jnp.sum(v * h**2, (0, 1)) for v, h in zip(variances, rows, strict=True))
    joint = _inner(rows, crosses) + mix @ mix.T
    whiten = _whitener(joint + margin(joint) * identity * (joint + sizes))
    return [jnp.tensordot(cross, whiten.T, 1) for cross in crosses], whiten @ mix


def _whitener(matrix: jax.Array) -> jax.Array:
    """L⁻¹, where matrix = L Lᵀ. It turns large triangular solves into faster products."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


def _inner(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> jax.Array:
    """The [rows, rows] products of two sets of columns, over all the weights."""
    pairs = zip(left, right, strict=True)
    return jnp.asarray(sum(jnp.tensordot(a, b, ((0, 1), (0, 1))) for a, b in pairs))


def _shrink(
    block: jax.Array, factor: jax.Array, keep: jax.Array, fresh: jax.Array, good: jax.Array
) -> jax.Array:
    """keep · P + fresh · I - U Uᵀ, written over P a strip of rows at a time."""
    size, index = block.shape[-1], jnp.arange(block.shape[-1])

    def rewrite(matrix: jax.Array, start: jax.Array | int, rows: int) -> jax.Array:
        old = lax.dynamic_slice_in_dim(matrix, start, rows, axis=1)
        learned = lax.dynamic_slice_in_dim(factor, start, rows, axis=1) @ factor.mT
        new = keep * old - learned
        return lax.dynamic_update_slice_in_dim(matrix, jnp.where(good, new, old), start, axis=1)

    rows = math.ceil(size / math.ceil(block.size / STRIP_SIZE))
    last = (size - 1) // rows * rows  # where the last strip, which may be shorter, starts
    if last:
        block = lax.fori_loop(0, last // rows, lambda i, old: rewrite(old, i * rows, rows), block)
    block = rewrite(block, last, size - last)
    # No variance gets back more than it lost, so the margin cannot pile up where no data falls.
    lost = jnp.sum(factor**2, -1)
    added = fresh + jnp.minimum(margin(block) * (_diagonal(block) + fresh + lost), lost)
    return block.at[:, index, index].add(jnp.where(good, added, 0), unique_indices=True)


def margin(matrix: jax.Array) -> float:
    """The share of its diagonal that outweighs rounding in every entry of a covariance."""
    return 2 * (4 + matrix.shape[-1] ** 0.5) * float(jnp.finfo(matrix.dtype).eps)


def all_finite(tree: object) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _diagonal(block: jax.Array) -> jax.Array:
    blocks, size, _ = block.shape
    return block.reshape(blocks, -1)[:, :: size + 1]
