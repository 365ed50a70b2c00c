"""Training as two pure functions, `init` and `chunk`. Both can be vmapped over seeds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcombat._xla.hints import as_one_kernel, once
from jaxcombat._xla.numerics import LongSum, select
from jaxcombat._xla.streams import Stream, hashed_key
from jaxcombat.agents.protocol import Agent, Experience
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.game.rules import ENDINGS
from jaxcombat.pilots.base import Told
from jaxcombat.store.plan import Hook, task_of
from jaxcombat.training.self_play import count_endings


class TrainState(struct.PyTreeNode):
    """Everything that training changes. A checkpoint is this and nothing else."""

    agent: Any
    env: Env
    fights: State  # [num_envs]
    obs: Array  # [num_envs, features]
    returns: LongSum  # [num_envs, 2], own and the opponent's, so far in each episode
    iteration: Array  # [] int32; in one iteration every fight takes one step
    key: Array  # [2] uint32; never changes, since each iteration folds its number in


class Tally(NamedTuple):
    """Sums over a chunk."""

    outcomes: Array  # [6] int32, episodes by ending
    updates: Array  # [] int32
    returns: Array  # [2], of those episodes
    terms: dict[str, Array]  # of the mean over fights
    learning: dict[str, Array]  # the agent's metrics, weighted by its updates
    inputs: Array  # [features], of the mean observation; not finite if any was not


def init(
    agent: Agent, env: Env, key: Array, num_envs: int, hook: Hook | None = None, fused: bool = True
) -> TrainState:
    """Pass `fused=False`, here and to `chunk`, if the fights are sharded over devices."""
    agent_key, fight_key, loop_key = _split(hashed_key(key), 3)
    keys = jax.random.key_data(jax.random.split(hashed_key(fight_key), num_envs))
    returns = LongSum.zero(jnp.zeros((num_envs, 2), env.dtype))
    learner = agent.init(agent_key, task_of(env, num_envs))
    # Strong types, or the first chunk would compile apart from the later ones.
    learner = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.asarray(leaf).dtype), learner)
    env = env if hook is None else hook(env, learner, jnp.int32(0))
    fights, obs = _for_each_fight(_begin, fused, env, keys)
    return TrainState(
        learner, env, fights, obs, returns, jnp.int32(0), jax.random.key_data(loop_key)
    )


def chunk(
    agent: Agent, hook: Hook | None, state: TrainState, iterations: Array, fused: bool = True
) -> tuple[TrainState, Tally]:
    """Act, store and learn for some iterations. How a run is cut into chunks changes nothing."""
    iterate = jax.jit(lambda state: _iterate(agent, hook, state, fused))  # traced once, used twice

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(iterate, state)[1])
    blank, unravel = ravel_pytree(zero[2:])  # all but the two counts, as one long sum

    def add_one(_: Array, carry: tuple) -> tuple:
        state, outcomes, updates, sums = carry
        state, tally = iterate(state)
        sums = sums.plus(ravel_pytree(tally[2:])[0])
        return state, outcomes + tally.outcomes, updates + tally.updates, sums

    first = state, zero.outcomes, zero.updates, LongSum.zero(blank)
    state, outcomes, updates, sums = jax.lax.fori_loop(0, iterations, add_one, first)
    return state, Tally(outcomes, updates, *unravel(sums.total))


def _split(key: Array, count: int) -> list[Array]:
    """Into ordinary keys, which are what a user's learner expects."""
    return [Stream.of(part).key for part in jax.random.split(key, count)]


def _for_each_fight(function: Callable, fused: bool, env: Env, *fights: object) -> tuple:
    def batched(env: Env, *fights: object) -> tuple:
        return jax.vmap(functools.partial(function, env))(*fights)

    return as_one_kernel(batched, env, *fights) if fused else batched(env, *fights)


def _begin(env: Env, key: Array) -> tuple[State, Array]:
    state = env.begin(key)
    return state, env.observe(state)


def _step(env: Env, state: State, action: Array) -> tuple:
    state, (own, opponent) = env.play(state, [Told(action, env.actions)], scored=2)
    timestep = env.timestep(state, own)
    state = once(env.restart(state, timestep.done))
    return state, env.observe(state), timestep, opponent.reward


def _iterate(
    agent: Agent, hook: Hook | None, state: TrainState, fused: bool
) -> tuple[TrainState, Tally]:
    env = state.env if hook is None else hook(state.env, state.agent, state.iteration)
    act_key, update_key = _split(jax.random.fold_in(hashed_key(state.key), state.iteration), 2)

    learner, action = agent.act(state.agent, act_key, state.obs)
    fights, obs, timestep, opponent_reward = _for_each_fight(
        _step, fused, env, state.fights, action
    )
    opponent = count_endings(env.opponent, state.fights.memories[1].pilot, timestep.outcome)
    env = dataclasses.replace(env, opponent=opponent)
    experience = Experience(
        state.obs, action, timestep.reward, timestep.obs, timestep.terminated, timestep.truncated
    )
    learner, metrics = agent.update(learner, update_key, experience)

    returns = state.returns.plus(jnp.stack([timestep.reward, opponent_reward], axis=1))
    done = timestep.done[:, None]
    updates = jnp.asarray(metrics.get("updates", 1), jnp.int32)
    tally = Tally(
        outcomes=jnp.sum(timestep.outcome[:, None] == jnp.array(ENDINGS), 0, jnp.int32),
        returns=jnp.sum(returns.total, 0, where=done),
        terms=jax.tree.map(jnp.mean, timestep.terms),
        learning={
            name: jnp.where(updates > 0, updates * jnp.mean(value), 0.0)
            for name, value in metrics.items()
            if name != "updates"
        },
        updates=updates,
        inputs=jnp.mean(timestep.obs, 0),
    )
    returns = select(done, LongSum.zero(returns.total), returns)
    return TrainState(learner, env, fights, obs, returns, state.iteration + 1, state.key), tally
