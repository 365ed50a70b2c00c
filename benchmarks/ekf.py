"""Time and memory of a filter update, beside Adam, filterpy and the bare matrix products.

python -m benchmarks.ekf               # the three parts below
python -m benchmarks.ekf headline      # the comparisons at batch 64, and peak memory
python -m benchmarks.ekf grid          # 500 to 100,000 weights, batches of 32 to 1,024
python -m benchmarks.ekf stability     # 100,000 float32 updates on degenerate data
"""

import argparse
import functools
import itertools
import multiprocessing
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from filterpy.kalman import KalmanFilter
from jax.flatten_util import ravel_pytree

from benchmarks.common import first_and_steady, publish
from jaxcombat.checks import size_in_bytes
from jaxcombat.ekf import ekf

FEATURES, ACTIONS = 20, 7
STRUCTURES = ("full", "neuron", "diagonal")
WIDTHS = (12, 32, 58, 128, 302)  # about 500, 2,000, 5,000, 20,000 and 100,000 weights
BATCHES = (32, 64, 256, 1024)
WIDEST_FULL = 58  # the next width's full covariance takes 1.6 GB
WIDEST_FILTERPY = 32  # its cost grows with the cube of the weights


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, features):
        for _ in range(2):
            features = nn.relu(nn.Dense(self.width)(features))
        return nn.Dense(ACTIONS)(features)


def problem(width):
    """A Q-network's weights, and its prediction for one (observation, action)."""
    network = Network(width)
    params = jax.jit(network.init)(jax.random.key(0), jnp.zeros(FEATURES))
    return params, lambda params, sample: network.apply(params, sample[0])[sample[1]]


def batches(steps, batch):
    """((observations, actions), targets), each starting with the axes [steps, batch]."""
    random = np.random.default_rng(0)
    observations = random.normal(size=(steps, batch, FEATURES)).astype(np.float32)
    actions = random.integers(ACTIONS, size=(steps, batch))
    return jax.device_put(((observations, actions), np.sin(observations[..., 0])))


def filter_step(structure, params, predict):
    optimiser = ekf(structure)

    def step(carry, batch):
        params, state, info = optimiser.update(*carry, predict, *batch)
        return (params, state), info

    return step, (params, optimiser.init(params))


def adam_step(params, predict):
    optimiser = optax.adam(1e-3)

    def loss(params, inputs, targets):
        return jnp.mean((jax.vmap(predict, (None, 0))(params, inputs) - targets) ** 2)

    def step(carry, batch):
        params, state = carry
        updates, state = optimiser.update(jax.grad(loss)(params, *batch), state)
        return (optax.apply_updates(params, updates), state), None

    return step, (params, optimiser.init(params))


def multiply_adds(covariances, batch):
    """The arithmetic floor: P Hᵀ and U Uᵀ, then H (P Hᵀ) and the whitening."""
    entries = sum(covariance.size for covariance in covariances)
    weights = sum(covariance[..., 0].size for covariance in covariances)
    return 2 * batch * entries + 2 * batch**2 * weights


@functools.cache
def peak_rate():
    """Multiply-adds per second in a large float32 matrix product."""
    matrix = jnp.ones((2048, 2048))
    product = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    return 2048**3 / first_and_steady(lambda: product(matrix, matrix))[1]


def time_scan(step, carry, data, budget):
    """Time steps as a training loop takes them: in a jitted scan that owns its state."""
    steps = len(jax.tree.leaves(data)[0])
    scan = jax.jit(functools.partial(jax.lax.scan, step), donate_argnums=0)

    def call():
        nonlocal carry
        carry, outputs = scan(carry, data)
        return carry, outputs

    first, steady = first_and_steady(call, budget)
    memory = scan.lower(carry, data).compile().memory_analysis()
    row = {
        "ms": 1e3 * steady / steps,
        "compile s": first - steady,
        "state MB": size_in_bytes(carry) / 1e6,
        "scratch MB": memory.temp_size_in_bytes / 1e6,
    }
    return row, carry


def measure(method, width, batch, budget):
    params, predict = problem(width)
    row = {"method": method, "weights": ravel_pytree(params)[0].size, "batch": batch}
    if method == "adam":
        return row | time_scan(*adam_step(params, predict), batches(50, batch), budget)[0]
    step, carry = filter_step(method, params, predict)
    floor = multiply_adds(carry[1].covariance, batch) / peak_rate()
    steps = int(np.clip(0.03 / floor, 1, 100))
    timing, (_, state) = time_scan(step, carry, batches(steps, batch), budget)
    assert state.skipped == 0
    return row | timing | {"floor ms": 1e3 * floor}


def measure_filterpy(width, batch, dtype):
    """The textbook filter's update alone: the Jacobian and the drift are given to it for free."""
    params, predict = problem(width)
    inputs, targets = jax.tree.map(lambda array: array[0], batches(1, batch))
    weights, unravel = ravel_pytree(params)
    gradient = jax.grad(lambda weights, sample: predict(unravel(weights), sample))
    jacobian = np.asarray(jax.jit(jax.vmap(gradient, (None, 0)))(weights, inputs), dtype)
    textbook = KalmanFilter(dim_x=weights.size, dim_z=batch)
    textbook.P *= 0.1
    for name in ("x", "P", "R", "_I"):  # one float64 array would promote all the others
        setattr(textbook, name, getattr(textbook, name).astype(dtype))
    _, steady = first_and_steady(lambda: textbook.update(np.asarray(targets, dtype), H=jacobian))
    assert textbook.P.dtype == dtype
    method = f"filterpy {dtype}"
    return {"method": method, "weights": weights.size, "batch": batch, "ms": 1e3 * steady}


def measure_products(width, batch):
    """The full update's four matrix products and nothing else, into memory that is reused."""
    size = ravel_pytree(problem(width)[0])[0].size

    @jax.default_matmul_precision("highest")
    def step(covariance, transposed):
        cross = covariance @ transposed
        factor = cross @ (transposed.T @ cross)
        return factor @ factor.T, None

    # A dense product takes as long on zeros, and they cannot overflow from step to step.
    timing, _ = time_scan(step, jnp.zeros((size, size)), jnp.ones((4, size, batch)), budget=1.0)
    return {"method": "products alone", "weights": size, "batch": batch, "ms": timing["ms"]}


def peak_megabytes(width):
    """Train a per-neuron filter, and read this process's peak resident memory (Linux only)."""
    measure("neuron", width, 64, budget=1.0)
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def headline():
    cases = [(method, 32) for method in ("adam", *STRUCTURES)]
    cases += [("full", 58), ("adam", 64), ("neuron", 64), ("neuron", 256)]
    rows = [measure(method, width, 64, budget=1.0) for method, width in cases]
    rows.append(measure_products(58, 64))
    # Last, because NumPy's threads keep spinning for a while after a product.
    rows += [measure_filterpy(32, 64, dtype) for dtype in ("float32", "float64")]
    with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
        peak = fresh_process.apply(peak_megabytes, (256,))
    print(f"Peak memory of a process that trains a 256×256 network: {peak:.0f} MB")
    print(f"The floor assumes {peak_rate() / 1e9:.0f} billion multiply-adds per second.")
    publish("ekf_headline", rows, peak_megabytes=peak, multiply_adds_per_second=peak_rate())


def grid(widths):
    rows = []
    for width, batch in itertools.product(widths, BATCHES):
        methods = [name for name in ("adam", *STRUCTURES) if name != "full" or width <= WIDEST_FULL]
        rows += [measure(method, width, batch, budget=0.1) for method in methods]
        if width <= WIDEST_FILTERPY:
            rows.append(measure_filterpy(width, batch, "float32"))
    publish("ekf_grid", rows, multiply_adds_per_second=peak_rate())


def degenerate_run(optimiser, steps, width=8, batch=16):
    """The state after float32 updates with dead units, rank-3 inputs and each sample twice."""
    params, predict = problem(width)
    first = params["params"]["Dense_0"]
    first["bias"] = first["bias"].at[: width // 4].set(-1e3)
    mixing = jax.random.normal(jax.random.key(1), (3, FEATURES)) / 3**0.5

    def step(carry, key):
        input_key, action_key, noise_key = jax.random.split(key, 3)
        hidden = jnp.tile(jax.random.normal(input_key, (batch // 2, 3)), (2, 1))
        actions = jnp.tile(jax.random.randint(action_key, (batch // 2,), 0, ACTIONS - 1), 2)
        targets = jnp.sin(hidden[:, 0] + actions) + 0.1 * jax.random.normal(noise_key, (batch,))
        return optimiser.update(*carry, predict, (hidden @ mixing, actions), targets)[:2], None

    keys = jax.random.split(jax.random.key(2), steps)
    return jax.lax.scan(step, (params, optimiser.init(params)), keys)[0][1]


def health(state):
    """How far P is from symmetric and positive semi-definite, in float64."""
    blocks = [np.asarray(covariance, np.float64) for covariance in state.covariance]
    eigenvalues = np.concatenate([np.linalg.eigvalsh(block).ravel() for block in blocks])
    return {
        "skipped": int(state.skipped),
        "asymmetry": max(float(np.abs(block - block.mT).max()) for block in blocks),
        "least eigenvalue": float(eigenvalues.min()),
        "greatest eigenvalue": float(eigenvalues.max()),
    }


def stability():
    rows = [
        {"structure": structure, "forgetting": forgetting}
        | health(degenerate_run(ekf(structure, forgetting=forgetting), 100_000))
        for structure in STRUCTURES
        for forgetting in (1e-4, 0.0)
    ]
    publish("ekf_stability", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=("headline", "grid", "stability"))
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS, help="for the grid")
    arguments = parser.parse_args()
    parts = {"headline": headline, "grid": lambda: grid(arguments.widths), "stability": stability}
    for name in [arguments.part] if arguments.part else parts:
        parts[name]()
