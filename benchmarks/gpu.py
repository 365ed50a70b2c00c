"""Every GPU check in one command: the speed figures, learning, and then the tests."""

import os
import subprocess
import sys

from benchmarks.common import in_new_process

COMMANDS = (
    "benchmarks.launches --timed",
    "benchmarks.throughput --sizes 4096 1048576",
    "benchmarks.startup --repeats 1",
    "benchmarks.learning --scenarios expert-v0 --seeds 0 1 2",
    "benchmarks.sweep --groups seeds",
    "benchmarks.ekf headline",
    "pytest -q -n 4 --dist loadfile",
)


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the card
    if in_new_process("import jax; print(jax.default_backend())").strip() != "gpu":
        raise SystemExit("JAX finds no GPU. Install '.[dev,cuda13]', or cuda12.")
    failed = [line for line in COMMANDS if subprocess.call([sys.executable, "-m", *line.split()])]
    if failed:
        raise SystemExit(f"These failed: {failed}")


if __name__ == "__main__":
    main()
