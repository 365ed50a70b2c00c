"""One step of the filter, for any covariance made of blocks.

    P ← keep · P + fresh · I
    L = chol(H P Hᵀ + r I),  U = P Hᵀ L⁻ᵀ
    θ ← θ + U L⁻¹ e,  P ← P - U Uᵀ

All blocks share the innovation matrix L Lᵀ: with one each, every block would correct the whole
residual, and together they would overshoot. Each block keeps only its own part of U Uᵀ.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxcombat.ekf.blocks import Group, add_steps
from jaxcombat.ekf.jacobian import Jacobian
from jaxcombat.ekf.types import EKFInfo, EKFState, Params

STRIP_SIZE = 2**21  # the most entries of U Uᵀ that exist at once: few enough to stay in cache


class Noise(struct.PyTreeNode):
    keep: jax.Array  # [] the share of P that survives a step
    fresh: jax.Array  # [] the variance that a step adds to each weight
    observation: jax.Array  # [] r


# The TF32 products that NVIDIA GPUs use by default are too coarse for P - U Uᵀ.
@functools.partial(jax.jit, static_argnames="groups")
@jax.default_matmul_precision("highest")
def step(
    params: Params,
    state: EKFState,
    jacobians: Sequence[Jacobian],
    residual: jax.Array,
    noise: Noise,
    groups: tuple[Group, ...],
) -> tuple[Params, EKFState, EKFInfo]:
    factors, whitener = _factorise(state.covariance, jacobians, noise)
    # A NaN target skips the step below. Zeroing it here keeps gradients through that step finite.
    innovation = whitener @ jnp.where(jnp.isfinite(residual), residual, 0)
    moved = add_steps(params, groups, [factor @ innovation for factor in factors])

    # A failed Cholesky gives NaN instead of raising. Any NaN or infinity in U reaches the weights,
    # and U Uᵀ is bounded by P, so we can decide before P is overwritten.
    good = _all_finite((residual, whitener, moved))
    params = jax.tree.map(functools.partial(jnp.where, good), moved, params)
    state = EKFState(
        covariance=tuple(
            _shrink(covariance, factor, noise, good)
            for covariance, factor in zip(state.covariance, factors, strict=True)
        ),
        skipped=state.skipped + ~good,
        consecutive_skipped=jnp.where(good, 0, state.consecutive_skipped + 1),
    )
    return params, state, _report(state, residual, jnp.where(good, innovation, jnp.nan))


@jax.jit
@jax.default_matmul_precision("highest")
def output_variance(covariances: Sequence[jax.Array], jacobians: Sequence[Jacobian]) -> jax.Array:
    """The diagonal of H P Hᵀ, as [batch]."""
    shares = [
        jnp.sum(jacobian.cross_covariance(covariance) * jacobian.transposed(), axis=(0, 1))
        for covariance, jacobian in zip(covariances, jacobians, strict=True)
    ]
    return functools.reduce(jnp.add, shares)


def _factorise(
    covariances: Sequence[jax.Array], jacobians: Sequence[Jacobian], noise: Noise
) -> tuple[list[jax.Array], jax.Array]:
    """U for each group [blocks, size, batch], and L⁻¹ [batch, batch]."""
    # The drift is applied to P Hᵀ and not to P, which saves a pass over P.
    crosses = [
        noise.keep * jacobian.cross_covariance(covariance) + noise.fresh * jacobian.transposed()
        for covariance, jacobian in zip(covariances, jacobians, strict=True)
    ]
    explained = sum(
        jacobian.times(cross) for jacobian, cross in zip(jacobians, crosses, strict=True)
    )
    identity = jnp.eye(crosses[0].shape[-1], dtype=crosses[0].dtype)
    lower = jnp.linalg.cholesky(explained + noise.observation * identity)
    # Inverting the small L turns the large triangular solves into faster matrix products.
    whitener = _invert_lower(lower)
    return [jnp.tensordot(cross, whitener.T, axes=1) for cross in crosses], whitener


def _invert_lower(lower: jax.Array) -> jax.Array:
    """L⁻¹. A small one is built from the inverses of ever larger blocks on L's diagonal.

    LAPACK's solve wakes BLAS threads, which then spin on the cores that XLA needs. That costs
    a small update more than these few products do.
    """
    size = len(lower)
    if size > 64:
        return jax.scipy.linalg.solve_triangular(
            lower, jnp.eye(size, dtype=lower.dtype), lower=True
        )
    index = jnp.arange(size)

    def double(level: jax.Array, inverse: jax.Array) -> jax.Array:
        # [[A, 0], [C, B]]⁻¹ has -B⁻¹ C A⁻¹ in its corner. Pick every pair's C at once.
        corners = (index[:, None] ^ index) >> level == 1
        return inverse - inverse @ jnp.where(corners, lower, 0) @ inverse

    return lax.fori_loop(0, (size - 1).bit_length(), double, jnp.diag(1 / lower[index, index]))


def _shrink(covariance: jax.Array, factor: jax.Array, noise: Noise, good: jax.Array) -> jax.Array:
    """keep · P + fresh · I - U Uᵀ, written over P a strip of rows at a time."""
    size = covariance.shape[-1]

    def rewrite(matrix: jax.Array, start: jax.Array | int, rows: int) -> jax.Array:
        old = lax.dynamic_slice_in_dim(matrix, start, rows, axis=1)
        learned = lax.dynamic_slice_in_dim(factor, start, rows, axis=1) @ factor.mT
        on_diagonal = start + jnp.arange(rows)[:, None] == jnp.arange(size)
        new = noise.keep * old + (noise.fresh * on_diagonal - learned)
        return lax.dynamic_update_slice_in_dim(matrix, jnp.where(good, new, old), start, axis=1)

    rows = math.ceil(size / math.ceil(covariance.size / STRIP_SIZE))
    last = (size - 1) // rows * rows  # where the last strip, which may be shorter, starts
    if last:
        covariance = lax.fori_loop(
            0, last // rows, lambda strip, matrix: rewrite(matrix, strip * rows, rows), covariance
        )
    return rewrite(covariance, last, size - last)


def _all_finite(tree: object) -> jax.Array:
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()


def _report(state: EKFState, residual: jax.Array, innovation: jax.Array) -> EKFInfo:
    variances = jnp.concatenate([_diagonals(covariance) for covariance in state.covariance])
    return EKFInfo(
        loss=jnp.mean(residual**2),
        normalised_innovation=jnp.mean(innovation**2),
        min_variance=variances.min(),
        max_variance=variances.max(),
        skipped=state.skipped,
        consecutive_skipped=state.consecutive_skipped,
    )


def _diagonals(covariance: jax.Array) -> jax.Array:
    blocks, size, _ = covariance.shape
    return covariance.reshape(blocks, -1)[:, :: size + 1].ravel()
