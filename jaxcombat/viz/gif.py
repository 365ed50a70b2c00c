"""An episode as an animated GIF."""

import io
import math

import numpy as np
from PIL import Image, ImageColor

from jaxcombat.env.records import Episode
from jaxcombat.viz.canvas import GRID, INK, Canvas
from jaxcombat.viz.style import COLOURS, LOCK, Names, any_lock

_MOST_FRAMES = 150  # a longer episode skips steps
_FRAME_MS, _LAST_FRAME_MS = 80, 2000


def to_gif(episode: Episode, names: Names) -> bytes:
    canvas, palette = Canvas(episode.own, episode.opponent, names), _palette()
    stride = math.ceil(episode.length / _MOST_FRAMES)
    locked = any_lock(episode)
    frames = []
    for step in (*range(0, episode.length, stride), episode.length):
        state = episode.outcome.name if step == episode.length else "lock" if locked[step] else ""
        image = canvas.at(step, f"{state}   {episode.time[step]:.2f} s", locked[step])
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def _palette() -> Image.Image:
    """Each ink, fading into white. With one palette, a frame stores only what has changed."""
    inks = np.array([ImageColor.getrgb(colour) for colour in (INK, LOCK, *COLOURS.values())])
    shades = np.linspace(inks, 255, 6, endpoint=False).ravel()
    greys = np.linspace(ImageColor.getrgb(GRID), 255, 3).ravel()
    palette = Image.new("P", (1, 1))
    palette.putpalette([round(value) for value in (*greys, *shades)])
    return palette
