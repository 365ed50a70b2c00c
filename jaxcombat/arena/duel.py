"""Fights between any two pilots, with one compiled program for each pilot and none for a pair.

`evaluate` compiles both pilots into its loop, which for a league of n would take n² programs.
Here the loop runs in Python, and at each step calls each pilot's program and then the simulator's.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.hints import OutermostJit, as_one_kernel, once
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Stream
from jaxcombat.env.env import Env, State, Use
from jaxcombat.game.flight import Loads
from jaxcombat.game.rules import Outcome, mirror
from jaxcombat.pilots.protocol import Memory, Pilot
from jaxcombat.uncertainty.adversary import WorstCase

_STEPS_BETWEEN_LOOKS = 16  # looking whether all fights have ended makes Python wait for the device


class _Relay(Pilot):
    """Flies the command that was put in its memory."""

    def act(self, memory: Any, key: Any, fight: Any) -> tuple[Memory, Loads]:
        return (), memory


def duel(env: Env, pilot: Pilot, rival: Pilot, keys: Array) -> np.ndarray:
    """`pilot`'s outcomes, [2, starts]: from own's seat, and from the opponent's.

    The environment's own opponent takes no part.
    """
    env = dataclasses.replace(env, opponent=_Relay(), name="duel", actions="controls")
    if not isinstance(env.deviations, WorstCase):  # which alone makes outcomes depend on rewards
        env = dataclasses.replace(env, reward=None)  # type: ignore[arg-type]
    is_own = np.repeat([True, False], len(keys))
    seats = jax.device_put([is_own, ~is_own])
    pilots = jax.device_put([pilot, rival])  # or NumPy weights would be copied at every step
    state, outcome = _batched(_begin)(env, np.tile(keys, (2, 1)))
    memories = [_batched(_init)(pilots[i], state, seats[i]) for i in (0, 1)]
    act, advance = _batched(_act), _batched(_advance)
    while np.any(np.asarray(outcome) == Outcome.RUNNING):
        for _ in range(_STEPS_BETWEEN_LOOKS):
            answers = [act((env, pilots[i]), state, seats[i], memories[i]) for i in (0, 1)]
            commands, memories = map(list, zip(*answers, strict=True))
            state, outcome = advance(env, state, seats[0], commands, outcome)
    return np.asarray(outcome).reshape(2, -1)


@functools.cache
def _batched(function: Callable) -> Callable:
    """`function(shared, *one_fight)`, compiled for many fights."""

    def for_all(shared: Any, *fights: Any) -> Any:
        return jax.vmap(functools.partial(function, shared))(*fights)

    is_hot = function in (_act, _advance)
    return OutermostJit(functools.partial(as_one_kernel, for_all) if is_hot else for_all)


def _begin(env: Env, key: Array) -> tuple[State, Array]:
    return env.begin(key), jnp.int32(Outcome.RUNNING)


def _seat_key(key_for: Callable[[Use], Stream], is_own: Array) -> Stream:
    return select(is_own, key_for(Use.OWN_PILOT), key_for(Use.OPPONENT))


def _init(pilot: Pilot, state: State, is_own: Array) -> Memory:
    return pilot.init(_seat_key(state.episode_key, is_own))


def _act(
    shared: tuple[Env, Pilot], state: State, is_own: Array, memory: Memory
) -> tuple[Loads, Memory]:
    env, pilot = shared
    fight = env.view(state)
    # The rule and the physics are the same from both seats, and stay one number for all fights.
    fight = jax.tree.map(
        lambda own, other: own if own is other else once(jnp.where(is_own, own, other)),
        fight,
        fight.swapped(),
    )
    if env.sensor is not None:  # both seats look through it, each with noise of its own
        noise = state.step_key(Use.SENSOR)
        fight = env.sensor(select(is_own, noise, noise.child(0)), fight)
    memory, command = pilot.act(memory, _seat_key(state.step_key, is_own), fight)
    return Loads(*(load.astype(env.dtype) for load in command.limited(fight.own_airframe))), memory


def _advance(
    env: Env, state: State, is_own: Array, commands: list[Loads], outcome: Array
) -> tuple[State, Array]:
    """One step. `is_own` and `outcome` are those of the pilot that gave the first command."""
    own, opponent = select(is_own, commands, commands[::-1])
    state, t = env.play(state.replace(opponent_memory=opponent), env.view(state), own)
    latest = jnp.where(is_own, t.outcome, mirror(t.outcome))
    return state, jnp.where(outcome == Outcome.RUNNING.value, latest, outcome)
