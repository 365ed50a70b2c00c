"""What the adapters agree on: the environment they are given, its bounds and its actions."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcombat.env.env import Env, make, require_env
from jaxcombat.parts.actions import ActionSpace

# Features are of about unit size, but height and users' own have no bound. Checkers refuse inf.
OBSERVATION_LIMIT = 1e30


def as_env(env: Env | str, settings: dict[str, Any]) -> Env:
    if isinstance(env, str):
        return make(env, **settings)
    require_env(env)
    return env.replace(**settings)


def action_bounds(env: Env, airframe: Any) -> tuple[Any, Any]:
    """The lowest and the highest action that is not clipped, [3] each."""
    if env.actions == "continuous":
        return -np.ones(3, env.dtype), np.ones(3, env.dtype)
    ends = getattr(airframe, "low", airframe), getattr(airframe, "high", airframe)
    low, high = [ends[0].min_nx, 0, -np.pi], [ends[1].max_nx, ends[1].max_nz, np.pi]
    return jnp.array(low, env.dtype), jnp.array(high, env.dtype)


def checked_actions(space: ActionSpace, actions: Any, batch: tuple[int, ...], dtype: Any) -> Any:
    """A NumPy copy of the actions, always of one type, so that one program serves."""
    array = np.asarray(space.as_array(actions) if isinstance(actions, tuple) else actions)
    kinds = "iu" if space.discrete else "iuf"
    if array.shape != batch + space.shape or array.dtype.kind not in kinds:
        raise ValueError(
            f"With actions={space.name!r} an action is {space.description}. Expected the shape "
            f"{batch + space.shape}, but got {array.dtype} of shape {array.shape}."
        )
    if space.discrete and not 0 <= array.min() <= array.max() < space.size:
        raise ValueError(f"An action is {space.description}, but got {array}.")
    return array.astype(np.int32 if space.discrete else dtype)
