"""From a chunk's sums to a row of metrics, and the search for what went wrong in it."""

import math

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array

from jaxcombat.game.rules import ENDINGS
from jaxcombat.store.folder import Row
from jaxcombat.training.loop import Tally


def _mean(total: Array, count: int) -> float | None:
    mean = float(total) / count if count else math.nan
    return mean if math.isfinite(mean) else None  # JSON has no NaN


def summarise(tally: Tally, iterations: int) -> Row:
    """Rates and returns are of the episodes that ended in the chunk, exploration included."""
    episodes = int(tally.outcomes.sum())
    counts = zip(ENDINGS, tally.outcomes, strict=True)
    return {
        "episodes": episodes,
        "rates": {ending.name: _mean(count, episodes) for ending, count in counts},
        "return": _mean(tally.returns[0], episodes),
        "opponent_return": _mean(tally.returns[1], episodes),
        "terms": {name: _mean(total, iterations) for name, total in tally.terms.items()},
        "losses": {
            name: _mean(total, int(tally.updates)) for name, total in tally.learning.items()
        },
    }


def as_columns(rows: list[Row]) -> dict[str, np.ndarray]:
    """One array for each entry, with nested names joined by dots. What a row lacks is NaN."""
    flat = [flatten_dict(row, sep=".") for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {
        name: np.array([math.nan if row.get(name) is None else row[name] for row in flat])
        for name in names
    }


def find_fault(tally: Tally, feature_names: tuple[str, ...], controller: object) -> str | None:
    """Name what is NaN or infinite. Causes come before their effects."""
    weights = {jax.tree_util.keystr(p): leaf for p, leaf in jax.tree.leaves_with_path(controller)}
    suspects = {
        "The observation's feature": dict(zip(feature_names, tally.inputs, strict=True)),
        "The reward's term": tally.terms,
        "The learner's": tally.learning,
        "The policy's weight": weights,
    }
    for kind, values in suspects.items():
        if names := [name for name, value in values.items() if not np.isfinite(value).all()]:
            return f"{kind} {' and '.join(map(repr, names[:3]))} became NaN or infinite."
    return None
