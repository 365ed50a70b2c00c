"""A tournament's table."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxcombat.arena.tournament import Tournament
from jaxcombat.checks import look_up
from jaxcombat.viz.style import literal


def tournament_table(
    tournament: Tournament, axes: Axes | None = None, *, outcome: str = "WIN"
) -> Axes:
    """How often each row's pilot had this outcome against each column's, best rated first."""
    rates = look_up("outcome", outcome, tournament.rates)
    order = np.argsort([-tournament.ratings[name] for name in tournament.names], kind="stable")
    names, rates = [tournament.names[index] for index in order], rates[np.ix_(order, order)]
    size = 3.6 + 0.6 * len(names), 1.6 + 0.6 * len(names)
    axes = axes or plt.figure(figsize=size, layout="constrained").add_subplot()
    colours = plt.get_cmap("Blues").with_extremes(bad="#e4e4e4")
    image = axes.imshow(rates, colours, vmin=0, vmax=1, aspect="auto")
    label = f"{outcome} rate of the row's pilot"
    axes.figure.colorbar(image, ax=axes, format=PercentFormatter(1), label=label)
    for (row, column), rate in np.ndenumerate(rates):
        if np.isfinite(rate):
            ink = "white" if rate > 0.6 else "black"
            axes.text(column, row, f"{rate:.0%}", color=ink, ha="center", va="center")
    places = range(len(names))
    axes.set_xticks(places, map(literal, names), rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, [f"{literal(name)}\n{_rating(tournament, name)}" for name in names])
    axes.set(xlabel="against", ylabel="pilot, rating (95% interval)")
    return axes


def _rating(tournament: Tournament, name: str) -> str:
    low, high = tournament.intervals[name]
    return f"{tournament.ratings[name]:z.0f} ({low:z.0f} to {high:z.0f})"
