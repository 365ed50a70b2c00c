"""Exactly one episode per start, so that short fights count no more than long ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.blocks import compile_blocks, in_blocks, split
from jaxcombat._xla.numerics import LongSum, select
from jaxcombat.arena.report import Report
from jaxcombat.checks import require_count, require_seed
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.match import State
from jaxcombat.env.parts import as_own_pilot
from jaxcombat.env.rollout import require_room
from jaxcombat.game.rules import Outcome
from jaxcombat.parts.protocols import Pilot, PilotLike


class _Result(NamedTuple):
    outcome: Array  # [] int32
    returns: list[LongSum]  # [] for each seat, by the same reward
    length: Array  # [] int32, steps


def evaluate(pilot: PilotLike, env: Env, episodes: int = 1024, seed: int = 1) -> Report:
    """Fly `pilot` against the environment's opponent, with no exploration noise.

    Episode i is the first of fight i in `rollout(env, pilot, jax.random.key(seed), episodes, ...)`.
    """
    if isinstance(pilot, Env):
        raise TypeError("evaluate takes (pilot, env), in that order.")
    require_env(env)
    require_seed(seed)
    require_count("episodes", episodes)
    require_room(env, episodes)
    return fly_episodes(env, as_own_pilot(pilot, env), split(jax.random.key(seed), episodes))


def fly_episodes(env: Env, pilot: Pilot, keys: Array) -> Report:
    return Report(*jax.device_get(in_blocks(_episodes, (env, pilot), keys)))


def start_compiling(env: Env, pilot: Pilot, episodes: int) -> None:
    """What `fly_episodes` will need. Shapes will do for the arrays."""
    compile_blocks(_episodes, (env, pilot), episodes)


def _episodes(shared: tuple[Env, Pilot], keys: Array) -> tuple[Array, ...]:
    env, pilot = shared

    def step(state: State, result: _Result) -> tuple[State, _Result]:
        state, turns = env.play(state, [pilot], scored=2)
        returns = [
            total.plus(turn.reward) for total, turn in zip(result.returns, turns, strict=True)
        ]
        later = _Result(turns[0].transition.outcome, returns, state.step)
        # A fight that has ended flies on unseen, which is cheaper than holding it still.
        return state, select(result.outcome == Outcome.RUNNING.value, later, result)

    state = jax.vmap(lambda key: env.begin(key, [pilot]))(keys)
    _, result = jax.lax.while_loop(
        lambda carry: jnp.any(carry[1].outcome == Outcome.RUNNING.value),
        lambda carry: jax.vmap(step)(*carry),
        (state, _Result(state.step, [LongSum.zero(state.own.z)] * 2, state.step)),
    )
    return result.outcome, *(each.total for each in result.returns), result.length
