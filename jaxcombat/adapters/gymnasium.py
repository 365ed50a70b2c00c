"""Gymnasium's single and vector environments. Importing this registers every scenario."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jaxcombat.adapters import spaces
from jaxcombat.adapters.common import as_env
from jaxcombat.adapters.stepper import Results, Stepper, flags
from jaxcombat.env.env import Env
from jaxcombat.env.scenarios import SCENARIOS

_SINGLE, _VECTOR = f"{__name__}:GymnasiumEnv", f"{__name__}:GymnasiumVectorEnv"


class GymnasiumEnv(gymnasium.Env):
    """One fight. `reset(seed=s)` begins as `env.reset(jax.random.key(s))` does."""

    metadata = {"render_modes": spaces.RENDER_MODES}  # noqa: RUF012

    def __init__(self, env: Env | str, render_mode: str | None = None, **settings: Any) -> None:
        env = as_env(env, settings)
        # In a closure, since Gymnasium copies a spec deeply and a traced part cannot be copied.
        self.spec = EnvSpec("jaxcombat/custom", lambda **given: GymnasiumEnv(env, **given))
        self.metadata, self.render_mode = spaces.render_metadata(env, render_mode), render_mode
        self.observation_space = spaces.observation_space(env)
        self.action_space = spaces.action_space(env, env.own_airframe)
        self._fight = Stepper(env, 1, keep_paths=render_mode is not None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        obs, *_, info = self._fight.reset(seed).single()
        return obs, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._fight.require_running()
        return self._fight.step(self._fight.checked(action)).single()

    def render(self) -> Any:
        return self._fight.frames()[0] if self.render_mode else None


class GymnasiumVectorEnv(VectorEnv):
    """Many fights in one call. It behaves as a `SyncVectorEnv` of `GymnasiumEnv`s would."""

    def __init__(
        self,
        env: Env | str,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        env = as_env(env, settings)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = spaces.render_metadata(env, render_mode)
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self._fights = Stepper(env, num_envs, keep_paths=render_mode is not None)
        self.single_observation_space = spaces.observation_space(env)
        self.single_action_space = spaces.action_space(env, env.own_airframe)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset all fights, or those that `options["reset_mask"]` marks."""
        super().reset(seed=seed if isinstance(seed, int) else None)
        which = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if which.shape != (self.num_envs,) or which.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, but is {which!r}.")
        results = self._fights.reset(seed, which)
        return results.obs(), _info(results, which)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        fights, mode = self._fights, self.autoreset_mode
        if mode is AutoresetMode.DISABLED:
            fights.require_running()
        ended_before = fights.ended
        last = results = fights.step(fights.checked(actions, self.num_envs))
        final = {}
        if mode is AutoresetMode.NEXT_STEP and ended_before.any():
            last = results = self._restart(results, ended_before)
        elif mode is AutoresetMode.SAME_STEP and fights.ended.any():
            final = _final_info(results, fights.ended)
            last = self._restart(results, fights.ended)
        info = _info(last, np.ones(self.num_envs, bool)) | final
        return last.obs(), results.reward(), *flags(results.outcome()), info

    def render(self) -> Any:
        return tuple(self._fights.frames()) if self.render_mode else None

    def _restart(self, results: Results, which: np.ndarray) -> Results:
        """`results`, with the chosen fights' replaced by their next start."""
        fresh = self._fights.reset(which=which)
        return Results(np.where(which, fresh.table, results.table), results.term_names)


def _info(results: Results, mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium pairs each entry with a mask that says which fights have it."""
    terms = results.terms()
    terms |= {f"_{name}": mask for name in terms}
    return {"outcome": results.outcome(), "_outcome": mask, "terms": terms, "_terms": mask}


def _final_info(results: Results, ended: np.ndarray) -> dict[str, Any]:
    obs, final = results.obs(), np.full(len(ended), None, object)
    for index in np.flatnonzero(ended):
        final[index] = obs[index].copy()
    info = _info(results, ended)
    return {"final_obs": final, "_final_obs": ended, "final_info": info, "_final_info": ended}


for _name in SCENARIOS:
    gymnasium.register(
        f"jaxcombat/{_name}", _SINGLE, vector_entry_point=_VECTOR, kwargs={"env": _name}
    )
