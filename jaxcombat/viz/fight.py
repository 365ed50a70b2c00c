"""One episode's two paths, in true proportions."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcombat.sim.records import Episode

COLOURS = {"own": "tab:blue", "opponent": "tab:red"}
_LABELS = {"xlabel": "east (km)", "ylabel": "north (km)"}


def _draw_paths(axes: Any, episode: Episode, dimensions: int) -> None:
    for side, colour in COLOURS.items():
        path = np.array(getattr(episode, side)[:dimensions]) / 1000
        axes.plot(*path, color=colour, linewidth=1.4, label=side)
        holds_lock = np.append(False, getattr(episode.steps, f"{side}_lock") > 0)
        for marked, marker in ((holds_lock, "."), ([0], "o"), ([-1], "s")):
            axes.plot(*path[:, marked], marker, color=colour, markersize=7, linestyle="")
    for label, marker in (("start", "o"), ("end", "s"), ("holds a lock", ".")):
        axes.plot(*[[]] * dimensions, marker, color="grey", label=label)


def from_above(episode: Episode, axes: Axes | None = None) -> Axes:
    axes = axes or plt.figure().add_subplot()
    _draw_paths(axes, episode, 2)
    axes.set(**_LABELS)
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return axes


def in_3d(episode: Episode, axes: Any = None) -> Any:
    axes = axes or plt.figure().add_subplot(projection="3d")
    _draw_paths(axes, episode, 3)
    # A cube around both paths, so that a level fight does not collapse into a sheet.
    points = np.hstack([episode.own[:3], episode.opponent[:3]]) / 1000
    centre, reach = (points.min(1) + points.max(1)) / 2, 0.5 * np.ptp(points, axis=1).max()
    x, y, z = ((middle - reach, middle + reach) for middle in centre)
    axes.set(**_LABELS, zlabel="height (km)", xlim=x, ylim=y, zlim=z)
    axes.set_box_aspect((1, 1, 1), zoom=0.92)
    return axes


def picture(episode: Episode, figure: Figure | None = None) -> Figure:
    """Both views side by side."""
    figure = figure or plt.figure()
    figure.set(size_inches=(11, 5), layout_engine="constrained")
    in_3d(episode, figure.add_subplot(1, 2, 1, projection="3d"))
    from_above(episode, figure.add_subplot(1, 2, 2))
    figure.suptitle(f"{episode.env.name}: {episode.outcome.name} after {episode.time[-1]:g} s")
    return figure
