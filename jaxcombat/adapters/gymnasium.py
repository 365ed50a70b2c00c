"""Gymnasium's single and vector environments. Importing this registers every scenario."""

import dataclasses
import sys
from typing import Unpack

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jaxcombat.adapters.stepper import RENDER_MODES, Seeds, Stepper, flags
from jaxcombat.env.env import Env
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.env.settings import Settings

_SINGLE, _VECTOR = f"{__name__}:GymnasiumEnv", f"{__name__}:GymnasiumVectorEnv"


class GymnasiumEnv(gymnasium.Env):
    """One fight. `reset(seed=s)` begins as `env.reset(jax.random.key(s))` does."""

    metadata = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(
        self, env: Env | str, render_mode: str | None = None, **settings: Unpack[Settings]
    ) -> None:
        # `make` tells max_episode_steps only to a wrapper, which cannot make an episode longer.
        caller = sys._getframe(1)
        made = caller.f_locals if caller.f_code is gymnasium.make.__code__ else {}
        usual = made["env_spec"].max_episode_steps if made else None
        settings = _limited(settings, made.get("max_episode_steps") or usual)
        self._fights = Stepper(env, settings, 1, render_mode, seats=1)
        self.metadata, self.render_mode = self._fights.metadata, render_mode
        self.observation_space = self._fights.facts.observation_space
        [self.action_space] = self._fights.facts.action_spaces
        self.spec = EnvSpec("jaxcombat/custom", _SINGLE, kwargs={"env": env, **settings})

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        """Wrappers read the time limit here, and `make` leaves it out."""
        steps = self._fights.facts.episode_steps
        self._spec = spec and dataclasses.replace(spec, max_episode_steps=steps)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self._fights.reset(_seed(self, seed))
        obs, *_, info = self._fights.single()
        return obs, info

    def step(self, action: object) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._fights.require_running()
        self._fights.step(self._fights.checked(action))
        return self._fights.single()

    def render(self) -> np.ndarray | None:
        return frames[0] if (frames := self._fights.frames()) else None


class GymnasiumVectorEnv(VectorEnv):
    """Many fights in one call. It behaves as a `SyncVectorEnv` of `GymnasiumEnv`s would."""

    def __init__(
        self,
        env: Env | str,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self.num_envs, self.render_mode = num_envs, render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self._fights = Stepper(env, _limited(settings, max_episode_steps), num_envs, render_mode, 1)
        self.metadata = self._fights.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = self._fights.facts.observation_space
        [self.single_action_space] = self._fights.facts.action_spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Seeds = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Reset all fights, or those that `options["reset_mask"]` marks."""
        which = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if which.shape != (self.num_envs,) or which.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, but is {which!r}.")
        self._fights.reset(_seed(self, seed), which)
        return self._fights.obs(), _info(*self._fights.results()[1:], which)

    def step(self, actions: object) -> tuple:
        fights, mode = self._fights, self.autoreset_mode
        if mode is AutoresetMode.DISABLED:
            fights.require_running()
        ended_before, final = fights.ended, {}
        fights.step(fights.checked(actions, self.num_envs))
        if mode is AutoresetMode.NEXT_STEP and ended_before.any():
            fights.reset(which=ended_before)
        reward, outcome, terms = fights.results()
        endings = flags(outcome)
        if mode is AutoresetMode.SAME_STEP and (ended := fights.ended).any():
            obs, last = fights.obs(), np.full(self.num_envs, None, object)
            for index in np.flatnonzero(ended):
                last[index] = obs[index].copy()
            final = _masked({"final_obs": last, "final_info": _info(outcome, terms, ended)}, ended)
            fights.reset(which=ended)
            _, outcome, terms = fights.results()
        info = _info(outcome, terms, np.ones(self.num_envs, bool))
        return fights.obs(), reward, *endings, info | final

    def render(self) -> tuple | None:
        return tuple(frames) if (frames := self._fights.frames()) else None


def _limited(settings: Settings, limit: int | None) -> Settings:
    """Gymnasium's max_episode_steps is our episode_steps. Of both, the smaller holds."""
    if limit in (None, -1):
        return settings
    return settings | {"episode_steps": np.minimum(settings.get("episode_steps", limit), limit)}


def _seed(game: GymnasiumEnv | GymnasiumVectorEnv, seed: Seeds) -> Seeds:
    """The seed of a reset. Without one, an `np_random` that is new decides."""
    if isinstance(seed, int | np.integer):
        game._np_random, game._np_random_seed = seeding.np_random(int(seed))
    elif seed is None and game.np_random is not vars(game).get("_followed"):
        is_given = game.np_random_seed == -1
        seed = int(game.np_random.integers(2**63)) if is_given else game.np_random_seed
    vars(game)["_followed"] = game.np_random
    return seed


def _masked(entries: dict, mask: np.ndarray) -> dict:
    """Gymnasium pairs each entry with a mask that says which fights have it."""
    return entries | {f"_{name}": mask for name in entries}


def _info(outcome: np.ndarray, terms: dict, mask: np.ndarray) -> dict:
    return _masked({"outcome": outcome, "terms": _masked(terms, mask)}, mask)


for _name in SCENARIOS:
    gymnasium.register(
        f"jaxcombat/{_name}", _SINGLE, vector_entry_point=_VECTOR, kwargs={"env": _name}
    )
