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
from jaxcombat.agents.ppo import PPO
from jaxcombat.agents.protocol import Agent, Experience, Metrics
from jaxcombat.env.env import Env
from jaxcombat.env.match import State, TimeStep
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


def round_length(agent: Agent) -> int:
    """Iterations in which the loop has no choice to make, since it knows when the agent learns."""
    return agent.horizon if type(agent) is PPO else 16


def chunk(
    agent: Agent,
    hook: Hook | None,
    state: TrainState,
    iterations: Array,
    fused: bool = True,
    in_rounds: bool = False,
) -> tuple[TrainState, Tally]:
    """Act, store and learn for some iterations. How a run is cut into chunks changes nothing.

    `in_rounds` promises that the chunk begins and ends on a multiple of `round_length`. A GPU then
    runs each round without a word to the host.
    """
    defers = in_rounds and type(agent) is PPO
    # Traced once, for the shapes and for the loop.
    iterate = jax.jit(lambda state: _iterate(agent, hook, state, fused, defers))
    learn = jax.jit(lambda state: _learn(agent, state) if defers else (state, {}))  # type: ignore[arg-type]
    parts = jax.eval_shape(iterate, state)[1] | jax.eval_shape(learn, state)[1]
    zero = jax.tree.map(jnp.zeros_like, Tally(**parts))
    blank, unravel = ravel_pytree(zero[2:])  # all but the two counts, as one long sum

    def counted(advance: Callable, carry: tuple) -> tuple:
        state, outcomes, updates, sums = carry
        state, parts = advance(state)
        tally = zero._replace(**parts)
        sums = sums.plus(ravel_pytree(tally[2:])[0])
        return state, outcomes + tally.outcomes, updates + tally.updates, sums

    def fly(count: Array | int, carry: tuple) -> tuple:
        return jax.lax.fori_loop(0, count, lambda _, carry: counted(iterate, carry), carry)

    def one_round(_: Array, carry: tuple) -> tuple:
        return counted(learn, fly(round_length(agent), carry))

    carry = state, zero.outcomes, zero.updates, LongSum.zero(blank)
    if in_rounds:
        carry = jax.lax.fori_loop(0, iterations // round_length(agent), one_round, carry)
    else:
        carry = fly(iterations, carry)
    state, outcomes, updates, sums = carry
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
    agent: Agent, hook: Hook | None, state: TrainState, fused: bool, defers: bool
) -> tuple[TrainState, dict]:
    """One step of every fight, and its part of a `Tally`."""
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
    returns = state.returns.plus(jnp.stack([timestep.reward, opponent_reward], axis=1))
    tally = _of_flying(timestep, returns.total)
    if defers:
        learner = agent.store(learner, experience)  # type: ignore[attr-defined]
    else:
        learner, metrics = agent.update(learner, update_key, experience)
        tally |= _of_learning(metrics)
    returns = select(timestep.done[:, None], LongSum.zero(returns.total), returns)
    return TrainState(learner, env, fights, obs, returns, state.iteration + 1, state.key), tally


def _learn(agent: PPO, state: TrainState) -> tuple[TrainState, dict]:
    learner, metrics = agent.learn(state.agent, state.key, True)
    return state.replace(agent=learner), _of_learning(metrics)


def _of_flying(timestep: TimeStep, returns: Array) -> dict:
    ended = [timestep.outcome == ending.value for ending in ENDINGS]
    columns = ended, list(jnp.where(timestep.done, returns.T, 0)), timestep.terms
    # Summed together, since each sum is a kernel and, among devices, a message.
    leaves, structure = jax.tree.flatten(columns)
    ended, totals, terms = jax.tree.unflatten(structure, jnp.sum(jnp.stack(leaves), 1))
    return {
        "outcomes": jnp.stack(ended).astype(jnp.int32),
        "returns": jnp.stack(totals),
        "terms": {name: total / len(returns) for name, total in terms.items()},
        "inputs": jnp.mean(timestep.obs, 0),
    }


def _of_learning(metrics: Metrics) -> dict:
    updates = jnp.asarray(metrics.get("updates", 1), jnp.int32)
    learning = {
        name: jnp.where(updates > 0, updates * jnp.mean(value), 0.0)
        for name, value in metrics.items()
        if name != "updates"
    }
    return {"updates": updates, "learning": learning}
