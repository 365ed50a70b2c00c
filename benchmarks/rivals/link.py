"""A worker's end of the pipe. It shows its policy now and then, and waits while that is judged."""

import json
import os
import pickle
import sys
import time
from types import SimpleNamespace

FOREVER = 2**30  # steps; the parent ends every run


class Link:
    def __init__(self):
        job = json.loads(sys.argv[1])
        self.algorithm, self.scenario, self.seed = job["algorithm"], job["scenario"], job["seed"]
        self.actions, self.settings = job["actions"], SimpleNamespace(**job["settings"])
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever a library prints goes to the log
        self._next_look = 0.0

    def show(self, steps, updates, export, predict):
        """Call this often. It returns at once unless a look is due.

        `export()` gives the policy for the judge. When the run is over, `predict` gives the
        library's own actions for a sequence of observations, to prove that export faithful.
        """
        if not updates or time.process_time() < self._next_look:
            return
        policy = export()
        probe = self._ask(
            {"steps": int(steps), "updates": int(updates), "cpu_seconds": time.process_time()}
            | {"policy": policy}
        )
        if probe is not None:
            self._ask(predict(probe))
        now = time.process_time()
        self._next_look = now + max(0.15, 0.03 * now)

    def _ask(self, message):
        pickle.dump(message, self._pipe)
        self._pipe.flush()
        return pickle.load(sys.stdin.buffer)


def torch_layers(module):
    """The (kernel, bias) of each linear layer."""
    linear = [layer for layer in module.modules() if type(layer).__name__ == "Linear"]
    return [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in linear]


def flax_layers(*groups):
    """Likewise, from dicts of Flax's parameters."""
    import jax

    dense = [group[name] for group in groups for name in sorted(group) if name.startswith("Dense")]
    return jax.device_get([(layer["kernel"], layer["bias"]) for layer in dense])


def speed_up_torch():
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)  # as XLA does
    torch.distributions.Distribution.set_default_validate_args(False)
