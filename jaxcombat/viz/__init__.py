"""Pictures. Importing this loads matplotlib, which `import jaxcombat` alone does not."""

from jaxcombat.viz.canvas import frame
from jaxcombat.viz.fight import from_above, in_3d, picture

__all__ = ["frame", "from_above", "in_3d", "picture"]
