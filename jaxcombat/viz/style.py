"""What all pictures and replays share: the sides' colours, and labels that stay plain text."""

from collections.abc import Sequence

import numpy as np

from jaxcombat.checks import one_line
from jaxcombat.env.labels import title
from jaxcombat.env.records import Episode

SIDES = ("own", "opponent")
COLOURS = {"own": "#1f77b4", "opponent": "#d62728"}
LOCK = "#f0a000"

Names = Sequence[str]  # own's, then the opponent's


def literal(text: object) -> str:
    """A label that matplotlib shows as typed."""
    label = one_line(text).replace("$", r"\$")  # two bare dollars would enclose a formula
    # A legend leaves out any label that begins with an underscore.
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def by_side(names: Names) -> dict[str, str]:
    if isinstance(names, str) or not isinstance(names, Sequence) or len(names) != 2:
        raise ValueError(f"names must be two names, own's and the opponent's, not {names!r}.")
    return dict(zip(SIDES, map(one_line, names), strict=True))


def headline(episode: Episode) -> str:
    return one_line(f"{title(episode.env)}: {episode.outcome.name} after {episode.time[-1]:g} s")


def lock_counter(episode: Episode, side: str) -> np.ndarray:
    """A side's counter at each of `episode.time`, [length + 1]."""
    return np.append(0, getattr(episode.steps, f"{side}_lock"))


def any_lock(episode: Episode) -> np.ndarray:
    """Whether either side holds a lock, [length + 1]."""
    return np.maximum(*(lock_counter(episode, side) for side in SIDES)) > 0


def cube_around(episode: Episode) -> np.ndarray:
    """Limits in km, [3, 2], of equal spans, so that a level fight is not squashed into a sheet."""
    points = (
        np.hstack([np.array(path[:3], float) for path in (episode.own, episode.opponent)]) / 1000
    )
    centre, reach = (points.min(1) + points.max(1)) / 2, 0.52 * np.ptp(points, axis=1).max()
    return centre[:, None] + (-reach, reach)


def require_episode(episode: object) -> None:
    if not isinstance(episode, Episode):
        raise TypeError(
            f"This shows one episode, such as fights.episode(0), not a {type(episode).__name__}."
        )
