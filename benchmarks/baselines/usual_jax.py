"""The usual JAX recipe: vmap and scan, 3-vectors, a threefry key per fight, and `jnp.sin`."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.numpy import cos, pi, sin

GRAVITY, TIME_STEP = 9.81, 0.25


class State(NamedTuple):
    aircraft: jax.Array  # [2, 6]: own and opponent; x, y, z, speed, heading, pitch
    locks: jax.Array  # [2]
    step: jax.Array
    circle_height: jax.Array


def reset(key):
    low = jnp.array([4000, 2000, -pi, -1000, 200, 200, -pi, -pi])
    high = jnp.array([8000, 6000, pi, 1000, 300, 300, pi, pi])
    height, distance, bearing, above, *rest = jax.random.uniform(key, (8,), minval=low, maxval=high)
    own = [0, 0, height, rest[0], rest[2], 0]
    opponent = [distance * sin(bearing), distance * cos(bearing), height + above, *rest[1::2], 0]
    return State(jnp.array([own, opponent]), jnp.zeros(2, int), jnp.array(0), height + above)


def axes(aircraft):
    heading, pitch = aircraft[4:]
    return jnp.array(
        [
            [cos(pitch) * sin(heading), cos(pitch) * cos(heading), sin(pitch)],
            [cos(heading), -sin(heading), 0],
            [-sin(pitch) * sin(heading), -sin(pitch) * cos(heading), cos(pitch)],
        ]
    )


def geometry(aircraft):
    sight = aircraft[1, :3] - aircraft[0, :3]
    distance = jnp.linalg.norm(sight)
    ata, aspect = (
        jnp.arccos(jnp.clip(jnp.sum(axes(side)[0] * sight) / distance, -1, 1)) for side in aircraft
    )
    return jnp.sum(axes(aircraft[0]) * sight, axis=1), distance, ata, aspect


def expert(aircraft):
    _, _, z, speed, _, pitch = aircraft[0]
    sight, distance, ata, _ = geometry(aircraft)
    pull = jnp.minimum(8, ata * speed / (GRAVITY * 0.75))
    load = pull * sight[1:] / (jnp.linalg.norm(sight[1:]) + 1e-9) + jnp.array([0, cos(pitch)])
    too_low = z + 6 * speed * sin(pitch) < 1300
    load = jnp.where(too_low, jnp.array([0, jnp.copysign(8, cos(pitch))]), load)
    wanted = jnp.where(ata > 1, 190, aircraft[1, 3] + 0.15 * (distance - 600))
    return (wanted - speed) / 10 + sin(pitch), load


def circle(aircraft, height):
    _, _, z, speed, _, pitch = aircraft
    correction = (jnp.clip((height - z) / 4, -50, 50) - speed * sin(pitch)) / GRAVITY
    upright = jnp.copysign(1, cos(pitch))
    return sin(pitch), jnp.array([upright * 8**0.5, cos(pitch) + upright * correction])


def fly(aircraft, nx, load, deviation):
    speed, _, pitch = aircraft[3:]
    sideways, upward = load * 8 / jnp.maximum(jnp.linalg.norm(load), 8)
    floored = jnp.copysign(jnp.maximum(jnp.abs(cos(pitch)), 0.05), cos(pitch))
    turn = [
        jnp.clip(nx, -1, 2) - sin(pitch),
        sideways / (speed * floored),
        (upward - cos(pitch)) / speed,
    ]
    rates = jnp.concatenate([speed * axes(aircraft)[0], GRAVITY * jnp.array(turn)])
    moved = aircraft + TIME_STEP * rates + deviation
    angles = (moved[4:] + pi) % (2 * pi) - pi
    return jnp.concatenate([moved[:3], jnp.clip(moved[3:4], 180, 400), angles])


def potential(state):
    _, distance, ata, aspect = geometry(state.aircraft)
    lead = state.locks[0] - state.locks[1]
    return -30 * (ata + aspect / 2) / pi - jnp.minimum(jnp.abs(distance - 500) / 100, 60) + 2 * lead


def observe(state):
    own, opponent = state.aircraft
    sight, distance, ata, aspect = geometry(state.aircraft)
    course = jnp.sum(axes(own) * axes(opponent)[0], axis=1)
    relative = [2 * (distance - 1500) / (distance + 1500), ata * 2 / pi - 1, aspect * 2 / pi - 1]
    theirs = [(opponent[3] - 290) / 110, cos(opponent[5])]
    ours = [(own[3] - 290) / 110, (own[2] - 6000) / 4000, sin(own[5]), cos(own[5])]
    parts = sight / jnp.maximum(distance, 1), relative, course, theirs + ours, state.locks / 8
    return jnp.concatenate([jnp.asarray(part) for part in parts])


def step(state, deviations):
    own = fly(state.aircraft[0], *expert(state.aircraft), deviations[0])
    opponent = fly(
        state.aircraft[1], *circle(state.aircraft[1], state.circle_height), deviations[1]
    )
    aircraft = jnp.stack([own, opponent])
    _, distance, ata, aspect = geometry(aircraft)
    holds = (distance <= 1000) & (jnp.array([ata, pi - aspect]) <= pi / 6)
    after = State(
        aircraft, jnp.where(holds, state.locks + 1, 0), state.step + 1, state.circle_height
    )
    won, lost = after.locks >= 8
    down, opponent_down = aircraft[:, 2] <= 0
    endings = [
        (lost | down) & (won | opponent_down),
        won,
        lost,
        opponent_down,
        down,
        after.step >= 400,
    ]
    outcome = jnp.select(endings, [5, 1, 2, 3, 4, 6], 0)
    value = jnp.select(endings[:5], [-125, 70, -125, 0, -125], potential(after))
    return after, observe(after), value - potential(state), outcome


def draw_deviations(key, samples, weights, scale):
    pick_key, offset_key = jax.random.split(key)
    rows = jax.random.choice(pick_key, len(samples), (2,), p=weights)
    return samples[rows] + scale * 0.5**1.5 * jax.random.uniform(offset_key, (2, 6), minval=-1)


@functools.partial(jax.jit, static_argnames=("num_envs", "num_steps"))
def rollout(key, law, num_envs, num_steps):
    """Per fight: the summed reward, the count of each outcome and the last observation."""

    def scan_step(carry, _):
        key, state, total, counts, _ = carry
        key, deviation_key, reset_key = jax.random.split(key, 3)
        state, obs, reward, outcome = step(state, draw_deviations(deviation_key, *law))
        state = jax.tree.map(lambda a, b: jnp.where(outcome > 0, a, b), reset(reset_key), state)
        return (key, state, total + reward, counts + (outcome == jnp.arange(1, 7)), obs), None

    def fight(key):
        key, reset_key = jax.random.split(key)
        state = reset(reset_key)
        carry = key, state, 0.0, jnp.zeros(6, int), observe(state)
        return jax.lax.scan(scan_step, carry, length=num_steps)[0][2:]

    return jax.vmap(fight)(jax.random.split(key, num_envs))
