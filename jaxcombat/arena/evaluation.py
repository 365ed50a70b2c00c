"""Exactly one episode per start, so that short fights count no more than long ones."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.blocks import in_blocks
from jaxcombat._xla.numerics import select
from jaxcombat.arena.report import Report
from jaxcombat.checks import require_count
from jaxcombat.env.env import Env, State
from jaxcombat.env.parts import as_own_pilot
from jaxcombat.env.rollout import fresh_memory, play, require_room, split
from jaxcombat.game.rules import Outcome
from jaxcombat.pilots.protocol import Memory, Pilot


class Result(NamedTuple):
    outcome: Array  # [] int32
    own_return: Array  # []
    opponent_return: Array  # [], by the same reward from the other seat
    length: Array  # [] int32, steps


def evaluate(pilot: Any, env: Env, episodes: int = 1024, seed: int = 1) -> Report:
    """Fly `pilot` against the environment's opponent, with no exploration noise.

    Episode i is the first of fight i in `rollout(env, pilot, jax.random.key(seed), episodes, ...)`.
    """
    require_count("seed", seed, 0, 2**32 - 1)
    return evaluate_with_key(pilot, env, episodes, jax.random.key(seed))


def evaluate_with_key(pilot: Any, env: Env, episodes: int, key: Array) -> Report:
    if not isinstance(env, Env):
        raise TypeError(
            f"evaluate takes (pilot, env), with env from make, not {type(env).__name__}."
        )
    require_count("episodes", episodes)
    pilot = as_own_pilot(pilot, env)
    require_room(env, episodes)
    return Report(*jax.device_get(in_blocks(_episodes, (env, pilot), split(key, episodes))))


def _step(env: Env, pilot: Pilot, state: State, memory: Memory, result: Result) -> tuple:
    state, memory, t = play(env, pilot, state, memory)
    own, opponent = env.score(t)[0], env.score(t.swapped())[0]
    later = Result(t.outcome, result.own_return + own, result.opponent_return + opponent, t.step)
    # A fight that has ended flies on unseen, which is cheaper than holding it still.
    return state, memory, select(result.outcome == Outcome.RUNNING.value, later, result)


def _episodes(shared: tuple[Env, Pilot], keys: Array) -> Result:
    env, pilot = shared
    state = jax.vmap(env.begin)(keys)
    memory = jax.vmap(fresh_memory, (None, 0))(pilot, state)
    zero = jnp.zeros_like(state.own.z)
    *_, result = jax.lax.while_loop(
        lambda carry: jnp.any(carry[2].outcome == Outcome.RUNNING.value),
        lambda carry: jax.vmap(_step, (None, None, 0, 0, 0))(env, pilot, *carry),
        (state, memory, Result(state.step, zero, zero, state.step)),
    )
    return result
