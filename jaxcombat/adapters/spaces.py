"""Gymnasium's spaces and rendering, which PettingZoo and Stable-Baselines3 use as well."""

from typing import Any

import numpy as np
from gymnasium import spaces

from jaxcombat.adapters.common import OBSERVATION_LIMIT, action_bounds
from jaxcombat.checks import require_known
from jaxcombat.env.env import Env

RENDER_MODES = ["rgb_array"]


def observation_space(env: Env, copies: int = 1) -> spaces.Box:
    shape = (copies * len(env.observation_names),)
    return spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, shape, env.dtype.type)


def action_space(env: Env, airframe: Any) -> spaces.Space:
    if env.action_space.discrete:
        return spaces.Discrete(env.action_space.size)
    low, high = action_bounds(env, airframe)
    return spaces.Box(np.asarray(low), np.asarray(high), dtype=env.dtype.type)


def render_metadata(env: Env, render_mode: str | None) -> dict[str, Any]:
    if render_mode is not None:
        require_known("render_mode", render_mode, RENDER_MODES)
    return {"render_modes": RENDER_MODES, "render_fps": 1 / float(env.physics.time_step)}
