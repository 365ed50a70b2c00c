"""What a new process waits for: the import, a first picture, and training's compilation."""

import statistics
import tempfile
from functools import partial

import tyro

from benchmarks.common import in_new_process, publish, seconds
from jaxcombat.training.plan import AGENTS

_PICTURE = """
import io, jax, jaxcombat as jc
fights = jc.rollout(jc.make("expert-v0"), jc.pretrained("ace"), jax.random.key(0), 1, 400)
jc.viz.picture(fights.episode()).savefig(io.BytesIO())
assert fights.episode().outcome == jc.Outcome.WIN
"""
# The first call traces and compiles all that a default run needs. The second only runs.
_TRAINING = """
import sys, time, jaxcombat as jc
env = jc.make("expert-v0", actions="manoeuvres" if "dqn" in sys.argv[1] else "continuous")
times = [time.perf_counter()]
for _ in range(2):
    jc.train(sys.argv[1], env, steps=1, progress=False)
    times.append(time.perf_counter())
print((times[1] - times[0]) - (times[2] - times[1]))
"""


def _whole_process(program, cache=None):
    return seconds(partial(in_new_process, program, cache=cache))


def _compiling(learner, cache=None):
    return float(in_new_process(_TRAINING, learner, cache=cache))


def main(repeats: int = 3):
    """Medians in seconds, cold and with JAX's persistent cache filled."""
    cases = {
        "import jax, flax.linen, optax": partial(_whole_process, "import jax, flax.linen, optax"),
        "import jaxcombat": partial(_whole_process, "import jaxcombat"),
        "a picture of `ace` winning": partial(_whole_process, _PICTURE),
    } | {f"compiling `{learner}`": partial(_compiling, learner) for learner in AGENTS}
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for name, measure in cases.items():
            measure(cache)
            times = [(measure(), measure(cache)) for _ in range(repeats)]
            cold, cached = map(statistics.median, zip(*times, strict=True))
            rows.append({"wait": name, "cold": cold, "cached": cached})
    publish("startup", rows)


if __name__ == "__main__":
    tyro.cli(main)
