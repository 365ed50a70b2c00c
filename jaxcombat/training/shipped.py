"""The trained pilots that come with the package: for each, its weights and what made them."""

import json
from pathlib import Path
from typing import Any

from jaxcombat.checks import require_known
from jaxcombat.env.scenarios import SCENARIOS, make
from jaxcombat.pilots import Policy
from jaxcombat.store.folder import Folder
from jaxcombat.training.plan import make_plan
from jaxcombat.training.run import Run

HOME = Path(__file__).parent.parent / "store" / "shipped_pilots"
NAMES = (*SCENARIOS, "ace")


def pretrained(name: str) -> Policy:
    """The policy shipped for a scenario, or "ace", which self-play trained for the lock rule."""
    return as_run(name).policy


def about(name: str) -> dict[str, Any]:
    """Its command, scenario, network and scores."""
    require_known("shipped pilot", name, NAMES)
    return json.loads((HOME / f"{name}.json").read_bytes())


def as_run(name: str) -> Run:
    """The policy in its scenario, with no history."""
    facts = about(name)
    plan = make_plan(facts["learner"], make(facts["scenario"]), 0, facts["network"])
    controller = Folder(HOME).read_tree(f"{name}.npz", plan.controller_shapes())
    return Run(plan, plan.policy(controller), [])
