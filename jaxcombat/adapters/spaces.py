"""What the adapters agree on: the environment, the bounds of its features, and its actions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxcombat._xla.programs import jit, require_threads
from jaxcombat.env.env import Env, make, require_env
from jaxcombat.env.settings import Settings
from jaxcombat.game.flight import Aircraft, Airframe, Controls, Loads, RandomAirframe
from jaxcombat.parts.actions import ActionSpace
from jaxcombat.parts.observations import NAMES, features
from jaxcombat.parts.starts import FixedStart, RandomStart
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.tables import as_table

_FIXED = dict.fromkeys(NAMES, (-1, 1)) | {"distance": (-2, 2)}
_FIXED |= dict.fromkeys(("own_lock", "opponent_lock", "seen"), (0, 1))
_ACTION_NAMES = {"continuous": ("throttle", "sideways", "upward"), "controls": Controls._fields}


def as_env(env: Env | str, settings: Settings) -> Env:
    require_threads()
    if isinstance(env, str):
        return make(env, **settings)
    require_env(env)
    return env.replace(**settings)


@jit
def observation_bounds(env: Env) -> Array:
    """[2, features], for either seat. They are infinite where users' code sets the limit."""
    if env.observation.function is not None:
        return jnp.outer(jnp.array([-jnp.inf, jnp.inf]), jnp.ones(len(env.observation_names)))
    fight = env.view(env.begin(jax.random.key(0)))
    ends = [features(fight.replace(own=each, opponent=each)) for each in _extremes(env)]
    varying = ("x", "y", "height", "speed", "opponent_speed")
    bounds = _FIXED | {name: (ends[0][name], ends[1][name]) for name in varying}
    rounding = jnp.array([[-1e-4], [1e-4]])
    return jnp.array([bounds[name] for name in env.observation_names], env.dtype).T + rounding


def _extremes(env: Env) -> tuple[Aircraft, Aircraft]:
    """Places and speeds that no aircraft passes within an episode."""
    start, law = env.start, getattr(env.deviations, "law", env.deviations)
    lowest, farthest, pushed = jnp.array([-jnp.inf, jnp.inf, 0 if law is None else jnp.inf])
    if isinstance(start, RandomStart):
        lowest = start.min_height - start.height_difference
        farthest = jnp.maximum(start.max_height + start.height_difference, start.max_distance)
    elif isinstance(start, FixedStart):
        places = jnp.array([start.own[:3], start.opponent[:3]])
        lowest, farthest = places[:, 2].min() - start.jitter, abs(places).max() + start.jitter
    if isinstance(law, Deviations):  # the adversary moves a sample by up to three radii
        pushed = abs(law.samples[:, :3]).max() + 3 * law.radius * jnp.array(law.scale[:3]).max()
    airframes = *_ends(env.own_airframe), *_ends(env.opponent_airframe)
    speed, nx = jnp.array([(each.max_speed, each.max_nx) for each in airframes]).max(axis=0)
    seconds, noise = env.physics.time_step, 3.5 * getattr(env.sensor, "speed_noise", 0.0)
    stride = (speed + (abs(nx) + 1) * env.physics.gravity * seconds) * seconds + pushed
    # Most settings stay within these round figures. They then share one space, which libraries
    # demand of the environments in a vector, and of those that a saved model is loaded for.
    far = jnp.maximum(farthest + env.rule.episode_steps * stride, 60_000)
    deep = jnp.minimum(jnp.minimum(lowest, 0) - stride, -2000)
    slow, fast = jnp.minimum(-noise, -100), jnp.maximum(speed + noise, 600)
    return Aircraft(-far, -far, deep, slow, 0, 0), Aircraft(far, far, far, fast, 0, 0)


def _ends(limits: Airframe | RandomAirframe) -> tuple[Airframe, Airframe]:
    return (limits.low, limits.high) if isinstance(limits, RandomAirframe) else (limits, limits)


def action_bounds(env: Env, seat: int = 0) -> list[list]:
    """The lowest and the highest action that is not clipped, [2, 3]."""
    if env.actions == "continuous":
        return [[-1] * 3, [1] * 3]
    low, high = _ends((env.own_airframe, env.opponent_airframe)[seat])
    return [[low.min_nx, 0, -np.pi], [high.max_nx, high.max_nz, np.pi]]


def in_order(space: ActionSpace, actions: object, batch: tuple[int, ...] = ()) -> object:
    """The actions as they are or, if their numbers have names, put in order by those."""
    if type(actions) is np.ndarray and not actions.dtype.names:
        return actions  # the usual case, at once
    if isinstance(actions, Loads) or (isinstance(actions, Controls) and space.name != "controls"):
        space.as_array(actions)  # which refuses them
    rows = [actions, *actions] if isinstance(actions, list | tuple) else [actions]
    if space.discrete or not any(map(_has_names, rows)):
        return actions
    table = as_table("actions", actions, _ACTION_NAMES[space.name])
    return table if batch else table.squeeze()


def _has_names(row: object) -> bool:
    if isinstance(row, np.ndarray | np.void):
        return row.dtype.names is not None
    return any(hasattr(row, sign) for sign in ("keys", "_fields", "schema", "coords"))


def checked_actions(
    space: ActionSpace, actions: object, batch: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """A NumPy copy of the actions, always of one type, so that one program serves."""
    array = np.asarray(in_order(space, actions, batch))
    kinds = "iu" if space.discrete else "iuf"
    if array.shape != batch + space.shape or array.dtype.kind not in kinds:
        raise ValueError(
            f"With actions={space.name!r} an action is {space.description}. Expected the shape "
            f"{batch + space.shape}, but got {array.dtype} of shape {array.shape}."
        )
    if space.discrete and not 0 <= array.min() <= array.max() < space.size:
        raise ValueError(f"An action is {space.description}, but got {array}.")
    return array.astype(np.int32 if space.discrete else dtype)
