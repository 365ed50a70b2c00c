"""A fight as pixels. Pillow draws them, because matplotlib is too slow for a film."""

import functools
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from jaxcombat.game.flight import Aircraft
from jaxcombat.viz.style import COLOURS, LOCK, SIDES, Names, by_side

WIDTH, HEIGHT = 768, 416  # multiples of 16, as video encoders want
INK, GRID = "#333333", "#e8e8e8"

_PANEL, _TOP = 320, 52  # pixels: a square view's side, and the room for text above it
_FINE = 2  # Pillow's lines are jagged, so we draw at this many times the size and shrink
_SMALLEST_SPAN = 2000.0  # m
# Each view's title, its left edge and the coordinate that points up. East always points right.
_VIEWS = (("from above: north (km)", 48, 1), ("from the south: height (km)", 432, 2))


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, 12 * _FINE)


def _write(
    image: Image.Image, x: float, y: float, text: str, anchor: str, colour: str = INK
) -> None:
    ImageDraw.Draw(image).text((x * _FINE, y * _FINE), text, colour, _font(), anchor)


def _line(image: Image.Image, points: np.ndarray, colour: str, width: float) -> None:
    ImageDraw.Draw(image).line((points * _FINE).ravel().tolist(), colour, round(width * _FINE))


class Canvas:
    """Two views at one scale, wide enough for both paths. It remembers the trails drawn so far."""

    def __init__(self, own: Aircraft, opponent: Aircraft, names: Names = SIDES) -> None:
        self.paths = {  # [6, time] each
            side: np.array(path, float).reshape(6, -1)
            for side, path in zip(SIDES, (own, opponent), strict=True)
        }
        points = np.hstack([path[:3] for path in self.paths.values()])
        self.centre = (points.min(1) + points.max(1)) / 2  # [3] m
        self.span = max(1.15 * np.ptp(points, axis=1).max(), _SMALLEST_SPAN)  # m
        self.image = Image.new("RGB", (WIDTH * _FINE, HEIGHT * _FINE), "white")
        self.drawn = 0  # the trails reach this step
        for view in _VIEWS:
            self._draw_grid(*view)
        self._draw_names(names)

    def at(self, step: int, caption: str = "", locked: bool = False) -> Image.Image:
        """The picture at a step no earlier than the last one asked for."""
        for _, left, up in _VIEWS:
            for side, path in self.paths.items():
                trail = self._pixels(path[:3, self.drawn : step + 1].T, left, up)
                _line(self.image, trail, COLOURS[side], 1.5)
        self.drawn, image = step, self.image.copy()
        for _, left, up in _VIEWS:
            if locked:
                pair = np.array([path[:3, step] for path in self.paths.values()])
                _line(image, self._pixels(pair, left, up), LOCK, 1.5)
            for side, path in self.paths.items():
                self._draw_aircraft(image, Aircraft(*path[:, step]), side, left, up)
        _write(image, WIDTH - 16, 16, caption, "rm")
        return image.reduce(_FINE)

    def _pixels(self, points: np.ndarray, left: int, up: int) -> np.ndarray:
        """From metres, [n, 3], to a view's pixels, [n, 2]."""
        share = (points - self.centre)[:, [0, up]] / self.span
        return (left, _TOP) + _PANEL * (0.5 + share * (1, -1))

    def _ticks(self, coordinate: int) -> list[float]:
        low, high = self.centre[coordinate] + np.array([-0.5, 0.5]) * self.span
        ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
        return [tick for tick in ticks if low <= tick <= high]

    def _draw_names(self, names: Names) -> None:
        left = 48.0
        for side, name in by_side(names).items():
            label = f"▲ {name}" if len(name) <= 32 else f"▲ {name[:31]}…"
            _write(self.image, left, 16, label, "lm", COLOURS[side])
            left += _font().getlength(label) / _FINE + 20

    def _draw_grid(self, title: str, left: int, up: int) -> None:
        right, bottom = left + _PANEL, _TOP + _PANEL
        for tick in self._ticks(0):
            x = self._pixels(np.full((1, 3), tick), left, up)[0, 0]
            _line(self.image, np.array([x, _TOP, x, bottom]), GRID, 1)
            _write(self.image, x, bottom + 12, f"{tick / 1000:zg}", "mm")
        for tick in self._ticks(up):
            y = self._pixels(np.full((1, 3), tick), left, up)[0, 1]
            _line(self.image, np.array([left, y, right, y]), GRID, 1)
            _write(self.image, left - 5, y, f"{tick / 1000:zg}", "rm")
        corners = [left, _TOP, right, _TOP, right, bottom, left, bottom, left, _TOP]
        _line(self.image, np.array(corners), INK, 1)
        _write(self.image, left, _TOP - 11, title, "lm")
        _write(self.image, left + _PANEL / 2, bottom + 28, "east (km)", "mm")

    def _draw_aircraft(
        self, image: Image.Image, aircraft: Aircraft, side: str, left: int, up: int
    ) -> None:
        level = np.cos(aircraft.pitch)
        east, north = level * np.sin(aircraft.heading), level * np.cos(aircraft.heading)
        angle = np.arctan2(-(east, north, np.sin(aircraft.pitch))[up], east)
        dart = np.array([9, -6 + 6j, -3, -6 - 6j]) * np.exp(1j * angle)
        corners = self._pixels(np.array([aircraft[:3]]), left, up) + np.c_[dart.real, dart.imag]
        ImageDraw.Draw(image).polygon((corners * _FINE).ravel().tolist(), COLOURS[side])


def frame(own: Aircraft, opponent: Aircraft, names: Names = SIDES) -> np.ndarray:
    """Two paths, [time] in each field, at their last step: uint8 [HEIGHT, WIDTH, 3]."""
    return np.array(Canvas(own, opponent, names).at(np.size(own.x) - 1))
