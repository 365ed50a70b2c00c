"""The standard workload, written the ways a user would otherwise write it.

The workload is `expert` against `circle` under the lock rule, with deviations, the `shaped`
reward, the observation and resets. The tests hold each baseline to the library's statistics, and
those in Python to its results step by step.
"""

import numpy as np


def equal_rows(law):
    """The deviation samples, each repeated by its weight, and their scale."""
    samples, weights, scale = map(np.asarray, law)
    return np.repeat(samples, np.rint(weights / weights.min()).astype(int), axis=0), scale
