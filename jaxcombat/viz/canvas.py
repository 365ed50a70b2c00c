"""A fight as pixels, and as a GIF. Pillow draws them, because matplotlib is too slow for a film."""

import io
import math
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageColor, ImageDraw, ImageFont

from jaxcombat.env.records import Episode
from jaxcombat.game.flight import Aircraft
from jaxcombat.viz.style import COLOURS, LOCK, SIDES, Names, sides, two_names

WIDTH, HEIGHT = 768, 416  # multiples of 16, as video encoders want
INK, GRID = "#333333", "#e8e8e8"

_PANEL, _TOP = 320, 52  # pixels: a square view's side, and the room for text above it
_FINE = 2  # Pillow's lines are jagged, so we draw at this many times the size and shrink
_FONT = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12 * _FINE)
# Each view's title, its left edge and the coordinate that points up. East always points right.
_VIEWS = (("from above: north (km)", 48, 1), ("from the south: height (km)", 432, 2))
_MOST_FRAMES, _FRAME_MS, _LAST_FRAME_MS = 150, 80, 2000  # a longer episode skips steps


def _write(image: Image.Image, x: float, y: float, text: str, anchor: str, ink: str = INK) -> None:
    ImageDraw.Draw(image).text((x * _FINE, y * _FINE), text, ink, _FONT, anchor)


def _line(image: Image.Image, points: np.ndarray | list, colour: str, width: float = 1) -> None:
    ImageDraw.Draw(image).line((np.ravel(points) * _FINE).tolist(), colour, round(width * _FINE))


class Canvas:
    """Two views at one scale, wide enough for both paths. It remembers the trails drawn so far."""

    def __init__(self, own: Aircraft, opponent: Aircraft, names: Names) -> None:
        self.paths = np.array([own, opponent], float).reshape(2, 6, -1)
        points = np.hstack([*self.paths[:, :3]])
        self.centre = (points.min(1) + points.max(1)) / 2  # [3] m
        self.span = max(1.15 * np.ptp(points, axis=1).max(), 2000)  # m
        self.image = Image.new("RGB", (WIDTH * _FINE, HEIGHT * _FINE), "white")
        self.drawn, left = 0, 48.0  # the trails reach this step
        for view in _VIEWS:
            self._draw_grid(*view)
        for name, colour in zip(two_names(names), COLOURS, strict=True):
            label = f"▲ {name}" if len(name) <= 32 else f"▲ {name[:31]}…"
            _write(self.image, left, 16, label, "lm", colour)
            left += _FONT.getlength(label) / _FINE + 20

    def at(self, step: int, caption: str = "", locked: bool = False) -> Image.Image:
        """The picture at a step no earlier than the last one asked for."""
        for _, left, up in _VIEWS:
            for trail, colour in zip(
                self.paths[:, :3, self.drawn : step + 1], COLOURS, strict=True
            ):
                _line(self.image, self._pixels(trail.T, left, up), colour, 1.5)
        self.drawn, image = step, self.image.copy()
        heading, pitch = self.paths[:, 4:, step].T
        course = np.cos(pitch) * np.sin(heading), np.cos(pitch) * np.cos(heading), np.sin(pitch)
        for _, left, up in _VIEWS:
            places = self._pixels(self.paths[:, :3, step], left, up)
            if locked:
                _line(image, places, LOCK, 1.5)
            turns = np.exp(-1j * np.arctan2(course[up], course[0]))
            for place, turn, colour in zip(places, turns, COLOURS, strict=True):
                dart = np.array([9, -6 + 6j, -3, -6 - 6j]) * turn
                corners = (place + np.c_[dart.real, dart.imag]) * _FINE
                ImageDraw.Draw(image).polygon(corners.ravel().tolist(), colour)
        _write(image, WIDTH - 16, 16, caption, "rm")
        return image.reduce(_FINE)

    def _pixels(self, points: np.ndarray, left: int, up: int) -> np.ndarray:
        """From metres, [..., 3], to a view's pixels, [..., 2]."""
        share = (points - self.centre)[..., [0, up]] / self.span
        return (left, _TOP) + _PANEL * (0.5 + share * (1, -1))

    def _draw_grid(self, title: str, left: int, up: int) -> None:
        right, bottom = left + _PANEL, _TOP + _PANEL
        for coordinate in (0, up):
            low, high = self.centre[coordinate] + np.array([-0.5, 0.5]) * self.span
            ticks = np.array(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
            for tick in ticks[(low <= ticks) & (ticks <= high)]:
                x, y = self._pixels(np.full(3, tick), left, up)
                _line(self.image, [left, y, right, y] if coordinate else [x, _TOP, x, bottom], GRID)
                x, y, anchor = (left - 5, y, "rm") if coordinate else (x, bottom + 12, "mm")
                _write(self.image, x, y, f"{tick / 1000:zg}", anchor)
        _line(self.image, [left, _TOP, right, _TOP, right, bottom, left, bottom, left, _TOP], INK)
        _write(self.image, left, _TOP - 11, title, "lm")
        _write(self.image, left + _PANEL / 2, bottom + 28, "east (km)", "mm")


def frame(own: Aircraft, opponent: Aircraft, names: Names = SIDES) -> np.ndarray:
    """Two paths, [time] in each field, at their last step: uint8 [HEIGHT, WIDTH, 3]."""
    return np.array(Canvas(own, opponent, names).at(np.size(own.x) - 1))


def to_gif(episode: Episode, names: Names) -> bytes:
    locked, end = np.any([side.lock for side in sides(episode)], axis=0), episode.length
    canvas, palette = Canvas(episode.own, episode.opponent, names), Image.new("P", (1, 1))
    # Each ink, fading into white. With one palette, a frame stores only what has changed.
    grid, *inks = map(ImageColor.getrgb, (GRID, INK, LOCK, *COLOURS))
    shades = np.append(np.linspace(grid, 255, 3), np.linspace(inks, 255, 6, endpoint=False))
    palette.putpalette(list(map(round, shades)))
    frames, file = [], io.BytesIO()
    for step in (*range(0, end, math.ceil(end / _MOST_FRAMES)), end):
        state = episode.outcome.name if step == end else "lock" if locked[step] else ""
        image = canvas.at(step, f"{state}   {episode.time[step]:.2f} s", locked[step])
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()
