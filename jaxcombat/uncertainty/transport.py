"""Optimal transport between finite laws: their distance, and the worst law within a distance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import select
from jaxcombat.game.flight import Aircraft
from jaxcombat.uncertainty.deviations import SCALE, as_samples, checked_scale

# Up to these sizes an exact solution takes seconds, and under a minute at worst.
MAX_EQUAL_SAMPLES = 4000
MAX_PAIRS = 250_000


def wasserstein(first: object, second: object, scale: Aircraft = SCALE) -> float:
    """The Wasserstein-1 distance between two sets of deviations, in the units of `radius`."""
    from scipy import optimize, sparse, spatial  # slow to import, and needed only here

    sets = {"first": first, "second": second}
    points = [as_samples(name, table) / checked_scale(scale) for name, table in sets.items()]
    rows, columns = map(len, points)
    if not rows or not columns:
        raise ValueError("A distance needs at least one sample in each set.")
    if rows * columns > MAX_PAIRS and not rows == columns <= MAX_EQUAL_SAMPLES:
        raise ValueError(
            f"Sets of {rows:,} and {columns:,} samples are too large for an exact "
            f"distance. Draw equal numbers from each, at most {MAX_EQUAL_SAMPLES:,}."
        )
    cost = spatial.distance.cdist(*points)
    if rows == columns:  # the best plan is a pairing; centring finds it sooner in sets far apart
        return float(cost[optimize.linear_sum_assignment(cost - cost.mean(0))].mean())
    # `stats.wasserstein_distance_nd` takes minutes on lopsided sets, and interior points do not.
    pairs = np.arange(cost.size)
    ends = np.r_[pairs // columns, rows + pairs % columns]
    sums = sparse.coo_array((np.ones(len(ends)), (ends, np.r_[pairs, pairs]))), np.bincount(ends)
    solver = {"method": "highs-ipm", "options": {"presolve": False}}
    return optimize.linprog(cost.ravel(), None, None, *sums, **solver).fun / cost.size


class _Plan(NamedTuple):
    moves: Array  # [samples] the candidate that each goes to
    value: Array  # [] the mean after them
    spent: Array  # [] their mean distance


def worst_law(values: Array, cost: Array, weights: Array, radius: ArrayLike) -> Array:
    """The chances [candidates] of lowest mean value within `radius` of the weighted samples.

    `cost` is [samples, candidates], and each sample must be a candidate at cost 0. At a price per
    unit of distance, every sample moves to its cheapest candidate. We keep two plans that bracket
    the budget, and try the price at which they tie. Once that gives no plan between them, their
    mix that spends the budget is the best. It takes a third of the rounds that bisection does.
    """
    values = values - values.min()  # so that rounding keeps their differences

    def plan(moves: Array) -> _Plan:
        distances = cost[jnp.arange(len(cost)), moves]
        return _Plan(moves, jnp.sum(weights * values[moves]), jnp.sum(weights * distances))

    def narrow(bracket: tuple) -> tuple:
        bold, thrifty, _ = bracket
        price = (thrifty.value - bold.value) / (bold.spent - thrifty.spent)
        new = plan(_argmin(values + price * cost))
        is_between = (thrifty.spent < new.spent) & (new.spent < bold.spent)
        bold = select(is_between & (new.spent > radius), new, bold)
        thrifty = select(is_between & (new.spent <= radius), new, thrifty)
        return bold, thrifty, is_between

    bold, thrifty = plan(jnp.full(len(cost), jnp.argmin(values))), plan(_argmin(cost))
    bracket = bold, thrifty, bold.spent > radius
    bold, thrifty, _ = jax.lax.while_loop(lambda bracket: bracket[2], narrow, bracket)

    extra, left = bold.spent - thrifty.spent, jnp.maximum(radius - thrifty.spent, 0)
    share = jnp.where(extra > left, left / jnp.maximum(extra, 1e-30), 1.0)
    chances = jnp.zeros_like(values).at[bold.moves].add(share * weights)
    return chances.at[thrifty.moves].add((1 - share) * weights)


def _argmin(table: Array) -> Array:
    """Of each row, by two minima, since they vectorise and one `argmin` does not."""
    table, columns = once(table), jnp.arange(table.shape[1], dtype=table.dtype)
    return jnp.where(table > table.min(1, keepdims=True), jnp.inf, columns).min(1).astype(int)
