"""Stable-Baselines3's own vector interface, which SBX shares. It is not Gymnasium's."""

from typing import NoReturn, Unpack

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from jaxcombat.adapters.stepper import Stepper
from jaxcombat.env.env import Env
from jaxcombat.env.settings import Settings
from jaxcombat.game.rules import Outcome


class StableBaselinesVecEnv(VecEnv):
    """Many fights in one call. Wrap it in `VecMonitor` to log returns and the win rate."""

    def __init__(
        self,
        env: Env | str,
        num_envs: int,
        render_mode: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._fights = Stepper(env, settings, num_envs, render_mode, seats=1)
        facts, self.render_mode = self._fights.facts, render_mode
        super().__init__(num_envs, facts.observation_space, *facts.action_spaces)
        self.metadata = self._fights.metadata

    def reset(self) -> np.ndarray:
        self._fights.reset(self._seeds)
        self._reset_seeds()
        return self._fights.obs()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._fights.checked(actions, self.num_envs)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        self._fights.step(self._actions)
        obs, ended = self._fights.obs(), self._fights.ended
        reward, outcomes, _ = self._fights.results()
        infos: list[dict] = [{} for _ in range(self.num_envs)]
        for index, outcome in zip(np.flatnonzero(ended), outcomes[ended].tolist(), strict=True):
            infos[index] = {
                "outcome": outcome,
                "is_success": outcome == Outcome.WIN,
                "TimeLimit.truncated": outcome == Outcome.TIMEOUT,
                "terminal_observation": obs[index].copy(),
            }
        if ended.any():
            self._fights.reset(which=ended)
            obs = self._fights.obs()
        return obs, reward, ended.copy(), infos

    def get_images(self) -> list:
        return [*(self._fights.frames() or (None,) * self.num_envs)]

    def close(self) -> None:
        pass

    # There is no object per fight, so this one answers for each of them.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> NoReturn:
        raise NotImplementedError(f"Fights are not objects. Set {attr_name!r} in jaxcombat.make.")

    def env_method(self, method_name: str, *arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError(f"Fights are not objects, and have no method {method_name!r}.")
