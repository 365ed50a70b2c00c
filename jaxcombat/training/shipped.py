"""The trained pilots that come with the package. Each is a run's folder without its checkpoint."""

from pathlib import Path

from jaxcombat.checks import require_known
from jaxcombat.sim.pilots import Policy
from jaxcombat.sim.scenarios import SCENARIOS
from jaxcombat.training.folder import Folder
from jaxcombat.training.run import Run, read

HOME = Path(__file__).parent / "shipped_runs"
NAMES = (*SCENARIOS, "ace")


def pretrained(name: str) -> Policy:
    """The policy shipped for a scenario, or "ace", which self-play trained for the lock rule."""
    return shipped_run(name).policy


def shipped_run(name: str) -> Run:
    require_known("shipped pilot", name, NAMES)
    return read(Folder(HOME / name), {})
