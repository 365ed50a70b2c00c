"""PettingZoo's parallel API, with both seats open."""

from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from jaxcombat.adapters import spaces
from jaxcombat.adapters.common import as_env
from jaxcombat.adapters.stepper import Results, Stepper
from jaxcombat.env.env import Env

AGENTS = ("pilot_0", "pilot_1")  # own's seat and the opponent's


class PettingZooEnv(ParallelEnv):
    """One fight. Each agent has the environment's observation, sensor and reward, from its seat."""

    def __init__(self, env: Env | str, render_mode: str | None = None, **settings: Any) -> None:
        if "opponent" in settings:
            raise ValueError("Both seats are open here, so there is no opponent to set.")
        env = as_env(env, settings)
        self.metadata = spaces.render_metadata(env, render_mode)
        self.metadata |= {"name": f"jaxcombat/{env.name}", "is_parallelizable": True}
        self.render_mode = render_mode
        self.possible_agents = list(AGENTS)
        self.agents: list[str] = []
        airframes = zip(AGENTS, (env.own_airframe, env.opponent_airframe), strict=True)
        self.action_spaces = {agent: spaces.action_space(env, limit) for agent, limit in airframes}
        self.observation_spaces = {agent: spaces.observation_space(env) for agent in AGENTS}
        self.state_space = spaces.observation_space(env, copies=2)
        self._fight = Stepper(env, 1, seats=2, keep_paths=render_mode is not None)

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        obs, *_, infos = self._by_agent(self._fight.reset(seed))
        return obs, infos

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self._fight.require_running()
        if set(actions) != set(AGENTS):
            raise ValueError(f"Expected an action for each of {AGENTS}, but got {list(actions)}.")
        both = np.concatenate([self._fight.checked(actions[agent]) for agent in AGENTS], axis=1)
        return self._by_agent(self._fight.step(both))

    def state(self) -> np.ndarray:
        """Both observations side by side, for a central critic."""
        self._fight.require_begun()
        return np.concatenate([self._results.obs(seat)[0] for seat in range(2)])

    def render(self) -> np.ndarray | None:
        return self._fight.frames()[0] if self.render_mode else None

    def _by_agent(self, results: Results) -> Any:
        self._results, self.agents = results, [] if self._fight.ended[0] else list(AGENTS)
        pairs = zip(results.single(0), results.single(1), strict=True)
        return tuple(dict(zip(AGENTS, pair, strict=True)) for pair in pairs)
