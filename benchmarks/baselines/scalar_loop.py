"""A scalar compiled loop (Numba): one fight at a time on each core, written for speed.

It works in float32 with fast maths, draws from an inlined xorshift generator, keeps each sine
and the geometry from one step to the next, and resets only the fights that end.
"""

import numba
import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from benchmarks.baselines import equal_rows

inline = numba.njit(fastmath=True, inline="always", error_model="numpy")
PI, GRAVITY, TIME_STEP, ZERO, ONE = map(f32, (np.pi, 9.81, 0.25, 0, 1))


@inline
def uniform(generator, low, high):
    word = generator[0]
    word ^= word << u64(13)
    word ^= word >> u64(7)
    word ^= word << u64(17)
    generator[0] = word
    return f32(low) + f32(high - low) * f32(np.int32(word >> u64(40))) * f32(2.0**-24)


@inline
def clip(value, low, high):
    return min(max(value, f32(low)), f32(high))


@inline
def with_sines(x, y, z, speed, heading, pitch):
    sines = np.sin(heading), np.cos(heading), np.sin(pitch), np.cos(pitch)
    return x, y, z, speed, heading, pitch, sines[0], sines[1], sines[2], sines[3]


@inline
def into_frame(aircraft, east, north, up):
    sin_heading, cos_heading, sin_pitch, cos_pitch = aircraft[6:]
    ahead = east * sin_heading + north * cos_heading
    sideways = east * cos_heading - north * sin_heading
    return ahead * cos_pitch + up * sin_pitch, sideways, up * cos_pitch - ahead * sin_pitch


@inline
def geometry(own, opponent):
    east, north, up = opponent[0] - own[0], opponent[1] - own[1], opponent[2] - own[2]
    distance = np.sqrt(east * east + north * north + up * up)
    forward, sideways, upward = into_frame(own, east, north, up)
    ata = np.arccos(clip(forward / distance, -1, 1))
    aspect = np.arccos(clip(into_frame(opponent, east, north, up)[0] / distance, -1, 1))
    return distance, ata, aspect, forward, sideways, upward


@inline
def expert(own, opponent, seen):
    z, speed, sin_pitch, cos_pitch = own[2], own[3], own[8], own[9]
    distance, ata, _, _, sideways, upward = seen
    wanted = f32(190) if ata > ONE else opponent[3] + f32(0.15) * (distance - f32(600))
    nx = (wanted - speed) * f32(0.1) + sin_pitch
    if z + f32(6) * speed * sin_pitch < f32(1300):
        return nx, ZERO, np.copysign(f32(8), cos_pitch)
    pull = min(f32(8), ata * speed / (GRAVITY * f32(0.75)))
    pull /= np.sqrt(sideways * sideways + upward * upward) + f32(1e-9)
    return nx, pull * sideways, pull * upward + cos_pitch


@inline
def circle(aircraft, height):
    z, speed, sin_pitch, cos_pitch = aircraft[2], aircraft[3], aircraft[8], aircraft[9]
    correction = (clip((height - z) * f32(0.25), -50, 50) - speed * sin_pitch) / GRAVITY
    upright = np.copysign(ONE, cos_pitch)
    return sin_pitch, upright * f32(8**0.5), cos_pitch + upright * correction


@inline
def wrap(angle):
    return angle - (PI + PI) * np.floor(angle / (PI + PI) + f32(0.5))


@inline
def fly(aircraft, loads, deviation):
    x, y, z, speed, heading, pitch, sin_heading, cos_heading, sin_pitch, cos_pitch = aircraft
    nx, sideways, upward = loads
    shrink = f32(8) / max(np.sqrt(sideways * sideways + upward * upward), f32(8))
    floored = np.copysign(max(abs(cos_pitch), f32(0.05)), cos_pitch)
    path, pull = TIME_STEP * speed, TIME_STEP * GRAVITY
    return with_sines(
        x + path * cos_pitch * sin_heading + deviation[0],
        y + path * cos_pitch * cos_heading + deviation[1],
        z + path * sin_pitch + deviation[2],
        clip(speed + pull * (clip(nx, -1, 2) - sin_pitch) + deviation[3], 180, 400),
        wrap(heading + pull * shrink * sideways / (speed * floored) + deviation[4]),
        wrap(pitch + pull * (shrink * upward - cos_pitch) / speed + deviation[5]),
    )


@inline
def potential(seen, lead):
    angle = f32(-30) / PI * (seen[1] + f32(0.5) * seen[2])
    return angle - min(abs(seen[0] - f32(500)) * f32(0.01), f32(60)) + f32(2 * lead)


@inline
def observe(obs, own, opponent, seen, own_lock, opponent_lock):
    distance, ata, aspect, forward, sideways, upward = seen
    per_metre = ONE / max(distance, ONE)
    obs[0], obs[1], obs[2] = forward * per_metre, sideways * per_metre, upward * per_metre
    obs[3] = f32(2) * (distance - f32(1500)) / (distance + f32(1500))
    obs[4], obs[5] = ata * f32(2) / PI - ONE, aspect * f32(2) / PI - ONE
    east, north = opponent[9] * opponent[6], opponent[9] * opponent[7]
    obs[6], obs[7], obs[8] = into_frame(own, east, north, opponent[8])
    obs[9], obs[10] = (opponent[3] - f32(290)) / f32(110), opponent[9]
    obs[11], obs[12] = (own[3] - f32(290)) / f32(110), (own[2] - f32(6000)) / f32(4000)
    obs[13], obs[14] = own[8], own[9]
    obs[15], obs[16] = f32(own_lock) / f32(8), f32(opponent_lock) / f32(8)


@inline
def judge(won, lost, down, opponent_down, steps):
    if (lost or down) and (won or opponent_down):
        return 5
    if won or lost:
        return 1 if won else 2
    if down or opponent_down:
        return 4 if down else 3
    return 6 if steps >= 400 else 0


@inline
def begin(own, opponent):
    return own, opponent, geometry(own, opponent), 0, 0, 0, opponent[2]


@inline
def step(state, deviations, obs):
    own, opponent, seen, own_lock, opponent_lock, steps, height = state
    before = potential(seen, own_lock - opponent_lock)
    own = fly(own, expert(own, opponent, seen), deviations[0])
    opponent = fly(opponent, circle(opponent, height), deviations[1])
    seen = geometry(own, opponent)
    near = seen[0] <= f32(1000)
    own_lock = own_lock + 1 if near and seen[1] <= PI / f32(6) else 0
    opponent_lock = opponent_lock + 1 if near and PI - seen[2] <= PI / f32(6) else 0
    outcome = judge(own_lock >= 8, opponent_lock >= 8, own[2] <= 0, opponent[2] <= 0, steps + 1)
    if outcome == 0 or outcome == 6:
        value = potential(seen, own_lock - opponent_lock)
    else:
        value = f32(70) if outcome == 1 else ZERO if outcome == 3 else f32(-125)
    observe(obs, own, opponent, seen, own_lock, opponent_lock)
    return (
        (own, opponent, seen, own_lock, opponent_lock, steps + 1, height),
        value - before,
        outcome,
    )


@inline
def level(generator, x, y, z):
    return with_sines(x, y, z, uniform(generator, 200, 300), uniform(generator, -PI, PI), ZERO)


@inline
def reset(generator):
    height, distance = uniform(generator, 4000, 8000), uniform(generator, 2000, 6000)
    bearing, above = uniform(generator, -PI, PI), uniform(generator, -1000, 1000)
    x, y = distance * np.sin(bearing), distance * np.cos(bearing)
    return begin(level(generator, ZERO, ZERO, height), level(generator, x, y, height + above))


@numba.njit(fastmath=True, error_model="numpy")
def fight(seed, rows, scale, num_steps, counts, obs):
    generator, deviations = np.full(1, seed), np.empty((2, 6), f32)
    state, total = reset(generator), ZERO
    for _ in range(num_steps):
        for side in range(2):
            row = min(int(uniform(generator, 0, len(rows))), len(rows) - 1)
            for i in range(6):
                offset = uniform(generator, -(0.5**1.5), 0.5**1.5)
                deviations[side, i] = rows[row, i] + scale[i] * offset
        state, reward, outcome = step(state, deviations, obs)
        total += reward
        if outcome:
            counts[outcome - 1] += 1
            state = reset(generator)
    return total


@numba.njit(parallel=True)
def _fights(seeds, rows, scale, num_steps):
    totals = np.empty(len(seeds), f32)
    counts, obs = np.zeros((len(seeds), 6), np.int32), np.empty((len(seeds), 17), f32)
    for i in numba.prange(len(seeds)):
        totals[i] = fight(seeds[i], rows, scale, num_steps, counts[i], obs[i])
    return totals, counts, obs


def rollout(seed, law, num_envs, num_steps):
    """Per fight: the summed reward, the count of each outcome and the last observation."""
    rows, scale = equal_rows(law)
    seeds = np.random.default_rng(seed).integers(1, 2**64, num_envs, dtype=u64)
    return _fights(seeds, rows, scale, num_steps)
