"""PettingZoo's parallel API, with both seats open."""

from typing import Unpack

import numpy as np
from gymnasium.spaces import Space, Tuple, flatten_space
from pettingzoo import ParallelEnv

from jaxcombat.adapters.stepper import Stepper
from jaxcombat.env.env import Env
from jaxcombat.env.settings import Settings

AGENTS = ("pilot_0", "pilot_1")  # own's seat and the opponent's


class PettingZooEnv(ParallelEnv):
    """One fight. Each agent has the environment's observation, sensor and reward, from its seat."""

    def __init__(
        self, env: Env | str, render_mode: str | None = None, **settings: Unpack[Settings]
    ) -> None:
        if "opponent" in settings:
            raise ValueError("Both seats are open here, so there is no opponent to set.")
        self._fight = Stepper(env, settings, 1, render_mode, seats=2)
        facts, self.render_mode = self._fight.facts, render_mode
        self.metadata = {"name": f"jaxcombat/{facts.name}", "is_parallelizable": True}
        self.metadata |= self._fight.metadata
        self.possible_agents, self.agents = list(AGENTS), list[str]()
        self.action_spaces = dict(zip(AGENTS, facts.action_spaces, strict=True))
        self.observation_spaces = dict.fromkeys(AGENTS, facts.observation_space)
        self.state_space = flatten_space(Tuple(self.observation_spaces.values()))

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._fight.reset(seed)
        obs, *_, infos = self._by_agent()
        return obs, infos

    def step(self, actions: dict) -> tuple:
        self._fight.require_running()
        if set(actions) != set(AGENTS):
            raise ValueError(f"Expected an action for each of {AGENTS}, but got {list(actions)}.")
        self._fight.step(np.concatenate([self._fight.checked(actions[each]) for each in AGENTS], 1))
        return self._by_agent()

    def state(self) -> np.ndarray:
        """Both observations side by side, for a central critic."""
        return np.append(self._fight.obs(0), self._fight.obs(1))

    def render(self) -> np.ndarray | None:
        return frames[0] if (frames := self._fight.frames()) else None

    def _by_agent(self) -> tuple[dict, ...]:
        self.agents = [] if self._fight.ended[0] else list(AGENTS)
        pairs = zip(self._fight.single(0), self._fight.single(1), strict=True)
        return tuple(dict(zip(AGENTS, pair, strict=True)) for pair in pairs)
