"""An episode in Tacview's text format, ACMI 2.2."""

import numpy as np

from jaxcombat.env.records import Episode
from jaxcombat.game.flight import Aircraft
from jaxcombat.viz.style import Names, by_side, headline, lock_counter

# The origin lies at 0° N 0° E, where the sea is as flat as the game's ground.
_METRES_PER_DEGREE = {"east": 111_319.5, "north": 110_574.3}  # there, on the WGS 84 ellipsoid
# Each side's number, the other's, and its colour.
_OBJECTS = {"own": ("1", "2", "Blue"), "opponent": ("2", "1", "Red")}


def to_acmi(episode: Episode, names: Names) -> bytes:
    lines = [
        "FileType=text/acmi/tacview",
        "FileVersion=2.2",
        "0,DataSource=jaxcombat",
        "0,ReferenceTime=2000-01-01T12:00:00Z",  # any date will do; noon gives daylight
        f"0,Title={_escaped(headline(episode))}",
    ]
    tracks = [_track(episode, side, name) for side, name in by_side(names).items()]
    for time, *aircraft in zip(episode.time, *tracks, strict=True):
        lines += [f"#{time:.6f}".rstrip("0").rstrip("."), *aircraft]
    return "".join(f"{line}\n" for line in lines).encode()


def _escaped(text: str) -> str:
    # A backslash would escape the comma or line end after it, and has no escape of its own.
    return text.replace("\\", "\N{SET MINUS}").replace(",", "\\,")


def _track(episode: Episode, side: str, name: str) -> list[str]:
    """One aircraft's line for each time."""
    number, other, colour = _OBJECTS[side]
    path = np.array(getattr(episode, side), float)
    rolls = episode.columns()[f"{side}_roll"]
    # Each state shows the roll that is flown from it, and the last one keeps its roll.
    rows = zip(*path[:4], *_attitude(Aircraft(*path), np.append(rolls, rolls[-1])), strict=True)
    lines = []
    for (x, y, z, speed, roll, pitch, yaw), lock in zip(
        rows, lock_counter(episode, side), strict=True
    ):
        place = f"{x / _METRES_PER_DEGREE['east']:.7f}|{y / _METRES_PER_DEGREE['north']:.7f}"
        flat = (f"{value:z.2f}" for value in (z, roll, pitch, yaw, x, y, yaw))
        target = f"LockedTargetMode=1,LockedTarget={other}" if lock else "LockedTargetMode=0"
        lines.append(f"{number},T={place}|{'|'.join(flat)},TAS={speed:.1f},{target}")
    lines[0] += f",Type=Air+FixedWing,Color={colour},Name={_escaped(name)}"
    return lines


def _attitude(path: Aircraft, roll: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Roll, pitch and yaw in degrees. Past the vertical, that is upside down and facing back."""
    half_turn = 180 * (np.cos(path.pitch) < 0)
    pitch = np.degrees(np.arcsin(np.sin(path.pitch)))
    yaw = (np.degrees(path.heading) + half_turn) % 360
    return (np.degrees(roll) + half_turn + 180) % 360 - 180, pitch, yaw
