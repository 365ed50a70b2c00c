"""A replay as a file, in the format that its name asks for."""

import os
from pathlib import Path

from jaxcombat.checks import look_up
from jaxcombat.env.records import Episode
from jaxcombat.viz.acmi import to_acmi
from jaxcombat.viz.gif import to_gif
from jaxcombat.viz.interactive import to_html
from jaxcombat.viz.style import SIDES, Names, require_episode

FORMATS = {".gif": to_gif, ".html": to_html, ".acmi": to_acmi}


def save_replay(
    episode: Episode, path: str | os.PathLike, names: Names = SIDES, overwrite: bool = True
) -> Path:
    """Write a `.gif`, an offline `.html` page or Tacview's `.acmi`, and return its path."""
    require_episode(episode)
    path = Path(path).expanduser()
    # All of it comes first, so that an error leaves an older file as it was.
    content = look_up("replay format", path.suffix.lower(), FORMATS)(episode, names)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb" if overwrite else "xb") as file:
        file.write(content)
    return path
