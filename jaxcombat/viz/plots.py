"""One episode: its paths in true proportions, and its angles, locks and rewards against time."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import Axes3D

from jaxcombat.checks import look_up
from jaxcombat.env.records import Episode
from jaxcombat.viz.style import SIDES, Names, cube_around, headline, literal, new_axes, sides

Panels = Sequence[Axes] | np.ndarray


def from_above(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Both paths on a map, with start, end and locks marked."""
    axes = _with_paths(axes or plt.figure().add_subplot(), episode, names, 2)
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)
    return axes


def in_3d(episode: Episode, axes: Axes3D | None = None, *, names: Names = SIDES) -> Axes3D:
    """Both paths in a cube, with start, end and locks marked."""
    axes = axes or plt.figure().add_subplot(projection="3d")
    if not isinstance(axes, Axes3D):
        raise TypeError('in_3d needs 3-D axes: figure.add_subplot(projection="3d").')
    _with_paths(axes, episode, names, 3)
    x, y, z = cube_around(episode)
    axes.set(zlabel="height (km)", xlim=x, ylim=y, zlim=z)
    axes.set_box_aspect((1, 1, 1), zoom=0.92)
    axes.locator_params(nbins=5)
    return axes


def picture(episode: Episode, figure: Figure | None = None, *, names: Names = SIDES) -> Figure:
    """Both views side by side."""
    figure = figure or plt.figure()
    figure.set(size_inches=(11, 5), layout_engine="constrained")
    in_3d(episode, figure.add_subplot(1, 2, 1, projection="3d"), names=names).get_legend().remove()
    from_above(episode, figure.add_subplot(1, 2, 2), names=names)
    figure.suptitle(literal(headline(episode)), wrap=True)
    return figure


def _with_paths(axes: Axes, episode: Episode, names: Names, dimensions: int) -> Axes:
    for name, colour, path, lock in sides(episode, names):
        path = path[:dimensions] / 1000
        axes.plot(*path, color=colour, linewidth=1.4, label=literal(name))
        for marked, marker in ((lock > 0, "."), ([0], "o"), ([-1], "s")):
            axes.plot(*path[:, marked], marker, color=colour, markersize=7, linestyle="")
    for label, marker in (("start", "o"), ("end", "s"), ("holds a lock", ".")):
        axes.plot(*[[]] * dimensions, marker, color="grey", label=label)
    axes.set(xlabel="east (km)", ylabel="north (km)")
    axes.legend(fontsize="small", loc="best" if dimensions == 2 else "upper left")
    return axes


def angles(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Each side's ata and aspect. Both are 0 for the one on the other's tail."""
    both, axes = sides(episode, names), axes or new_axes(8, 3)
    for side, view in zip(both, (episode.geometry, episode.geometry.swapped()), strict=True):
        for angle, dashes in (("ata", "-"), ("aspect", "--")):
            degrees, label = np.degrees(getattr(view, angle)), literal(f"{side.name}: {angle}")
            axes.plot(episode.time, degrees, dashes, color=side.colour, label=label)
    axes.set(ylim=(-5, 185), yticks=range(0, 181, 45))
    return _finish(axes, "angle (°)", cone=np.degrees(float(episode.env.rule.cone)))


def distance(episode: Episode, axes: Axes | None = None) -> Axes:
    """The distance between the two, and the rule's range."""
    (own, opponent), axes = sides(episode), axes or new_axes(8, 3)
    apart = np.linalg.norm(own.path[:3] - opponent.path[:3], axis=0)
    axes.plot(episode.time, apart / 1000, color="black", label="distance")
    _finish(axes, "distance (km)", range=float(episode.env.rule.range) / 1000).set_ylim(bottom=0)
    return axes


def locks(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Each side's lock counter and the count that wins or, under a user's rule, its health."""
    both, axes = sides(episode, names), axes or new_axes(8, 3)
    healths = episode.steps.own_health, episode.steps.opponent_health
    for side, health in zip(both, healths, strict=True):
        curve = side.lock if health is None else np.append(1, health)
        axes.step(episode.time, curve, where="post", color=side.colour, label=literal(side.name))
    if episode.env.rule.referee is not None:
        return _finish(axes, "health", loses=0)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _finish(axes, "lock (steps)", wins=float(episode.env.rule.lock_steps))


def timeline(episode: Episode, axes: Panels | None = None, *, names: Names = SIDES) -> Panels:
    """`angles`, `distance` and `locks` on three axes."""
    sides(episode, names)
    axes = _stack(episode, axes, 3)
    angles(episode, axes[0], names=names)
    distance(episode, axes[1])
    locks(episode, axes[2], names=names)
    return axes


def reward(
    episode: Episode,
    axes: Axes | None = None,
    *,
    term: str | None = None,
    cumulative: bool = False,
    names: Names = SIDES,
) -> Axes:
    """Both sides' reward, or one term of it: at each step, or summed so far."""
    both, axes = sides(episode, names), axes or new_axes(8, 3)
    paid = episode.steps.terms, episode.opponent_terms
    curves = np.array(
        [look_up("term", term, each) if term else sum(each.values()) for each in paid]
    )
    curves = curves.cumsum(axis=1) if cumulative else curves
    # Dashes let own's curve show where both sides are paid the same.
    for side, curve, dashes in zip(both, curves, ("-", "--"), strict=True):
        axes.plot(episode.time[1:], curve, dashes, color=side.colour, label=literal(side.name))
    # An ending can pay a hundred times a usual step, and would flatten the rest of the curve.
    sizes = np.abs(np.nan_to_num(curves, posinf=0, neginf=0))
    if 0 < 10 * (usual := np.quantile(sizes, 0.9)) < sizes.max():
        axes.set_yscale("symlog", linthresh=10 ** np.round(np.log10(usual)))
        axes.yaxis.set_major_formatter("{x:g}")
    unit = "sum so far" if cumulative else "per step"
    return _finish(axes, f"{literal(term or 'reward')}\n({unit})")


def reward_terms(
    episode: Episode, axes: Panels | None = None, *, cumulative: bool = False, names: Names = SIDES
) -> Panels:
    """`reward` for each term on axes of its own, and for their sum on the last."""
    sides(episode, names)
    axes = _stack(episode, axes, len(episode.steps.terms) + 1)
    for panel, term in zip(axes, [*episode.steps.terms, None], strict=True):
        reward(episode, panel, term=term, cumulative=cumulative, names=names)
        if panel is not axes[0]:
            panel.get_legend().remove()
    return axes


def _finish(axes: Axes, quantity: str, **limits: float) -> Axes:
    for label, value in limits.items():
        if np.isfinite(value):
            axes.axhline(value, color="grey", linestyle=":", label=label)
    # Axes that share their time with those below them need no label for it.
    axes.set(xlabel="time (s)" if axes.get_xticklabels() else "", ylabel=quantity)
    axes.grid(alpha=0.3)
    # Beside the axes, since these curves leave no corner free.
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def _stack(episode: Episode, axes: Panels | None, count: int) -> np.ndarray:
    if axes is None:
        figure = plt.figure(figsize=(8, 1 + 1.5 * count), layout="constrained")
        figure.suptitle(literal(headline(episode)), wrap=True)
        axes = figure.subplots(count, sharex=True)
        figure.align_ylabels()
    if (panels := np.array(axes, object).ravel()).size != count:
        raise ValueError(f"This picture needs {count} axes, but got {panels.size}.")
    return panels
