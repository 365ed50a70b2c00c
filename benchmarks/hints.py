"""What each compiler hint is worth: seconds without it over seconds with it, in new processes."""

import statistics

import tyro

from benchmarks.common import in_new_process, publish

_PROGRAM = """
import sys, time, jax
from jaxcombat._xla import blocks, hints, programs, streams
import jaxcombat as jc
from benchmarks.common import first_and_steady

def everywhere(name, stand_in):
    for module in list(sys.modules.values()):
        if module.__name__.startswith("jaxcombat") and hasattr(module, name):
            setattr(module, name, stand_in)

def without(option):
    whole = hints.compiler_options
    fewer = lambda *asked: {k: v for k, v in whole(*asked).items() if option not in k}
    everywhere("compiler_options", fewer)

def rollout(opponent, steps):
    env, key = jc.make("circle-v0", opponent=opponent), jax.random.key(0)
    return first_and_steady(lambda: jc.rollout(env, "expert", key, 4096, steps, False), 0.5)[1]

def start_up(**sizes):
    start = time.perf_counter()
    jc.train("ppo", jc.make("circle-v0"), steps=1, progress=False, **sizes)
    return time.perf_counter() - start

exec(sys.argv[1])
print(eval(sys.argv[2]))
"""
_STANDARD, _SEARCH, _START = 'rollout("circle", 400)', 'rollout("genetic", 40)', "start_up()"
_FEW = "start_up(num_envs=16)"
# Each hint's workload, and the statement that takes it away.
HINTS = {
    "once": (_STANDARD, 'everywhere("once", lambda tree: tree)'),
    "as_one_kernel": (_STANDARD, 'everywhere("as_one_kernel", lambda f, *a: f(*a))'),
    "wide vectors": (_STANDARD, 'without("width")'),
    "tiles": (
        _STANDARD,
        'everywhere("TILED_BLOCK", 512); blocks.TILE = 512',
    ),
    "map_candidates": (
        _SEARCH,
        'everywhere("map_candidates", lambda f, each, *a: jax.vmap(lambda c: f(*a, c))(each))',
    ),
    "lighter optimisation": (_START, 'without("level")'),
    "the older generator": (_FEW, 'without("emitters")'),
    "hashed keys": (_START, 'everywhere("hashed_key", lambda key: streams.Stream.of(key).key)'),
    "compiling side by side": (_START, "programs._COMPILERS = type(programs._COMPILERS)(1)"),
}


def _seconds(workload, statement, repeats):
    return statistics.median(
        float(in_new_process(_PROGRAM, statement, workload)) for _ in range(repeats)
    )


def main(repeats: int = 3):
    usual = {work: _seconds(work, "", repeats) for work in (_STANDARD, _SEARCH, _START, _FEW)}
    rows = [
        {"hint": name, "workload": work, "worth": _seconds(work, off, repeats) / usual[work]}
        for name, (work, off) in HINTS.items()
    ]
    publish("hints", rows, seconds=usual)


if __name__ == "__main__":
    tyro.cli(main)
