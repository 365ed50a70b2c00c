"""Stable-Baselines3's own vector interface, which SBX shares. It is not Gymnasium's."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from jaxcombat.adapters import spaces
from jaxcombat.adapters.common import as_env
from jaxcombat.adapters.stepper import Stepper
from jaxcombat.env.env import Env
from jaxcombat.game.rules import Outcome


class StableBaselinesVecEnv(VecEnv):
    """Many fights in one call. Wrap it in `VecMonitor` to log returns and the win rate."""

    def __init__(
        self, env: Env | str, num_envs: int, render_mode: str | None = None, **settings: Any
    ) -> None:
        env = as_env(env, settings)
        metadata, self.render_mode = spaces.render_metadata(env, render_mode), render_mode
        self._fights = Stepper(env, num_envs, keep_paths=render_mode is not None)
        actions = spaces.action_space(env, env.own_airframe)
        super().__init__(num_envs, spaces.observation_space(env), actions)
        self.metadata = metadata

    def reset(self) -> np.ndarray:
        results = self._fights.reset(self._seeds)
        self._reset_seeds()
        return results.obs()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._fights.checked(actions, self.num_envs)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        results = self._fights.step(self._actions)
        obs, ended = results.obs(), self._fights.ended
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if ended.any():
            outcomes = results.outcome()
            for index in np.flatnonzero(ended):
                infos[index] = _ending(int(outcomes[index]), obs[index].copy())
            obs[ended] = self._fights.reset(which=ended).obs()[ended]
        return obs, results.reward(), ended.copy(), infos

    def get_images(self) -> list[Any]:
        return self._fights.frames() if self.render_mode else [None] * self.num_envs

    def close(self) -> None:
        pass

    # There is no object per fight, so this one answers for each of them.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError(f"Fights are not objects. Set {attr_name!r} in jaxcombat.make.")

    def env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        raise NotImplementedError(f"Fights are not objects, and have no method {method_name!r}.")


def _ending(outcome: int, obs: np.ndarray) -> dict[str, Any]:
    return {
        "outcome": outcome,
        "is_success": outcome == Outcome.WIN,
        "TimeLimit.truncated": outcome == Outcome.TIMEOUT,
        "terminal_observation": obs,
    }
