"""One fused GPU kernel (Pallas), in which a thread keeps its fight in registers for all its steps.

On a GPU it needs jax below 0.12, for Triton. Elsewhere it runs in Pallas's interpreter, which is
only good for checking it.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas

from benchmarks.baselines import equal_rows

BLOCK = 128  # fights, one for each thread of four warps
PI, GRAVITY, TIME_STEP = math.pi, 9.81, 0.25


class Generator:
    """Xorshift. It changes in place, which is safe within one trace of a loop's body."""

    def __init__(self, word):
        self.word = word

    def uniform(self, low, high):
        word = self.word ^ (self.word << 13)
        word ^= word >> 17
        self.word = word ^ (word << 5)
        return low + (high - low) * 2.0**-24 * (self.word >> 8).astype(jnp.float32)


def signed(size, like):
    return jnp.where(like < 0, -size, size)


def with_sines(x, y, z, speed, heading, pitch):
    sines = jnp.sin(heading), jnp.cos(heading), jnp.sin(pitch), jnp.cos(pitch)
    return x, y, z, speed, heading, pitch, *sines


def into_frame(aircraft, east, north, up):
    sin_heading, cos_heading, sin_pitch, cos_pitch = aircraft[6:]
    ahead = east * sin_heading + north * cos_heading
    sideways = east * cos_heading - north * sin_heading
    return ahead * cos_pitch + up * sin_pitch, sideways, up * cos_pitch - ahead * sin_pitch


def geometry(own, opponent):
    line = [opponent[axis] - own[axis] for axis in range(3)]
    distance, sight = jnp.sqrt(sum(part**2 for part in line)), into_frame(own, *line)
    along = sight[0], into_frame(opponent, *line)[0]
    return distance, *(jnp.arccos(jnp.clip(part / distance, -1, 1)) for part in along), *sight


def expert(own, opponent, seen):
    z, speed, sin_pitch, cos_pitch = own[2], own[3], own[8], own[9]
    distance, ata, _, _, sideways, upward = seen
    wanted = jnp.where(ata > 1, 190.0, opponent[3] + 0.15 * (distance - 600))
    pull = jnp.minimum(8, ata * speed / (GRAVITY * 0.75))
    pull /= jnp.sqrt(sideways**2 + upward**2) + 1e-9
    too_low = z + 6 * speed * sin_pitch < 1300
    upward = jnp.where(too_low, signed(8.0, cos_pitch), pull * upward + cos_pitch)
    return (wanted - speed) * 0.1 + sin_pitch, jnp.where(too_low, 0.0, pull * sideways), upward


def circle(aircraft, height):
    z, speed, sin_pitch, cos_pitch = aircraft[2], aircraft[3], aircraft[8], aircraft[9]
    correction = (jnp.clip((height - z) * 0.25, -50, 50) - speed * sin_pitch) / GRAVITY
    return sin_pitch, signed(8**0.5, cos_pitch), cos_pitch + signed(correction, cos_pitch)


def wrap(angle):
    return angle - 2 * PI * jnp.floor(angle / (2 * PI) + 0.5)


def fly(aircraft, loads, deviation):
    x, y, z, speed, heading, pitch, sin_heading, cos_heading, sin_pitch, cos_pitch = aircraft
    nx, sideways, upward = loads
    shrink = 8 / jnp.maximum(jnp.sqrt(sideways**2 + upward**2), 8)
    floored = signed(jnp.maximum(jnp.abs(cos_pitch), 0.05), cos_pitch)
    path, pull = TIME_STEP * speed, TIME_STEP * GRAVITY
    return with_sines(
        x + path * cos_pitch * sin_heading + deviation[0],
        y + path * cos_pitch * cos_heading + deviation[1],
        z + path * sin_pitch + deviation[2],
        jnp.clip(speed + pull * (jnp.clip(nx, -1, 2) - sin_pitch) + deviation[3], 180, 400),
        wrap(heading + pull * shrink * sideways / (speed * floored) + deviation[4]),
        wrap(pitch + pull * (shrink * upward - cos_pitch) / speed + deviation[5]),
    )


def potential(seen, lead):
    angle = -30 / PI * (seen[1] + 0.5 * seen[2])
    return angle - jnp.minimum(jnp.abs(seen[0] - 500) * 0.01, 60) + 2 * lead


def observe(own, opponent, seen, own_lock, opponent_lock):
    distance, ata, aspect, *sight = seen
    course = opponent[9] * opponent[6], opponent[9] * opponent[7], opponent[8]
    return (
        *(part / jnp.maximum(distance, 1) for part in sight),
        *(2 * (distance - 1500) / (distance + 1500), ata * 2 / PI - 1, aspect * 2 / PI - 1),
        *into_frame(own, *course),
        *((opponent[3] - 290) / 110, opponent[9], (own[3] - 290) / 110, (own[2] - 6000) / 4000),
        *(own[8], own[9], own_lock / 8, opponent_lock / 8),
    )


def step(state, deviations):
    own, opponent, seen, own_lock, opponent_lock, steps, height = state
    before = potential(seen, own_lock - opponent_lock)
    own = fly(own, expert(own, opponent, seen), deviations[0])
    opponent = fly(opponent, circle(opponent, height), deviations[1])
    seen = geometry(own, opponent)
    own_lock = jnp.where((seen[0] <= 1000) & (seen[1] <= PI / 6), own_lock + 1, 0)
    opponent_lock = jnp.where((seen[0] <= 1000) & (PI - seen[2] <= PI / 6), opponent_lock + 1, 0)
    won, lost, down, other_down = own_lock >= 8, opponent_lock >= 8, own[2] <= 0, opponent[2] <= 0
    mutual = (lost | down) & (won | other_down)
    outcome = jnp.where(steps >= 399, 6, 0)
    for applies, number in ((down, 4), (other_down, 3), (lost, 2), (won, 1), (mutual, 5)):
        outcome = jnp.where(applies, number, outcome)
    worth = jnp.where(lost | down, -125.0, jnp.where(won, 70.0, 0.0))
    running = potential(seen, own_lock - opponent_lock)
    reward = jnp.where(won | lost | down | other_down, worth, running) - before
    state = own, opponent, seen, own_lock, opponent_lock, steps + 1, height
    return state, observe(*state[:5]), reward, outcome


def reset(generator):
    uniform = generator.uniform
    height, distance, bearing = uniform(4000, 8000), uniform(2000, 6000), uniform(-PI, PI)
    zero, count = jnp.zeros_like(height), jnp.zeros_like(height, jnp.int32)

    def level(x, y, z):
        return with_sines(x, y, z, uniform(200, 300), uniform(-PI, PI), zero)

    own, above = level(zero, zero, height), uniform(-1000, 1000)
    opponent = level(distance * jnp.sin(bearing), distance * jnp.cos(bearing), height + above)
    return own, opponent, geometry(own, opponent), count, count, count, opponent[2]


def _kernel(seeds, rows, scale, *outputs, num_steps):
    def deviation(generator):
        count = rows.shape[0] // 6
        row = jnp.minimum(generator.uniform(0, count).astype(jnp.int32), count - 1)
        reach = 0.5**1.5
        return [rows[6 * row + i] + scale[i] * generator.uniform(-reach, reach) for i in range(6)]

    def advance(_, carry):
        word, state, total, counts, _ = carry
        generator = Generator(word)
        state, obs, reward, outcome = step(state, (deviation(generator), deviation(generator)))
        state = jax.tree.map(functools.partial(jnp.where, outcome > 0), reset(generator), state)
        counts = [count + (outcome == number) for number, count in enumerate(counts, 1)]
        return generator.word, state, total + reward, counts, obs

    generator = Generator(seeds[...])
    state = reset(generator)
    first = generator.word, state, 0 * state[-1], [state[3]] * 6, observe(*state[:5])
    results = jax.tree.leaves(jax.lax.fori_loop(0, num_steps, advance, first)[2:])
    for output, result in zip(outputs, results, strict=True):
        output[...] = result


def _for_triton():
    from jax.experimental.pallas import triton

    return triton.CompilerParams(num_warps=BLOCK // 32)


@jax.jit(static_argnames=("num_steps", "interpret"))
def launch(seeds, rows, scale, num_steps, interpret):
    block, whole = pallas.BlockSpec((BLOCK,), lambda index: (index,)), pallas.BlockSpec()
    types = [jnp.float32] + [jnp.int32] * 6 + [jnp.float32] * 17
    total, *others = pallas.pallas_call(
        functools.partial(_kernel, num_steps=num_steps),
        [jax.ShapeDtypeStruct(seeds.shape, dtype) for dtype in types],
        grid=(len(seeds) // BLOCK,),
        in_specs=[block, whole, whole],
        out_specs=[block] * len(types),
        compiler_params=None if interpret else _for_triton(),
        interpret=interpret,
    )(seeds, rows, scale)
    return total, jnp.stack(others[:6], 1), jnp.stack(others[6:], 1)


def inputs(seed, law, num_envs):
    """The arrays that `launch` takes, on the device, for whole blocks of fights."""
    rows, scale = equal_rows(law)
    size = BLOCK * -(-num_envs // BLOCK)
    seeds = np.random.default_rng(seed).integers(1, 2**32, size, dtype=np.uint32)
    return jax.device_put((seeds, rows.ravel(), scale))


def rollout(inputs, num_steps):
    """Per fight: the summed reward, the count of each outcome and the last observation."""
    return launch(*inputs, num_steps=num_steps, interpret=jax.default_backend() != "gpu")
