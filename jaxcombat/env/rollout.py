"""Many fights between a pilot and the environment's opponent, in one compiled program."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.blocks import BLOCK, TILED_BLOCK, in_blocks, in_tiles
from jaxcombat._xla.numerics import select
from jaxcombat.checks import require_count, require_memory, size_in_bytes
from jaxcombat.env.env import Env, State, TimeStep, Use
from jaxcombat.env.parts import as_own_pilot
from jaxcombat.env.records import Fights, Record, Totals
from jaxcombat.game.fight import Transition
from jaxcombat.pilots.protocol import Memory, Pilot


def play(env: Env, pilot: Pilot, state: State, memory: Memory) -> tuple[State, Memory, Transition]:
    """One step of one fight, with `pilot` in own's seat."""
    fight = env.view(state)
    memory, command = pilot.act(memory, state.step_key(Use.OWN_PILOT), env.sense(state, fight))
    state, transition = env.play(state, fight, command)
    return state, memory, transition


def fresh_memory(pilot: Pilot, state: State) -> Memory:
    return pilot.init(state.episode_key(Use.OWN_PILOT))


def rollout(
    env: Env, pilot: Any, key: Array, num_envs: int, num_steps: int, record: bool = True
) -> Fights:
    """Fly `num_envs` fights for `num_steps` decisions each, resetting those that end.

    With `record=False` only the totals and the last timestep are kept, so memory does not grow
    with the steps. Fight i begins as `env.reset(jax.random.split(key, num_envs)[i])` does.
    """
    require_count("num_envs", num_envs)
    require_count("num_steps", num_steps)
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), not {key!r}.")
    pilot = as_own_pilot(pilot, env)
    require_room(env, num_envs, num_steps if record else 0)
    keys = split(key, num_envs)
    static: dict[str, Any] = {"num_steps": num_steps, "record": record}
    block = BLOCK if record else TILED_BLOCK
    totals, last, steps = in_blocks(_rollout, (env, pilot), keys, (0, 0, 1), block, **static)
    return Fights(env, keys, totals, last, steps)


@jax.jit(static_argnums=1)
def split(key: Array, count: int) -> Array:
    """Keys as plain words, [count, 2], which NumPy can slice into blocks."""
    words = jax.random.key_data(jax.random.split(key, count))
    return jnp.stack([words[:, 0], words[:, -1]], axis=1)  # what a stream takes of any kind of key


def require_room(env: Env, fights: int, recorded_steps: int = 0) -> None:
    numbers = len(env.observation_names) + len(dataclasses.fields(Record)) + 20
    step = size_in_bytes(jax.ShapeDtypeStruct((fights, numbers), env.dtype))
    # A running fight works on about as much as four records hold.
    advice = (
        "Use fewer fights or steps, or record=False." if recorded_steps else "Use fewer fights."
    )
    require_memory(f"Flying {fights:,} fights", step * (recorded_steps + 4), advice)


@jax.jit
def _step(env: Env, pilot: Pilot, state: State, memory: Memory) -> tuple[State, Memory, Record]:
    state, memory, t = play(env, pilot, state, memory)
    # The features stay apart until they are needed side by side, which costs a transposition.
    columns: Any = env.observation.columns(env.sense(state, t.after))
    timestep = TimeStep(columns, *env.score(t), t.outcome)
    state = env.restart(state, timestep.done)
    memory = select(timestep.done, fresh_memory(pilot, state), memory)
    return state, memory, Record.of(timestep, t)


def _stacked(timestep: Any) -> Any:
    return timestep.replace(obs=jnp.stack(timestep.obs, axis=-1))


def _rollout(shared: tuple[Env, Pilot], keys: Array, num_steps: int, record: bool) -> Any:
    fly = functools.partial(_fly, *shared, num_steps=num_steps, record=record)
    # A record's tiles would have to be copied side by side, which costs more than they save.
    return fly(keys) if record else in_tiles(fly, keys)


def _fly(
    env: Env, pilot: Pilot, keys: Array, num_steps: int, record: bool
) -> tuple[Totals, TimeStep, Record | None]:
    step = jax.vmap(lambda state, memory: _step(env, pilot, state, memory))

    def scan_step(carry: tuple, _: None) -> tuple[tuple, Record | None]:
        state, memory, totals, _ = carry
        state, memory, latest = step(state, memory)
        carry = state, memory, totals.after(latest), latest.timestep
        return carry, _stacked(latest) if record else None

    state = jax.vmap(env.begin)(keys)
    memory = jax.vmap(fresh_memory, (None, 0))(pilot, state)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, memory)[2].timestep)
    carry = state, memory, Totals.zero(blank), blank
    (_, _, totals, last), steps = jax.lax.scan(scan_step, carry, length=num_steps)
    return totals, _stacked(last), steps
