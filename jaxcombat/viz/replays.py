"""An episode to play back: in 3-D by plotly, or as a file in the format that its name asks for."""

import html
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxcombat.checks import import_extra, look_up
from jaxcombat.env.records import Episode
from jaxcombat.viz.canvas import to_gif
from jaxcombat.viz.style import LOCK, SIDES, Names, Side, cube_around, headline, sides

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TAIL, _FRAME_MS = 8, 80  # steps of bold line behind each aircraft, and the pace of play
_AXES = {"xaxis": "east (km)", "yaxis": "north (km)", "zaxis": "height (km)"}
# ACMI's origin lies at 0° N 0° E, where the sea is as flat as the game's ground.
_METRES_PER_DEGREE = 111_319.5, 110_574.3  # there, east and north, on the WGS 84 ellipsoid


def save_replay(
    episode: Episode, path: str | os.PathLike, names: Names = SIDES, overwrite: bool = True
) -> Path:
    """Write a `.gif`, an offline `.html` page or Tacview's `.acmi`, and return its path."""
    path, formats = Path(path).expanduser(), {".gif": to_gif, ".html": _html, ".acmi": _acmi}
    # All of it comes first, so that an error leaves an older file as it was.
    content = look_up("replay format", path.suffix.lower(), formats)(episode, names)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb" if overwrite else "xb") as file:
        file.write(content)
    return path


def replay(episode: Episode, *, names: Names = SIDES) -> "Figure":
    """A plotly figure, which a notebook shows."""
    both = sides(episode, names)
    paths = np.round([side.path[:3] / 1000 for side in both], 3)  # [2, 3, time] km, to the metre
    frames: list[dict] = []
    # The whole paths are stored once. A frame replaces only the two tails and the lock's line.
    for step, locked in enumerate(np.any([side.lock for side in both], axis=0)):
        tails = paths[..., np.maximum(step - np.arange(_TAIL + 1), 0)]
        data = list(map(_trace, (*tails, paths[: 1 + locked, :, step].T)))
        frames.append({"name": step, "data": data, "traces": [0, 1, 2]})
    traces = [*frames[0]["data"], *map(_trace, paths)]
    figure = import_extra("plotly.graph_objects").Figure(traces, _layout(episode), frames)
    figure.update_traces(mode="lines").data[2].update(name="lock", line_color=LOCK, line_width=5)
    for side, tail, whole in zip(both, figure.data[:2], figure.data[3:], strict=True):
        marker = {"color": side.colour, "size": [10] + [0] * _TAIL, "opacity": 1}
        tail.update(name=_plain(side.name), mode="lines+markers", marker=marker, line_width=7)
        whole.update(opacity=0.6, showlegend=False, hoverinfo="x+y+z", line_width=3)
        tail.line.color = whole.line.color = side.colour
    return figure


def _html(episode: Episode, names: Names) -> bytes:
    """One page that holds plotly's script too, so that it needs no network."""
    buttons = {"displaylogo": False, "showSendToCloud": False}
    figure = replay(episode, names=names).update_layout(height=None)  # fill the window
    return figure.to_html(buttons, auto_play=False, include_plotlyjs=True, div_id="replay").encode()


def _plain(text: str) -> str:
    """Plotly reads tags in a label, and a notebook reads a formula between dollars."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _trace(points: np.ndarray) -> dict:
    return {"type": "scatter3d", **dict(zip("xyz", points.tolist(), strict=True))}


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


def _acmi(episode: Episode, names: Names) -> bytes:
    """Tacview's text format, ACMI 2.2."""
    (own, opponent), columns = sides(episode, names), episode.columns()
    lines = ["FileType=text/acmi/tacview", "FileVersion=2.2", "0,DataSource=jaxcombat"]
    lines.append("0,ReferenceTime=2000-01-01T12:00:00Z")  # any date will do; noon gives daylight
    lines.append(f"0,Title={_escaped(headline(episode))}")
    blue = _track(own, columns["own_roll"], 1, "Blue")
    red = _track(opponent, columns["opponent_roll"], 2, "Red")
    for time, *aircraft in zip(episode.time, blue, red, strict=True):
        lines += [f"#{time:.6f}".rstrip("0").rstrip("."), *aircraft]
    return "".join(f"{line}\n" for line in lines).encode()


def _escaped(text: str) -> str:
    # A backslash would escape the comma or line end after it, and has no escape of its own.
    return text.replace("\\", "\N{SET MINUS}").replace(",", "\\,")


def _track(side: Side, rolls: np.ndarray, number: int, colour: str) -> list[str]:
    """One aircraft's line for each time. The objects' numbers are 1 and 2."""
    # Each state shows the roll that is flown from it, and the last one keeps its roll.
    rows, lines = zip(*side.path, np.append(rolls, rolls[-1]), side.lock, strict=True), []
    for x, y, z, speed, heading, pitch, roll, lock in rows:
        half_turn = 180 * (np.cos(pitch) < 0)  # past the vertical it is upside down and faces back
        roll = (np.degrees(roll) + half_turn + 180) % 360 - 180
        pitch, yaw = np.degrees(np.arcsin(np.sin(pitch))), (np.degrees(heading) + half_turn) % 360
        place = f"{x / _METRES_PER_DEGREE[0]:.7f}|{y / _METRES_PER_DEGREE[1]:.7f}"
        flat = "|".join(f"{value:z.2f}" for value in (z, roll, pitch, yaw, x, y, yaw))
        target = f"LockedTargetMode=1,LockedTarget={3 - number}" if lock else "LockedTargetMode=0"
        lines.append(f"{number},T={place}|{flat},TAS={speed:.1f},{target}")
    lines[0] += f",Type=Air+FixedWing,Color={colour},Name={_escaped(side.name)}"
    return lines
