"""Learning curves, with bands over seeds."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from jaxcombat.arena.statistics import estimate
from jaxcombat.checks import look_up, require_known
from jaxcombat.env.records import Columns
from jaxcombat.training.run import Run, Runs
from jaxcombat.viz.style import literal, new_axes

_X_LABELS = {"steps": "steps of all fights", "updates": "updates", "episodes": "episodes"}
_X_LABELS["seconds"] = "training time (s)"
_Y_LABELS = {
    "evaluation.win_rate": "win rate in evaluation",
    "return": "return per episode",
    "opponent_return": "opponent's return per episode",
}
_LEVELLED = "has levelled off"
_RATES = ("evaluation.win_rate", "evaluation.rates.", "rates.")


def learning_curves(
    runs: Run | Sequence[Run] | Mapping,
    axes: Axes | None = None,
    *,
    metric: str | Sequence[str] = "evaluation.win_rate",
    x: str = "steps",
) -> Axes:
    """The interquartile mean over seeds of one metric or several, with its 95% interval.

    `runs` is a run, a sequence of runs, or a dict from a label to either. A run that levelled
    off keeps its last value. A cross marks where any other stopped, and the curve goes on without.
    """
    x_label, groups = look_up("x axis", x, _X_LABELS), list(_groups(runs))
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if not (
        known := sorted(
            {name for _, tables in groups for table in tables for name in table} - {_LEVELLED}
        )
    ):
        raise ValueError("There is nothing to draw: no run has a row of metrics yet.")
    axes = axes or new_axes(7, 4)
    for label, tables in groups:
        for name in metrics:
            require_known("metric", name, known)
            _draw_curve(axes, tables, name, x, _joined(label, name if len(metrics) > 1 else ""))
    labels = _Y_LABELS | {name: f"{name} (per step)" for name in known if name.startswith("terms.")}
    shown = ["return"] if set(metrics) == {"return", "opponent_return"} else metrics
    axes.set(xlabel=x_label, ylabel=literal(_joined(*map(labels.get, shown, shown))))
    if x != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if all(name.startswith(_RATES) for name in metrics):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return axes


def _joined(*labels: object) -> str:
    return ", ".join(filter(None, map(str, labels)))


def _groups(runs: object, label: str = "") -> Iterator[tuple[str, list[Columns]]]:
    """The metrics of each set of runs that differ only in their seed."""
    if isinstance(runs, Runs):
        runs = runs.groups() if len(runs.groups()) > 1 or not label else list(runs)
    if isinstance(runs, Mapping):
        for key, inner in runs.items():
            yield from _groups(inner, _joined(label, key))
        return
    group: Sequence = runs if isinstance(runs, Sequence) else [runs]
    if not all(isinstance(run, Run) for run in group):
        raise TypeError(f"Learning curves need what jaxcombat.train returns, not {runs!r}.")
    yield label, [_columns(run) for run in group]


def _columns(run: Run) -> Columns:
    columns = run.columns()
    has_levelled = run.plan.schedule.stop_early and run.finished
    return columns | {_LEVELLED: np.array(True)} if has_levelled else columns


def _draw_curve(axes: Axes, tables: list[Columns], metric: str, x: str, label: str) -> None:
    count, tables = len(tables), [t for t in tables if np.isfinite(t.get(metric, np.nan)).any()]
    share = f"{len(tables)} of {count}" if len(tables) < count else count
    seeds = f"{share} seed{'' if count == 1 else 's'}"
    label = literal(f"{label} ({seeds})" if label else seeds)
    if not tables:  # all stopped before their first value, which the legend should still say
        axes.plot([], [], label=label)
        return
    curves = [np.array([t["steps"], t[metric]])[:, np.isfinite(t[metric])] for t in tables]
    steps, ends = np.unique(np.hstack(curves)[0]), [table["steps"][-1] for table in tables]
    beyond = [None if _LEVELLED in table else np.nan for table in tables]  # None holds the last
    pairs = zip(curves, beyond, strict=True)
    value, low, high = estimate([np.interp(steps, t, y, np.nan, last) for (t, y), last in pairs])
    # Runs are compared at equal steps, and drawn at the mean x of those that lasted longest.
    longest = [table for table in tables if table["steps"][-1] == max(ends)]
    total = np.cumsum if x == "episodes" else np.asarray  # a row counts only its own episodes
    along = np.mean([np.interp(steps, table["steps"], total(table[x])) for table in longest], 0)
    [line] = axes.plot(along, value, marker="." if len(steps) <= 30 else "", label=label)
    axes.fill_between(along, low, high, color=line.get_color(), alpha=0.2, lw=0)
    for table, (at, values) in zip(tables, curves, strict=True):
        if table["steps"][-1] < steps[-1] and _LEVELLED not in table:
            axes.plot(along[steps == at[-1]], values[-1], "x", color=line.get_color())
