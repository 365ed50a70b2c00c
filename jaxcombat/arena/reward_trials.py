"""Transitions to try a reward on: scripted flights and hard poses. None depends on the reward."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.numerics import Number, Tree, select
from jaxcombat._xla.programs import jit
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.env.staging import arrival
from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.flight import Aircraft, Loads, Pair
from jaxcombat.game.rules import Outcome, Rule
from jaxcombat.parts.actions import Manoeuvre, manoeuvre
from jaxcombat.pilots import Expert
from jaxcombat.pilots.base import Told

STARTS = 32
LOW = 1500.0  # m above the floor, from where a crash is a few seconds away
_FARTHEST = 20_000.0  # m; a longer range has no edge to stall at


class Flight(NamedTuple):
    place: str  # a key of `_places`
    tactic: str  # a key of `_tactics`


HELD = tuple(Flight("start", held.name) for held in Manoeuvre)
FLIGHTS = (
    *HELD,
    *(Flight("edge", "win"), Flight("edge", "dip")),
    *(Flight("beside", "win"), Flight("beside", Manoeuvre.STEADY.name)),
    *(Flight("low", "win"), Flight("low", "dive")),
    *(Flight("start", "win"), Flight("chased", Manoeuvre.STEADY.name)),
)


def _places(start: Pair, rule: Rule, floor: Array) -> dict[str, Pair]:
    """The scenario's start, and others made from it at which a pilot has a choice to make."""
    own, opponent = start
    level = opponent._replace(pitch=jnp.zeros_like(opponent.pitch))

    def behind(distance: Number, bearing: Number = 0.0) -> Aircraft:
        east, north = jnp.sin(level.heading + bearing), jnp.cos(level.heading + bearing)
        return level._replace(x=level.x - distance * east, y=level.y - distance * north)

    close, low = jnp.minimum(rule.range / 2, 500.0), jnp.minimum(own.z, floor + LOW)
    return {
        "start": start,
        "edge": (behind(jnp.minimum(rule.range, _FARTHEST) + 5), level),
        "beside": (behind(close, jnp.minimum(rule.cone, rule.aspect_limit) + 0.05), level),
        "low": (own._replace(z=low), opponent._replace(z=floor + LOW)),
        "chased": (level, behind(close)),
    }


def _dip(fight: Fight) -> Loads:
    """From dead astern, drift in and out of range too briefly for the lock to fill."""
    rule, physics = fight.rule, fight.physics
    wanted = rule.range + 3 * jnp.sin(2 * math.pi * fight.step / (1.5 * rule.lock_steps))
    gap, opening = fight.geometry.distance - wanted, fight.opponent.speed - fight.own.speed
    response = 4 * physics.time_step  # s, of a critically damped spring
    return Loads((gap / response + 2 * opening) / (response * physics.gravity), 0.0, 1.0)


def _tactics(state: State, fight: Fight, floor: Array) -> dict[str, Loads]:
    trail_distance = jnp.minimum(0.6 * fight.rule.range, 600.0)
    expert = Expert(trail_distance=trail_distance, floor=floor + Expert().floor)
    airframe = fight.own_airframe
    return {
        **{held.name: manoeuvre(jnp.int32(held), fight) for held in Manoeuvre},
        "win": expert.act((), state.stream, fight)[1],
        "dip": _dip(fight),
        "dive": Loads(airframe.max_nx, 0.0, -airframe.max_nz * fight.own_attitude.cos_pitch),
    }


def _of_flight(number: Array, field: str, options: dict[str, Tree]) -> Tree:
    """The option that `FLIGHTS[number]` names in `field`."""
    names = np.array([getattr(flight, field) for flight in FLIGHTS])
    chosen = options[names[0]]
    for name, option in options.items():
        chosen = select(jnp.asarray(names == name)[number], option, chosen)
    return chosen


def _floor(env: Env, fight: Fight) -> Array:
    """The height below own at which the bounds end, to 1%."""
    heights = jnp.linspace(0, fight.own.z, 101, dtype=env.dtype)

    def allows(z: Array) -> Array | bool:
        moved = fight.moved_to(fight.own._replace(z=z), fight.opponent)
        return env.bounds is None or env.bounds(moved)

    return jnp.max(jnp.where(jax.vmap(allows)(heights), 0, heights))


def _fly_one(env: Env, steps: int, number: Array, key: Array) -> Transition:
    def step(state: State, _: None) -> tuple[State, Transition]:
        command = _of_flight(number, "tactic", _tactics(state, env.view(state), floor))
        state, (turn, _other) = env.play(state, [Told(command)], scored=0)
        return state, turn.transition

    state = env.begin(key)
    floor = _floor(env, env.view(state))
    places = _places((state.own, state.opponent), env.rule, floor)
    state = state.with_seats(aircraft=_of_flight(number, "place", places))
    return jax.lax.scan(step, state, length=steps)[1]


@jit
def flights(env: Env, steps: int) -> Transition:
    """[flights · starts, steps], each of `FLIGHTS` on the same starts, past its ending."""
    numbers = jnp.repeat(jnp.arange(len(FLIGHTS)), STARTS)
    words = np.random.default_rng(0).integers(2**32, size=(STARTS, 2), dtype=np.uint32)
    keys = np.tile(words, (len(FLIGHTS), 1))
    return jax.vmap(lambda number, key: _fly_one(env, steps, number, key))(numbers, keys)


def _at(x: float = 0, y: float = 0, z: float = 5000, heading: float = 0, pitch: float = 0) -> tuple:
    return x, y, z, 250, heading, pitch


# Where angles, lengths and their gradients are singular, or numbers are large.
_POSES = {
    "dead astern": (_at(), _at(y=600)),
    "head-on": (_at(), _at(y=600, heading=math.pi)),
    "tail to tail": (_at(), _at(y=-600, heading=math.pi)),
    "chased from dead astern": (_at(), _at(y=-600)),
    "abreast": (_at(), _at(x=600)),
    "at distance 0": (_at(), _at()),
    "directly below": (_at(), _at(z=5600)),
    "directly above": (_at(), _at(z=4400)),
    "climbing vertically": (_at(pitch=math.pi / 2), _at(x=300, y=400, z=5600)),
    "diving vertically": (_at(pitch=-math.pi / 2), _at(x=300, y=400, z=4400)),
    "inverted": (_at(pitch=math.pi), _at(x=300, y=400, z=5600)),
    "80 km apart": (_at(), _at(x=48_000, y=64_000, z=5600)),
    "30 km high": (_at(z=30_000), _at(x=300, y=400)),
}
_CRASHES = {
    "on the ground": (_at(z=0, pitch=-1), _at(x=300, y=400)),
    "below the ground": (_at(z=-50, pitch=-1), _at(x=300, y=400)),
}
# The name, (own, opponent), the outcome and own's upward load.
HARD_POSES = (
    *((name, pair, outcome, 1.0) for name, pair in _POSES.items() for outcome in Outcome),
    *((name, pair, Outcome.CRASH, 1.0) for name, pair in _CRASHES.items()),
    ("with no load", (_at(), _at(x=300, y=400, z=5600)), Outcome.RUNNING, 0.0),
)


@jit
def hard_poses(env: Env) -> Transition:
    """[poses], one for each of `HARD_POSES`."""

    def staged(pair: Array, outcome: Array, upward: Array) -> Transition:
        t = arrival(env, Aircraft(*pair[0]), Aircraft(*pair[1]))
        loads = Loads(0 * upward, 0 * upward, upward)
        return t.replace(outcome=outcome, own_loads=loads, opponent_loads=loads)

    _, pairs, outcomes, loads = zip(*HARD_POSES, strict=True)
    columns = np.array(pairs, env.dtype), np.array(outcomes, np.int32), np.array(loads, env.dtype)
    return jax.vmap(staged)(*map(jnp.asarray, columns))
