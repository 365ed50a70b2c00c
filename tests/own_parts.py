"""The six changes to the game that the manual shows, taken from the manual itself."""

import ast
import re
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxcombat as jc

_PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
_CODE = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)))
_NAMES = ("draggy", "Lag", "hard_deck", "Health", "FirstLock", "LastAction")
DEFINITIONS = [node for node in _CODE.body if getattr(node, "name", None) in _NAMES]
_defined = {"jax": jax, "jnp": jnp, "jc": jc, "__name__": __name__}
exec(compile(ast.Module(DEFINITIONS, []), "extending.md", "exec"), _defined)
draggy, Lag, hard_deck, Health, FirstLock, LastAction = map(_defined.get, _NAMES)

EXAMPLES = {
    "drag": {"flight": draggy},
    "lag": {"flight": Lag()},
    "deck": {"bounds": hard_deck},
    "health": {"rule": Health()},
    "bonus": {"reward": jc.rewards.add("shaped", FirstLock())},
    "last action": {"observation": LastAction()},
}
# All at once, with both sides' flights apart.
TOGETHER = {name: part for parts in EXAMPLES.values() for name, part in parts.items()}
TOGETHER["opponent_flight"] = draggy
