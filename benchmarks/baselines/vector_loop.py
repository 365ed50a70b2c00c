"""A vectorised compiled loop: `vector_loop.c`, built for this CPU by GCC."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.baselines import equal_rows

TILE = 64
FLAGS = "-O3 -march=native -mprefer-vector-width=512 -ffast-math -fopenmp -fPIC"


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        source, code, library = Path(__file__).with_suffix(".c"), f"{folder}/o", f"{folder}/so"
        subprocess.run(["gcc", *FLAGS.split(), "-c", source, "-o", code], check=True)
        # Linked without -ffast-math, which would change how this whole process rounds.
        subprocess.run(["gcc", "-shared", "-fopenmp", code, "-lm", "-o", library], check=True)
        return ctypes.CDLL(library)


def rollout(seed, law, num_envs, num_steps):
    """Per fight: the summed reward, the count of each outcome and the last observation."""
    rows, scale = equal_rows(law)
    size = TILE * -(-num_envs // TILE)
    seeds = np.random.default_rng(seed).integers(1, 2**32, size, dtype=np.uint32)
    results = np.empty(size, "f4"), np.zeros((size, 6), "i4"), np.empty((size, 17), "f4")
    inputs = seeds.ctypes, rows.ctypes, len(rows), scale.ctypes
    _library().rollout(size // TILE, num_steps, *inputs, *(result.ctypes for result in results))
    return tuple(result[:num_envs] for result in results)
