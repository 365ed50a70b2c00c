"""Fights between any two pilots, with one compiled program for each pilot and none for a pair.

`evaluate` compiles both pilots into its loop, which for a league of n would take n² programs.
Here the loop runs in Python, and at each step calls each pilot's program and then the game's.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.hints import as_one_kernel, once
from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import Program, program
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.game.flight import Loads
from jaxcombat.game.memory import PILOT
from jaxcombat.game.rules import Outcome, mirror
from jaxcombat.game.step import SEATS, Use, draws, views
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.protocols import Pilot
from jaxcombat.pilots.base import Told
from jaxcombat.uncertainty.adversary import WorstCase

_STEPS_BETWEEN_LOOKS = 16  # looking whether all fights have ended makes Python wait for the device


class League:
    """Each pair flies each start twice: once from each seat."""

    def __init__(self, env: Env, pilots: Sequence[Pilot], keys: Array) -> None:
        # Stripped of all that plays no part, so that leagues share their programs.
        env = dataclasses.replace(env, opponent=None, name="league", actions="controls")
        if not isinstance(env.deviations, WorstCase):  # which alone makes outcomes depend on these
            env = dataclasses.replace(env, reward=None, observation=Observation())
        self._env, self._pilots = env, jax.device_put(pilots)  # or weights are copied at each step
        is_own = np.repeat([True, False], len(keys))
        self._seats = jax.device_put([is_own, ~is_own])
        self._held: dict[tuple, Program] = {}  # a large league would outgrow the cache
        self._start = self._for_all(_begin, 0, env, np.tile(keys, (2, 1)))

    def duel(self, *pair: int) -> np.ndarray:
        """The first pilot's outcomes, [2, starts]: from own's seat, and from the opponent's."""
        (state, outcome), run = self._start, self._for_all
        sides = [(i, (self._env, self._pilots[i]), self._seats[s]) for s, i in enumerate(pair)]
        memories = [run(_init, i, shared, state, seat) for i, shared, seat in sides]
        while np.any(np.asarray(outcome) == Outcome.RUNNING):
            for _ in range(_STEPS_BETWEEN_LOOKS):
                answers = [
                    run(_act, i, shared, state, seat, memory)
                    for (i, shared, seat), memory in zip(sides, memories, strict=True)
                ]
                commands, memories = map(list, zip(*answers, strict=True))
                state, outcome = run(
                    _advance, 0, self._env, state, self._seats[0], commands, outcome
                )
        return np.asarray(outcome).reshape(2, -1)

    def _for_all(self, function: Callable, pilot: int, *arguments: object) -> tuple:
        if (function, pilot) not in self._held:
            self._held[function, pilot] = program(_batched, *arguments, one=function)
        return self._held[function, pilot](*arguments)


def _batched(shared: object, *fights: object, one: Callable) -> tuple:
    def for_all(shared: object, *fights: object) -> tuple:
        return jax.vmap(functools.partial(one, shared))(*fights)

    is_hot = one in (_act, _advance)
    return as_one_kernel(for_all, shared, *fights) if is_hot else for_all(shared, *fights)


def _begin(env: Env, key: Array) -> tuple[State, Array]:
    return env.begin(key, [Told(), Told()]), jnp.int32(Outcome.RUNNING)


def _init(shared: tuple[Env, Pilot], state: State, is_own: Array) -> object:
    key = select(is_own, *(draws(state.stream, Use.PILOT, seat) for seat in SEATS))
    return PILOT.init(shared[1], key)


def _act(
    shared: tuple[Env, Pilot], state: State, is_own: Array, memory: object
) -> tuple[Loads, object]:
    env, pilot = shared
    # The rule and the physics are the same from both seats, and stay one number for all fights.
    key, fight = jax.tree.map(
        lambda own, other: own if own is other else once(jnp.where(is_own, own, other)),
        *(
            (draws(state.stream, Use.PILOT, seat, state.step), env.sense(state, fight, seat))
            for seat, fight in enumerate(views(env, state))
        ),
    )
    memory, command = pilot.act(memory, key, fight)
    return Loads(*(jnp.asarray(n, env.dtype) for n in command.limited(fight.own_airframe))), memory


def _advance(
    env: Env, state: State, is_own: Array, commands: list[Loads], outcome: Array
) -> tuple[State, Array]:
    """One step. `is_own` and `outcome` are those of the pilot that gave the first command."""
    seated = [Told(command) for command in select(is_own, commands, commands[::-1])]
    state, turns = env.play(state, seated, scored=int(env.reward is not None))
    latest = turns[0].transition.outcome
    latest = jnp.where(is_own, latest, mirror(latest))
    return state, jnp.where(outcome == Outcome.RUNNING.value, latest, outcome)
