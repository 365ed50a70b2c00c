"""Optimal transport between finite laws: their distance, and the worst law within a distance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number, select
from jaxcombat.game.flight import Aircraft
from jaxcombat.uncertainty.deviations import SCALE, as_samples, checked_scale

# Beyond these sizes an exact solution takes minutes.
MAX_EQUAL_SAMPLES = 4000
MAX_PAIRS = 250_000


def wasserstein(first: Any, second: Any, scale: Aircraft = SCALE) -> float:
    """The Wasserstein-1 distance between two sets of deviations, in the units of `radius`."""
    from scipy import optimize, spatial, stats  # slow to import, and needed only here

    sets = {"first": first, "second": second}
    first, second = (as_samples(name, table) / checked_scale(scale) for name, table in sets.items())
    if not len(first) or not len(second):
        raise ValueError("A distance needs at least one sample in each set.")
    if len(first) == len(second) <= MAX_EQUAL_SAMPLES:  # then the best plan is a pairing
        cost = spatial.distance.cdist(first, second)
        return float(cost[optimize.linear_sum_assignment(cost)].mean())
    if len(first) * len(second) > MAX_PAIRS:
        raise ValueError(
            f"Sets of {len(first):,} and {len(second):,} samples are too large for an exact "
            f"distance. Draw equal numbers from each, at most {MAX_EQUAL_SAMPLES:,}."
        )
    return float(stats.wasserstein_distance_nd(first, second))


def worst_law(values: Array, cost: Array, weights: Array, radius: Number) -> Array:
    """The chances [candidates] of lowest mean value within `radius` of the weighted samples.

    `cost` is [samples, candidates], and each sample must be a candidate at cost 0. At a price per
    unit of distance, every sample moves to its cheapest candidate. We bisect that price until
    two such plans bracket the budget, and mix them so as to spend it exactly.
    """

    def costs_of_best(price: Array) -> Array:
        """`cost` where a candidate is the best for a sample, and infinity elsewhere."""
        total = once(values + price * cost)
        return jnp.where(total <= total.min(1, keepdims=True), cost, jnp.inf)

    def spent(price: Array) -> Array:
        # Two minima, since they vectorise and one `argmin` does not.
        return jnp.sum(weights * costs_of_best(price).min(1))

    def halve(_: Array, bracket: tuple) -> tuple:
        low, high = bracket
        middle = (low + high) / 2
        return select(spent(middle) > radius, (middle, high), (low, middle))

    # At this price, spending the budget would cost more than any move can gain.
    ceiling = 2 * jnp.ptp(values) / jnp.maximum(radius, 1e-9)
    rounds = jnp.finfo(ceiling.dtype).nmant + 5
    prices = jax.lax.fori_loop(0, rounds, halve, (jnp.zeros_like(ceiling), ceiling))
    plans = jax.vmap(costs_of_best)(jnp.stack(prices))
    bold, thrifty = jnp.argmin(plans, 2)
    most, least = jnp.sum(weights * plans.min(2), 1)

    extra, left = most - least, jnp.maximum(radius - least, 0)
    share = jnp.where(extra > left, left / jnp.maximum(extra, 1e-30), 1.0)
    chances = jnp.zeros_like(values).at[bold].add(share * weights)
    return chances.at[thrifty].add((1 - share) * weights)
