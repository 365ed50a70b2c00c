"""What all pictures and replays share: the two sides, and labels that stay plain text."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from jaxcombat.checks import one_line
from jaxcombat.env.labels import title
from jaxcombat.env.records import Episode

SIDES = ("own", "opponent")
COLOURS, LOCK = ("#1f77b4", "#d62728"), "#f0a000"

Names = Sequence[str]  # own's, then the opponent's


class Side(NamedTuple):
    name: str
    colour: str
    path: np.ndarray  # [6, length + 1], as in `Aircraft`
    lock: np.ndarray  # [length + 1], its counter


def sides(episode: Episode, names: Names = SIDES) -> list[Side]:
    if not isinstance(episode, Episode):
        kind = type(episode).__name__
        raise TypeError(f"This shows one episode, such as fights.episode(0), not a {kind}.")
    paths = np.array([episode.own, episode.opponent], float)
    locks = np.pad([episode.steps.own_lock, episode.steps.opponent_lock], [(0, 0), (1, 0)])
    return list(map(Side, two_names(names), COLOURS, paths, locks))


def two_names(names: Names) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Sequence) or len(names) != 2:
        raise ValueError(f"names must be two names, own's and the opponent's, not {names!r}.")
    return list(map(one_line, names))


def literal(text: object) -> str:
    """A label that matplotlib shows as typed."""
    label = one_line(text).replace("$", r"\$")  # two bare dollars would enclose a formula
    # A legend leaves out any label that begins with an underscore.
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def headline(episode: Episode) -> str:
    return one_line(f"{title(episode.env)}: {episode.outcome.name} after {episode.time[-1]:g} s")


def new_axes(width: float, height: float) -> Axes:
    return plt.figure(figsize=(width, height), layout="constrained").add_subplot()


def cube_around(episode: Episode) -> np.ndarray:
    """Limits in km, [3, 2], of equal spans, so that a level fight is not squashed into a sheet."""
    points = np.hstack([side.path[:3] for side in sides(episode)]) / 1000
    centre, reach = (points.min(1) + points.max(1)) / 2, 0.52 * np.ptp(points, axis=1).max()
    return centre[:, None] + (-reach, reach)
