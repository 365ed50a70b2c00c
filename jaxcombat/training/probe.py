"""What a user's functions compute on fixed inputs, by which a resume notices a change."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat.sim.env import Env, Use
from jaxcombat.sim.fight import advance
from jaxcombat.sim.flight import Aircraft, Loads
from jaxcombat.sim.rules import Outcome
from jaxcombat.sim.streams import Stream

_POSES = 28 * len(Outcome)


@jax.jit
def _responses(env: Env) -> dict[str, Any]:
    def at_pose(number: Array) -> dict[str, Any]:
        stream = Stream(number.astype(jnp.uint32), jnp.uint32(0)).child(0)
        reach = 100 * 100 ** stream.uniform(0)  # m; as many poses near as far
        low, high = Aircraft(-8e3, -8e3, 0, 180, -3, -2), Aircraft(8e3, 8e3, 13e3, 400, 3, 2)
        own = Aircraft(*(stream.uniform(1 + i, low[i], high[i]) for i in range(6)))
        away = Aircraft(reach, reach, reach, 100, 3, 1)
        opponent = Aircraft(*(own[i] + stream.uniform(7 + i, -1, 1) * away[i] for i in range(6)))
        start = env.begin(stream)
        pair = jax.tree.map(lambda value: value.astype(env.dtype), (own, opponent))
        locks = {"own_lock": stream.integer(13, 8), "opponent_lock": stream.integer(14, 8)}
        state = start.replace(own=pair[0], opponent=pair[1], step=2 * number, **locks)
        fight = env.view(state)
        _, answer = env.opponent.act(state.opponent_memory, state.step_key(Use.OPPONENT), fight)
        loads = Loads(*(stream.uniform(15 + i, -6, 6) for i in range(3)))
        # Every outcome is tried, since a bonus for one may be all that has changed.
        t = advance(fight, loads, loads).replace(outcome=number % len(Outcome), **locks)
        return {
            "reward": env.score(t)[0],
            "opponent": jnp.stack(answer.limited(fight.own_airframe)),
            "start": jnp.stack([*start.own, *start.opponent]),
            "observation": env.observation(env.sense(state, fight)),
        }

    return jax.vmap(at_pose)(jnp.arange(_POSES, dtype=jnp.int32))


def responses(env: Env, parts: list[str]) -> dict[str, np.ndarray]:
    """What each of the named parts gives at the same random poses."""
    values = _responses(env) if parts else {}
    return {f"probe.{part}": np.asarray(values[part]) for part in parts if part in values}


def optimizer_response(optimizer: Any) -> np.ndarray:
    """The steps that an optax optimiser takes on a fixed toy problem, relative to 1e-6."""
    weights = jnp.array([[1.0, -2.0], [0.5, 3.0]], jnp.float32)

    def step(state: Any, size: Array) -> tuple[Any, Array]:
        change, state = optimizer.update(size * weights.T, state, weights)
        return state, change * 1e6

    sizes = jnp.array([1.0, -30.0, 0.1], jnp.float32)
    return np.asarray(jax.lax.scan(step, optimizer.init(weights), sizes)[1])
