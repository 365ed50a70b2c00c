"""Pictures and replays. Importing this loads matplotlib, which `import jaxcombat` does not."""

from jaxcombat.viz.canvas import frame
from jaxcombat.viz.learning import learning_curves
from jaxcombat.viz.maps import reward_map, tournament_table
from jaxcombat.viz.plots import (
    angles,
    distance,
    from_above,
    in_3d,
    locks,
    picture,
    reward,
    reward_terms,
    timeline,
)
from jaxcombat.viz.replays import replay, save_replay

__all__ = ["angles", "distance", "locks", "reward", "reward_terms", "timeline"]  # over time
__all__ += ["frame", "from_above", "in_3d", "picture", "replay", "save_replay"]  # in space
__all__ += ["learning_curves", "reward_map", "tournament_table"]
