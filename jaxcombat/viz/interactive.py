"""An episode in 3-D with a time slider, by plotly."""

import html
from typing import Any

import numpy as np

from jaxcombat.checks import import_extra
from jaxcombat.env.records import Episode
from jaxcombat.viz.style import (
    COLOURS,
    LOCK,
    SIDES,
    Names,
    any_lock,
    by_side,
    cube_around,
    headline,
    require_episode,
)

_TAIL = 8  # steps of bold line behind each aircraft
_FRAME_MS = 80
_AXES = {"xaxis": "east (km)", "yaxis": "north (km)", "zaxis": "height (km)"}


def replay(episode: Episode, *, names: Names = SIDES) -> Any:
    """A plotly figure, which a notebook shows."""
    require_episode(episode)
    plotly = import_extra("plotly.graph_objects")
    paths = {  # [3, time] km each, to the metre
        side: np.round(np.array(getattr(episode, side)[:3], float) / 1000, 3) for side in SIDES
    }
    locked = any_lock(episode)
    # The whole paths are stored once. A frame replaces only the first three traces.
    moving = [_moving(paths, step, locked[step]) for step in range(episode.length + 1)]
    frames = [{"name": step, "data": data, "traces": [0, 1, 2]} for step, data in enumerate(moving)]
    traces = [trace | look for trace, look in zip(moving[0], _looks(names), strict=True)]
    traces += [_whole_path(path, side) for side, path in paths.items()]
    return plotly.Figure(traces, _layout(episode), frames)


def to_html(episode: Episode, names: Names) -> bytes:
    """One page that holds plotly's script too, so that it needs no network."""
    buttons = {"displaylogo": False, "showSendToCloud": False}
    figure = replay(episode, names=names).update_layout(height=None)  # fill the window
    return figure.to_html(buttons, auto_play=False, include_plotlyjs=True, div_id="replay").encode()


def _plain(text: str) -> str:
    """Plotly reads tags in a label, and a notebook reads a formula between dollars."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _trace(points: np.ndarray) -> dict:
    return {"type": "scatter3d", **dict(zip("xyz", points.tolist(), strict=True))}


def _moving(paths: dict[str, np.ndarray], step: int, locked: bool) -> list[dict]:
    """Each aircraft followed by its tail, and the line between them during a lock."""
    recent = np.maximum(step - np.arange(_TAIL + 1), 0)
    sight = np.stack([path[:, step] for path in paths.values()], axis=1)
    line = _trace(sight if locked else sight[:, :1])
    return [*(_trace(path[:, recent]) for path in paths.values()), line]


def _looks(names: Names) -> list[dict]:
    aircraft = [
        {
            "name": _plain(name),
            "mode": "lines+markers",
            "line": {"color": COLOURS[side], "width": 7},
            "marker": {"color": COLOURS[side], "size": [10] + [0] * _TAIL, "opacity": 1},
        }
        for side, name in by_side(names).items()
    ]
    return [*aircraft, {"name": "lock", "mode": "lines", "line": {"color": LOCK, "width": 5}}]


def _whole_path(path: np.ndarray, side: str) -> dict:
    look = {"mode": "lines", "line": {"color": COLOURS[side], "width": 3}, "opacity": 0.6}
    return _trace(path) | look | {"showlegend": False, "hoverinfo": "x+y+z"}


def _go_to(label: str, frames: list | None, milliseconds: int = 0) -> dict:
    """A control that shows these frames. None is all of them, and [None] stops."""
    timing = {"frame": {"duration": milliseconds, "redraw": True}, "transition": {"duration": 0}}
    options = timing | {"mode": "immediate", "fromcurrent": True}
    return {"label": label, "method": "animate", "args": [frames, options]}


def _layout(episode: Episode) -> dict:
    limits = zip(_AXES.items(), cube_around(episode).tolist(), strict=True)
    axes = {axis: {"title": {"text": title}, "range": ends} for (axis, title), ends in limits}
    camera = {"eye": {"x": 0.75, "y": -1.65, "z": 1.15}, "center": {"z": -0.15}}
    steps = [_go_to(f"{time:g}", [str(step)]) for step, time in enumerate(episode.time)]
    slider = {"steps": steps, "currentvalue": {"suffix": " s"}, "ticklen": 0, "minorticklen": 0}
    buttons = [_go_to("play", None, _FRAME_MS), _go_to("pause", [None])]
    menu = {"type": "buttons", "buttons": buttons, "direction": "left", "showactive": False}
    return {
        "title": {"text": _plain(headline(episode))},
        "scene": axes | {"aspectmode": "cube", "camera": camera},
        "sliders": [slider | {"x": 0, "y": 0, "pad": {"l": 130}}],
        "updatemenus": [menu | {"x": 0, "xanchor": "left", "y": 0, "pad": {"t": 20}}],
        "legend": {"x": 0, "y": 1},
        "margin": {"l": 20, "r": 30, "t": 50, "b": 90},
        "template": "plotly_white",
        "height": 640,
    }
