"""What a filter update costs beside Adam's, and how it stands up to float32.

python -m benchmarks.ekf               # the first three parts below
python -m benchmarks.ekf headline      # each covariance at batches of 64 and 1,024
python -m benchmarks.ekf raw           # raw states in metres, in float32 and float64
python -m benchmarks.ekf stability     # 20,000 float32 updates on degenerate data
python -m benchmarks.ekf precision     # of its products on an H100; needs what `launches` does
"""

import argparse
import functools
import re
import statistics
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcombat as jc
from benchmarks.common import publish
from benchmarks.launches import compile_for_h100
from jaxcombat.checks import size_in_bytes
from jaxcombat.ekf import ekf

FEATURES, ACTIONS = 20, 7
STRUCTURES = ("full", "layer", "neuron", "diagonal")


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


def cost(method, width, batch):
    """Milliseconds for each update in a jitted scan, once warm, and the state's megabytes."""
    params, predict = problem(width)
    is_cheap = method in ("adam", "layer")
    step, carry = (
        adam_step(params, predict) if method == "adam" else filter_step(method, params, predict)
    )
    steps = 100 if is_cheap else max(2, 512 // batch)  # the layer form's renewals come every 25
    scan = jax.jit(functools.partial(jax.lax.scan, step), donate_argnums=0)
    # Other processes may share a core, so on a CPU the clock is this process's own.
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    data, times = batches(steps, batch), []
    for _ in range(5):
        start = clock()
        carry, _ = jax.block_until_ready(scan(carry, data))
        times.append(clock() - start)
    assert method == "adam" or carry[1].skipped == 0
    return 1e3 * statistics.median(times[2:]) / steps, size_in_bytes(carry[1]) / 1e6


def headline():
    rows = []
    for width, methods in ((58, STRUCTURES), (256, STRUCTURES[1:])):
        weights = sum(leaf.size for leaf in jax.tree.leaves(problem(width)[0]))
        for method in ("adam", *methods):
            (small, megabytes), (large, _) = (cost(method, width, batch) for batch in (64, 1024))
            row = {"weights": weights, "method": method, "ms at 64": small, "ms at 1,024": large}
            rows.append(row | {"ratio": large / small, "state MB": megabytes})
    publish("ekf_headline", rows)


@functools.cache
def raw_states():
    """400 batches of 64: both aircraft's states in SI units, and their distance in kilometres."""
    fights = jc.rollout(jc.make("expert-v0"), "expert", jax.random.key(0), 128, 200)
    states = np.stack([*fights.own, *fights.opponent], -1).reshape(-1, 12).astype(float)
    states = np.random.default_rng(0).permutation(states).reshape(400, 64, 12)
    return states, np.linalg.norm(states[..., :3] - states[..., 6:9], axis=-1) / 1000


@jax.jit
def fit_raw(optimiser, inputs, targets):
    """The last state and each update's info, for 16 ReLUs in the widest type that JAX allows."""
    model = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(1)])
    params = optax.tree.cast(model.init(jax.random.key(0), inputs[0, 0]), inputs.dtype)

    def step(carry, batch):
        params, state, info = optimiser.update(*carry, lambda w, x: model.apply(w, x)[0], *batch)
        return (params, state), info

    (_, state), info = jax.lax.scan(step, (params, optimiser.init(params)), (inputs, targets))
    return state, info


def raw():
    rows, (inputs, targets) = [], raw_states()
    scales = 10.0 ** np.arange(-7, 1)  # the largest inputs run from about 0.001 to 10,000
    for structure in STRUCTURES:
        fits = [jax.device_get(fit_raw(ekf(structure), s * inputs, targets)[1]) for s in scales]
        with jax.enable_x64():
            exact = jax.device_get(fit_raw(ekf(structure), inputs, targets)[1])
        rows.append(
            {
                "covariance": structure,
                "skipped at any scale": sum(int(info.skipped[-1]) for info in fits),
                "least variance": min(float(info.min_variance.min()) for info in fits),
                "float32 loss": float(fits[-1].loss[-50:].mean()),
                "float64 loss": float(exact.loss[-50:].mean()),
            }
        )
    publish("ekf_raw", rows, target_variance=targets.var())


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
        | health(degenerate_run(ekf(structure, forgetting=forgetting), 20_000))
        for structure in ("full", "neuron", "diagonal")
        for forgetting in (1e-4, 0.0)
    ]
    publish("ekf_stability", rows)


def precision():
    """Adam's row shows what the compiler does when it is not told."""
    rows, (params, predict) = [], problem(32)
    for method in ("adam", *STRUCTURES):
        is_adam = method == "adam"
        step, carry = (
            adam_step(params, predict) if is_adam else filter_step(method, params, predict)
        )
        scan = functools.partial(jax.lax.scan, step)
        text = compile_for_h100(scan, (carry, batches(2, 256))).as_text()
        products = re.findall(
            r"^.*(?: dot\(|custom_call_target=.__cublas\$(?:gemm|lt)).*", text, re.M
        )
        highest = [p for p in products if re.search(r"highest.?,.?highest", p, re.I)]
        rows.append({"method": method, "products": len(products), "at the highest": len(highest)})
    publish("ekf_precision", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"headline": headline, "raw": raw, "stability": stability}
    parser.add_argument("part", nargs="?", choices=[*parts, "precision"])
    part = parser.parse_args().part
    for name in [part] if part else parts:
        parts.get(name, precision)()
