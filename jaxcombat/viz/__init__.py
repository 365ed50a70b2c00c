"""Pictures and replays. Importing this loads matplotlib, which `import jaxcombat` does not."""

from jaxcombat.viz.canvas import frame
from jaxcombat.viz.fight import from_above, in_3d, picture
from jaxcombat.viz.files import save_replay
from jaxcombat.viz.interactive import replay
from jaxcombat.viz.landscape import reward_map
from jaxcombat.viz.learning import learning_curves
from jaxcombat.viz.over_time import angles, distance, locks, reward, reward_terms, timeline
from jaxcombat.viz.standings import tournament_table

__all__ = [
    "angles",
    "distance",
    "frame",
    "from_above",
    "in_3d",
    "learning_curves",
    "locks",
    "picture",
    "replay",
    "reward",
    "reward_map",
    "reward_terms",
    "save_replay",
    "timeline",
    "tournament_table",
]
