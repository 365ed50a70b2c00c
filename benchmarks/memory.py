"""Whether a long-lived process levels off, over edited rewards and over new sizes."""

import gc

import jax
import psutil
import tyro
from matplotlib.figure import Figure

import jaxcombat as jc
from benchmarks.common import publish

KEY = jax.random.key(0)


def _edited(number):
    env = jc.make("circle-v0", reward=lambda t: number * t.own.z, episode_steps=8)
    episode = jc.rollout(env, "expert", KEY, 4, 8).episode()
    jc.viz.reward(episode, Figure().add_subplot())


def _sized(number):
    jc.rollout(jc.make("circle-v0"), "expert", KEY, number, number, record=False)


CALLS = {"rewards": _edited, "sizes": _sized}


def main(kind: str, /, calls: int = 200):
    """`kind` is rewards or sizes."""
    process, rows = psutil.Process(), []
    for number in range(1, calls + 1):
        CALLS[kind](number)
        if number == 1 or number % (calls // 8) == 0:
            gc.collect()
            maps = len(process.memory_maps(grouped=False))
            rows.append({"calls": number, "MB": process.memory_info().rss // 2**20, "maps": maps})
            print(rows[-1], flush=True)
    publish(f"memory-{kind}", rows)


if __name__ == "__main__":
    tyro.cli(main)
