"""What every benchmark shares: the clock, the table and the JSON record."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import jax
import scipy.stats

RESULTS = Path(__file__).parent / "results"


def seconds(call):
    """Time one call, waiting for the device."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def first_and_steady(call, budget=1.0, least=3):
    """Seconds for the first call, which compiles, and the median of at least `least` more."""
    first = seconds(call)
    later = []
    while len(later) < least or sum(later) < budget:
        later.append(seconds(call))
    return first, statistics.median(later)


def in_new_process(program, *arguments, cache=None):
    """What a Python program prints. It compiles afresh, unless given a folder for JAX's cache."""
    variables = {
        "JAX_ENABLE_COMPILATION_CACHE": str(cache is not None),
        "JAX_COMPILATION_CACHE_DIR": cache or "",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def margin(values):
    """Half the width of Student's 95% interval for the mean."""
    return scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


def table(rows):
    """Dicts as a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines)


def print_table(rows):
    print(table(rows), flush=True)


def publish(name, rows, **extra):
    """Print the rows, and write them to results/NAME.json with the hardware and versions."""
    print_table(rows)
    record = {
        "device": jax.devices()[0].device_kind,
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "versions": {package: version(package) for package in ("jax", "flax", "optax")},
        "rows": rows,
        **extra,
    }
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{name}.json"
    path.write_text(json.dumps(record, indent=1))
    print(f"Wrote {path}")
