"""The learners by name, and how much training each needs where."""

from typing import Any

from jaxcombat.agents import TD3
from jaxcombat.checks import look_up
from jaxcombat.sim.env import Env

AGENTS = {
    "td3-lstm": TD3(),
    "td3": TD3(memory_size=0),
}

# Named groups of settings, by the learner's class.
PRESETS: dict[type, dict[str, dict[str, Any]]] = {}

# Iterations by the learner's class and the opponent. The key None serves any other.
_ITERATIONS: dict[type, dict[str | None, int]] = {
    TD3: {"straight": 12_000, "circle": 12_000, "genetic": 120_000, None: 30_000},
}
_CURRICULUM_ITERATIONS = 12_000


def named(agent: Any, preset: str) -> dict[str, Any]:
    return look_up("preset", preset, {"default": {}} | PRESETS.get(type(agent), {}))


def num_envs(agent: Any, backend: str) -> int:
    return 256 if backend == "cpu" else 4096


def iterations(agent: Any, env: Env) -> tuple[int, int]:
    """Iterations in all, and how many of them are the curriculum."""
    table = _ITERATIONS.get(type(agent), {None: 10_000})
    opponent = env.opponent.name
    needs_curriculum = opponent == "genetic" and opponent in table
    return table.get(opponent, table[None]), _CURRICULUM_ITERATIONS if needs_curriculum else 0
