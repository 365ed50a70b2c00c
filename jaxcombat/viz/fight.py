"""One episode's two paths, in true proportions."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcombat.env.records import Episode
from jaxcombat.viz.style import (
    COLOURS,
    SIDES,
    Names,
    by_side,
    cube_around,
    headline,
    literal,
    lock_counter,
    require_episode,
)

_LABELS = {"xlabel": "east (km)", "ylabel": "north (km)"}


def _draw_paths(axes: Any, episode: Episode, names: Names, dimensions: int) -> None:
    require_episode(episode)
    for side, name in by_side(names).items():
        path = np.array(getattr(episode, side)[:dimensions]) / 1000
        axes.plot(*path, color=COLOURS[side], linewidth=1.4, label=literal(name))
        for marked, marker in ((lock_counter(episode, side) > 0, "."), ([0], "o"), ([-1], "s")):
            axes.plot(*path[:, marked], marker, color=COLOURS[side], markersize=7, linestyle="")
    for label, marker in (("start", "o"), ("end", "s"), ("holds a lock", ".")):
        axes.plot(*[[]] * dimensions, marker, color="grey", label=label)


def from_above(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Both paths on a map, with start, end and locks marked."""
    axes = axes or plt.figure().add_subplot()
    _draw_paths(axes, episode, names, 2)
    axes.set(**_LABELS)
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return axes


def in_3d(episode: Episode, axes: Any = None, *, names: Names = SIDES) -> Any:
    """Both paths in a cube, with start, end and locks marked."""
    axes = axes or plt.figure().add_subplot(projection="3d")
    if axes.name != "3d":
        raise TypeError('in_3d needs 3-D axes: figure.add_subplot(projection="3d").')
    _draw_paths(axes, episode, names, 3)
    x, y, z = cube_around(episode)
    axes.set(**_LABELS, zlabel="height (km)", xlim=x, ylim=y, zlim=z)
    axes.set_box_aspect((1, 1, 1), zoom=0.92)
    axes.locator_params(nbins=5)
    axes.legend(fontsize="small", loc="upper left")
    return axes


def picture(episode: Episode, figure: Figure | None = None, *, names: Names = SIDES) -> Figure:
    """Both views side by side."""
    figure = figure or plt.figure()
    figure.set(size_inches=(11, 5), layout_engine="constrained")
    in_3d(episode, figure.add_subplot(1, 2, 1, projection="3d"), names=names).get_legend().remove()
    from_above(episode, figure.add_subplot(1, 2, 2), names=names)
    figure.suptitle(literal(headline(episode)))
    return figure
