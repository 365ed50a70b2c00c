"""Random and extreme controls from random and singular starts must give no NaN or infinity."""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxcombat as jc
from benchmarks.common import publish
from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Stream

NUM_STEPS = 1000
EXTREMES = (0.0, 1e-38, math.pi / 2, math.pi, 8.0, 1e6, 3e38)


class Wild:
    """Holds each draw of controls for a while, so that it also loops and dives."""

    def init(self, key):
        return self._draw(Stream.of(key))

    def act(self, held, key, fight):
        stream = Stream.of(key)  # far cheaper than jax.random, over a billion steps
        held = once(select(stream.uniform(9) < 0.1, self._draw(stream), held))
        return held, held

    def _draw(self, stream):
        def number(draw, reach):
            value, kind = stream.uniform(draw, -reach, reach), once(stream.uniform(draw + 1))
            sign = jnp.where(value < 0, -1.0, 1.0)
            for index, extreme in enumerate(EXTREMES):
                value = jnp.where(kind < 0.06 * (len(EXTREMES) - index), sign * extreme, value)
            # These may end the fight, so they are rare.
            value = jnp.where(kind > 0.998, sign * jnp.inf, value)
            return jnp.where(kind > 0.9995, jnp.nan, value)

        return jc.Controls(number(0, 3.0), number(2, 12.0), number(4, 7.0))


def wild_start(key):
    """The random start, but often vertical, at zero distance or exactly on the tail."""
    stream = Stream.of(key)
    own, opponent = jc.starts.RandomStart()(stream.child(0))
    pitch = jnp.floor(stream.uniform(0, -2.0, 2.0)) * (math.pi / 2)
    own, kind = own._replace(pitch=pitch), stream.uniform(1)
    above = own._replace(z=own.z + 600 * jnp.sign(pitch))  # dead ahead when own is vertical
    return own, select(kind < 0.2, own, select(kind < 0.4, above, opponent))


def faults(t):
    """As a reward: 1 for a step with a NaN or infinity in its state, features or rewards."""
    rewards = [reward(t) for reward in jc.rewards.REWARDS.values()]
    watched = t.own, t.opponent, t.loads, t.opponent_loads, jc.observations.features(t), rewards
    # A sum is finite only if all of its parts are.
    return ~jnp.isfinite(sum(jax.tree.leaves(watched)))


def make():
    return jc.make("circle-v0", opponent=Wild(), start=wild_start, reward=faults)


def measure(env, fights, batches=1, seed=0):
    count, endings, began = 0, {}, time.perf_counter()
    for key in jax.random.split(jax.random.key(seed), batches):
        totals = jc.rollout(env, Wild(), key, fights, NUM_STEPS, record=False).totals
        count += int(np.sum(totals.reward, dtype=float))
        for name, ended in totals.outcomes.items():
            endings[name] = endings.get(name, 0) + int(np.sum(ended))
    steps, seconds = fights * batches * NUM_STEPS, time.perf_counter() - began
    return {"fight-steps": steps, "not finite": count, **endings, "seconds": seconds}


def main(steps: float = 1e9, fights: int = 65_536, seed: int = 0):
    batches = math.ceil(steps / (fights * NUM_STEPS))
    row = measure(make(), fights, batches, seed)
    publish("stress", [row])
    if row["not finite"]:
        raise SystemExit("Some steps held a NaN or an infinity.")


if __name__ == "__main__":
    tyro.cli(main)
