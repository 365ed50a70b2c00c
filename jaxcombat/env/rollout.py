"""Many fights between a pilot and the environment's opponent, in one compiled program."""

from __future__ import annotations

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.blocks import BLOCK, TILED_BLOCK, in_blocks, in_tiles, split
from jaxcombat._xla.numerics import LongSum
from jaxcombat.checks import require_count, require_memory
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.match import State, TimeStep
from jaxcombat.env.parts import as_own_pilot
from jaxcombat.env.records import Fights, Record, Totals
from jaxcombat.game.rules import ENDINGS
from jaxcombat.parts.protocols import Pilot, PilotLike


def rollout(
    env: Env, pilot: PilotLike, key: Array, num_envs: int, num_steps: int, record: bool = True
) -> Fights:
    """Fly `num_envs` fights for `num_steps` decisions each, resetting those that end.

    With `record=False` only the totals and the last timestep are kept, so memory does not grow
    with the steps. Fight i begins as `env.reset(jax.random.split(key, num_envs)[i])` does.
    """
    require_env(env)
    require_count("num_envs", num_envs)
    require_count("num_steps", num_steps)
    shared = env, as_own_pilot(pilot, env)
    require_room(env, num_envs, num_steps if record else 0)
    keys, block = split(key, num_envs), BLOCK if record else TILED_BLOCK
    results = in_blocks(_rollout, shared, keys, (0, 0, 1), block, steps=num_steps, record=record)
    return Fights(env, keys, *results)


def require_room(env: Env, fights: int, recorded_steps: int = 0) -> None:
    numbers = len(env.observation_names) + len(dataclasses.fields(Record)) + 20
    # A running fight works on about as much as four records hold.
    needed = int(fights) * numbers * env.dtype.itemsize * (int(recorded_steps) + 4)
    advice = "Use fewer fights" + " or steps, or record=False" * bool(recorded_steps)
    require_memory(f"Flying {fights:,} fights", needed, f"{advice}.")


def _rollout(
    shared: tuple[Env, Pilot], keys: Array, steps: int, record: bool
) -> tuple[Totals, TimeStep, Record | None]:
    fly = functools.partial(_fly_fights, *shared, steps=steps, record=record)
    # A record's tiles would have to be copied side by side, which costs more than they save.
    return fly(keys) if record else in_tiles(fly, keys)


def _fly_fights(
    env: Env, pilot: Pilot, keys: Array, steps: int, record: bool
) -> tuple[Totals, TimeStep, Record | None]:
    @jax.jit  # traced once, for the shapes and for the loop
    @jax.vmap
    def step(state: State) -> tuple[State, tuple, Record]:
        state, (turn, _) = env.play(state, [pilot])
        told = env.features(state), turn.reward, turn.terms, turn.transition.outcome
        later = env.restart(state, _timestep(told).done, [pilot])
        return later, told, Record.of(_timestep(told), state)

    def scan_step(carry: tuple, _: None) -> tuple[tuple, Record | None]:
        state, reward, counts, _told = carry
        state, told, latest = step(state)
        counts = {end.name: counts[end.name] + (latest.outcome == end.value) for end in ENDINGS}
        return (state, reward.plus(latest.reward), counts, told), latest if record else None

    state = jax.vmap(lambda key: env.begin(key, [pilot]))(keys)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    carry = state, LongSum.zero(blank[1]), {end.name: state.step for end in ENDINGS}, blank
    (_, reward, counts, told), records = jax.lax.scan(scan_step, carry, length=steps)
    return Totals(reward.total, counts), _timestep(told), records


def _timestep(told: tuple) -> TimeStep:
    """The loop carries the features apart, since side by side they cost a transposition."""
    features, *others = told
    return TimeStep(jnp.stack(features, axis=-1), *others)
