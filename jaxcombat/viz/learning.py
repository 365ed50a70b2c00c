"""Learning curves, with bands over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from jaxcombat.arena.statistics import estimate
from jaxcombat.checks import require_known
from jaxcombat.training.run import Run
from jaxcombat.viz.style import literal

Table = dict[str, np.ndarray]  # one run's metrics, [rows] each, and NaN where a row has none

_X_LABELS = {
    "steps": "steps of all fights",
    "updates": "updates",
    "episodes": "episodes",
    "seconds": "training time (s)",
}
_Y_LABELS = {
    "evaluation.win_rate": "win rate in evaluation",
    "return": "return per episode",
    "opponent_return": "opponent's return per episode",
}


def learning_curves(
    runs: Any,
    axes: Axes | None = None,
    *,
    metric: str | Sequence[str] = "evaluation.win_rate",
    x: str = "steps",
) -> Axes:
    """The interquartile mean over seeds of one metric or several, with its 95% interval.

    `runs` is a run, a sequence of runs, or a dict from a label to either. A cross marks where a
    run stopped before the others, and the curve goes on without it.
    """
    require_known("x axis", x, _X_LABELS)
    metrics = [metric] if isinstance(metric, str) else list(metric)
    groups = [(label, [_table(run) for run in group]) for label, group in _groups(runs)]
    known = sorted({name for _, tables in groups for table in tables for name in table})
    if not known:
        raise ValueError("There is nothing to draw: no run has a row of metrics yet.")
    for name in metrics:
        require_known("metric", name, known)
    axes = axes or plt.figure(figsize=(7, 4), layout="constrained").add_subplot()
    for label, tables in groups:
        for name in metrics:
            _draw_curve(axes, tables, name, x, _joined(label, name if len(metrics) > 1 else ""))
    return _finish(axes, metrics, x)


def _joined(*labels: object) -> str:
    return ", ".join(filter(None, map(str, labels)))


def _groups(runs: Any, label: str = "") -> Iterator[tuple[str, Sequence]]:
    """Each set of runs that differ only in their seed."""
    if isinstance(runs, Mapping):
        for key, inner in runs.items():
            yield from _groups(inner, _joined(label, key))
    elif hasattr(runs, "groups"):
        groups = runs.groups()
        for key, group in groups.items():
            yield _joined(label, key) if len(groups) > 1 or not label else label, group
    else:
        yield label, runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]


def _table(run: Any) -> Table:
    if not isinstance(run, Run):
        raise TypeError(f"Learning curves need what jaxcombat.train returns, not {run!r}.")
    return run.columns()


def _curve(table: Table, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which a run measured the metric, and its values there."""
    measured = np.isfinite(table[metric])
    return table["steps"][measured], table[metric][measured]


def _position(tables: list[Table], x: str, steps: Any) -> np.ndarray:
    """Runs are compared at equal steps, and drawn at the mean x of those that lasted longest."""
    end = max(table["steps"][-1] for table in tables)
    positions = [
        # A row counts only its own episodes.
        np.interp(steps, table["steps"], table[x].cumsum() if x == "episodes" else table[x])
        for table in tables
        if table["steps"][-1] == end
    ]
    return np.mean(positions, axis=0)


def _summary(values: np.ndarray) -> np.ndarray:
    """Value, low and high, [3, points], of the runs that reach each point in [runs, points]."""
    summary = np.empty((3, values.shape[1]))
    present = np.isfinite(values)
    for members in np.unique(present, axis=1).T:
        points = np.all(members == present.T, axis=1)
        summary[:, points] = estimate(values[members][:, points])
    return summary


def _draw_curve(axes: Axes, tables: list[Table], metric: str, x: str, label: str) -> None:
    count = len(tables)
    tables = [table for table in tables if np.isfinite(table.get(metric, np.nan)).any()]
    share = f"{len(tables)} of {count}" if len(tables) < count else count
    seeds = f"{share} seed{'' if count == 1 else 's'}"
    label = literal(f"{label} ({seeds})" if label else seeds)
    if not tables:  # all stopped before their first value, which the legend should still say
        axes.plot([], [], label=label)
        return
    curves = [_curve(table, metric) for table in tables]
    steps = np.unique(np.concatenate([at for at, _ in curves]))
    value, low, high = _summary(np.array([np.interp(steps, *c, np.nan, np.nan) for c in curves]))
    along = _position(tables, x, steps)
    [line] = axes.plot(along, value, marker="." if len(steps) <= 30 else "", label=label)
    if len(tables) > 1:
        axes.fill_between(along, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    for table, (at, values) in zip(tables, curves, strict=True):
        if table["steps"][-1] < steps[-1]:
            axes.plot(_position(tables, x, at[-1]), values[-1], "x", color=line.get_color())


def _is_rate(metric: str) -> bool:
    return metric == "evaluation.win_rate" or metric.startswith(("rates.", "evaluation.rates."))


def _quantity(metrics: list[str]) -> str:
    if set(metrics) == {"return", "opponent_return"}:
        return _Y_LABELS["return"]
    units = {name: f"{name} (per step)" for name in metrics if name.startswith("terms.")}
    return ", ".join((_Y_LABELS | units).get(name, name) for name in metrics)


def _finish(axes: Axes, metrics: list[str], x: str) -> Axes:
    axes.set(xlabel=_X_LABELS[x], ylabel=literal(_quantity(metrics)))
    if x != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if all(map(_is_rate, metrics)):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return axes
