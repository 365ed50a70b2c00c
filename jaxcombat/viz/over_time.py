"""One episode's angles, distance, locks and rewards against time."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcombat.checks import require_known
from jaxcombat.env.records import Episode
from jaxcombat.viz.style import (
    COLOURS,
    SIDES,
    Names,
    by_side,
    headline,
    literal,
    lock_counter,
    require_episode,
)


def angles(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Each side's ata and aspect. Both are 0 for the one on the other's tail."""
    axes = _begin(episode, axes)
    geometry = episode.geometry
    views = geometry, geometry.swapped()
    for (side, name), view in zip(by_side(names).items(), views, strict=True):
        for angle, dashes in (("ata", "-"), ("aspect", "--")):
            degrees, label = np.degrees(getattr(view, angle)), literal(f"{name}: {angle}")
            axes.plot(episode.time, degrees, dashes, color=COLOURS[side], label=label)
    _draw_limit(axes, np.degrees(float(episode.env.rule.cone)), "cone")
    axes.set(ylim=(-5, 185), yticks=range(0, 181, 45))
    return _finish(axes, "angle (°)")


def distance(episode: Episode, axes: Axes | None = None) -> Axes:
    """The distance between the two, and the rule's range."""
    axes = _begin(episode, axes)
    axes.plot(episode.time, episode.geometry.distance / 1000, color="black", label="distance")
    if np.isfinite(reach := float(episode.env.rule.range)):
        _draw_limit(axes, reach / 1000, "range")
    axes.set_ylim(bottom=0)
    return _finish(axes, "distance (km)")


def locks(episode: Episode, axes: Axes | None = None, *, names: Names = SIDES) -> Axes:
    """Each side's lock counter and the count that wins or, under a user's rule, its health."""
    axes = _begin(episode, axes)
    if episode.env.rule.referee is not None:
        for side, name in by_side(names).items():
            health = np.append(1, getattr(episode.steps, f"{side}_health"))
            axes.step(episode.time, health, where="post", color=COLOURS[side], label=literal(name))
        return _finish(axes, "health")
    for side, name in by_side(names).items():
        counter = lock_counter(episode, side)
        axes.step(episode.time, counter, where="post", color=COLOURS[side], label=literal(name))
    _draw_limit(axes, float(episode.env.rule.lock_steps), "wins")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _finish(axes, "lock (steps)")


def timeline(episode: Episode, axes: Any = None, *, names: Names = SIDES) -> Sequence[Axes]:
    """`angles`, `distance` and `locks` on three axes."""
    require_episode(episode)
    axes = _stack(episode, axes, 3)
    angles(episode, axes[0], names=names)
    distance(episode, axes[1])
    locks(episode, axes[2], names=names)
    return _with_outer_labels(axes)


def reward(
    episode: Episode,
    axes: Axes | None = None,
    *,
    term: str | None = None,
    cumulative: bool = False,
    names: Names = SIDES,
) -> Axes:
    """Both sides' reward, or one term of it: at each step, or summed so far."""
    axes = _begin(episode, axes)
    if term is not None:
        require_known("term", term, episode.steps.terms)
    paid: Any = episode.steps.terms, episode.opponent_terms
    curves = np.array([sum(terms.values()) if term is None else terms[term] for terms in paid])
    curves = curves.cumsum(axis=1) if cumulative else curves
    # Dashes let own's curve show where both sides are paid the same.
    for (side, name), curve, dashes in zip(
        by_side(names).items(), curves, ("-", "--"), strict=True
    ):
        axes.plot(episode.time[1:], curve, dashes, color=COLOURS[side], label=literal(name))
    _tame_spikes(axes, curves)
    unit = "sum so far" if cumulative else "per step"
    return _finish(axes, f"{literal('reward' if term is None else term)}\n({unit})")


def reward_terms(
    episode: Episode, axes: Any = None, *, cumulative: bool = False, names: Names = SIDES
) -> Sequence[Axes]:
    """`reward` for each term on axes of its own, and for their sum on the last."""
    require_episode(episode)
    terms = [*episode.steps.terms, None]
    axes = _stack(episode, axes, len(terms))
    for index, (panel, term) in enumerate(zip(axes, terms, strict=True)):
        reward(episode, panel, term=term, cumulative=cumulative, names=names)
        if index:
            panel.get_legend().remove()
    return _with_outer_labels(axes)


def _begin(episode: Episode, axes: Axes | None) -> Axes:
    require_episode(episode)
    return axes or plt.figure(figsize=(8, 3), layout="constrained").add_subplot()


def _draw_limit(axes: Axes, value: float, label: str) -> None:
    axes.axhline(value, color="grey", linestyle=":", label=label)


def _tame_spikes(axes: Axes, values: np.ndarray) -> None:
    """An ending can pay a hundred times a usual step, and would flatten the rest of the curve."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    usual = np.quantile(sizes, 0.9)
    if 0 < 10 * usual < sizes.max():
        axes.set_yscale("symlog", linthresh=10 ** np.round(np.log10(usual)))
        axes.yaxis.set_major_formatter("{x:g}")


def _finish(axes: Axes, quantity: str) -> Axes:
    axes.set(xlabel="time (s)", ylabel=quantity)
    axes.grid(alpha=0.3)
    # Beside the axes, since these curves leave no corner free.
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def _stack(episode: Episode, axes: Any, count: int) -> Any:
    if axes is None:
        figure = plt.figure(figsize=(8, 1 + 1.5 * count), layout="constrained")
        figure.suptitle(literal(headline(episode)))
        axes = figure.subplots(count, sharex=True)
        figure.align_ylabels()
    if np.size(axes) != count:
        raise ValueError(f"This picture needs {count} axes, but got {np.size(axes)}.")
    return np.ravel(axes)


def _with_outer_labels(axes: Any) -> Any:
    """Axes that share their time with those below them need no label for it."""
    for panel in axes:
        if not panel.get_xticklabels():
            panel.set_xlabel("")
    return axes
