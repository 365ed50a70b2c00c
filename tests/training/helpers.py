import jax
import numpy as np

import jaxcombat as jc

# One set of shapes for most tests, so that they share one compiled program.
TINY = {
    "num_envs": 8,
    "hidden_sizes": (8,),
    "memory_size": 4,
    "window": 2,
    "batch_size": 8,
    "buffer_size": 256,
    "warmup_steps": 32,
    "log_every": 160,
    "evaluate_every": 320,
    "evaluation_episodes": 8,
}


def short(name="circle-v0", **settings):
    return jc.make(name, **{"episode_steps": 15} | settings)


def train(env=None, agent="td3-lstm", **settings):
    return jc.train(agent, env or short(), **{"steps": 960, "progress": False} | TINY | settings)


def assert_identical(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    for one, other in pairs:
        np.testing.assert_array_equal(one, other, strict=True)


def timeless(run):
    return [{name: v for name, v in row.items() if name != "seconds"} for row in run.metrics]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


def assert_close(first, second):
    """Equal to rounding, which a few dozen updates have had the time to grow."""
    pairs = zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True)
    for (path, one), other in pairs:
        np.testing.assert_allclose(one, other, 1e-4, 2e-4, err_msg=jax.tree_util.keystr(path))
