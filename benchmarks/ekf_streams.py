"""The filter against Adam after one pass over public data that scikit-learn and statsmodels ship.

    python -m benchmarks.ekf_streams

Each seed shuffles the rows into a stream, a validation part and a test part. Settings are tuned on
the validation log-likelihood of seeds from 100, and reported on the test parts of seeds from 0.
"""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import sklearn.datasets
import statsmodels.datasets

from benchmarks.common import margin, publish
from jaxcombat.ekf import ekf

BATCH, WIDTH = 16, 32
SEEDS, TUNING_SEEDS = range(10), range(100, 103)
RATES = [1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0]
PRIORS = [1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]
FORGETTING = {"layer": [0.0, 0.003, 0.01, 0.03, 0.1, 0.3], "neuron": [0.0, 1e-3, 1e-2, 0.1]}
FORGETTING["full"] = FORGETTING["neuron"]


@functools.cache
def dataset(task):
    if task == "categorical":  # 1,797 handwritten digits, from the UCI repository
        digits = sklearn.datasets.load_digits()
        return digits.data / 8 - 1, digits.target
    # 20,190 people-years of the RAND Health Insurance Experiment: log(1 + visits to a doctor).
    table = statsmodels.datasets.randhie.load_pandas()
    return table.exog.to_numpy(), np.log1p(table.endog.to_numpy())


def split(task, seed):
    """The stream's batches, then the validation and test parts. Scales come from the stream."""
    inputs, targets = dataset(task)
    order = np.random.default_rng(seed).permutation(len(inputs))
    cut = int(0.6 * len(order)) // BATCH * BATCH
    if task == "gaussian":
        inputs, targets = (
            (x - x[order[:cut]].mean(0)) / x[order[:cut]].std(0) for x in (inputs, targets)
        )
    parts = order[:cut].reshape(-1, BATCH), *np.array_split(order[cut:], 2)
    return [(inputs[rows], targets[rows]) for rows in parts]


def predict(task, params, x):
    return network(task).apply(params, x).squeeze()


def network(task):
    return nn.Sequential([nn.Dense(WIDTH), nn.tanh, nn.Dense(1 if task == "gaussian" else 10)])


def with_adam(task, settings, params, stream, inputs):
    rate, last_share = settings
    adam = optax.adam(lambda step: rate * (1 - (1 - last_share) * step / len(stream[0])))
    loss = (
        optax.squared_error
        if task == "gaussian"
        else optax.softmax_cross_entropy_with_integer_labels
    )

    def step(carry, batch):
        value, gradient = jax.value_and_grad(
            lambda w: loss(predict(task, w, batch[0]), batch[1]).mean()
        )(carry[0])
        change, state = adam.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], change), state), value

    (params, _), losses = jax.lax.scan(step, (params, adam.init(params)), stream)
    outputs = predict(task, params, inputs)
    return outputs, jnp.zeros_like(outputs), losses


def with_filter(covariance, task, settings, params, stream, inputs):
    optimiser = ekf(covariance, likelihood=task, prior_variance=settings[0], forgetting=settings[1])
    model = functools.partial(predict, task)

    def step(carry, batch):
        params, state, info = optimiser.update(*carry, model, *batch)
        return (params, state), info.loss

    (params, state), losses = jax.lax.scan(step, (params, optimiser.init(params)), stream)
    return (
        model(params, inputs),
        optimiser.predictive_variance(params, state, model, inputs),
        losses,
    )


def judge_numbers(mean, variance, losses, targets):
    # Both learners take the targets' noise from their own errors in the stream's last quarter.
    spread = jnp.sqrt(variance + losses[-len(losses) // 4 :].mean())
    return {
        "error": jnp.sqrt(jnp.mean((mean - targets) ** 2)),
        "log-likelihood": jax.scipy.stats.norm.logpdf(targets, mean, spread).mean(),
        "covered": jnp.mean(jnp.abs(targets - mean) < 1.96 * spread),
    }


def judge_labels(logits, variance, _, labels):
    """The interval is the likeliest classes that hold 95%, with only a share of the last one."""
    chances = jax.nn.softmax(logits / jnp.sqrt(1 + np.pi / 8 * variance))  # MacKay's approximation
    own = jnp.take_along_axis(chances, labels[:, None], 1)
    likelier = jnp.sum(chances * (chances > own), 1, keepdims=True)
    return {
        "error": jnp.mean(chances.argmax(1) != labels),
        "log-likelihood": jnp.log(own).mean(),
        "without P": -optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(),
        "covered": jnp.clip((0.95 - likelier) / own, 0, 1).mean(),
    }


def compare(task, name):
    learn = with_adam if name == "Adam" else functools.partial(with_filter, name)
    judge = judge_numbers if task == "gaussian" else judge_labels

    @jax.jit
    def one_pass(settings, seed, stream, held_out):
        params = network(task).init(jax.random.key(seed), held_out[0])
        return judge(*learn(task, settings, params, stream, held_out[0]), held_out[1])

    def results(settings, seeds, part):
        splits = {seed: split(task, seed) for seed in seeds}
        runs = [one_pass(settings, seed, parts[0], parts[part]) for seed, parts in splits.items()]
        return {measure: np.array([run[measure] for run in runs]) for measure in runs[0]}

    def score(settings):
        return np.nan_to_num(results(settings, TUNING_SEEDS, 1)["log-likelihood"].mean(), nan=-9)

    ladders = (RATES, [0.0, 0.1, 0.3, 1.0]) if name == "Adam" else (PRIORS, FORGETTING[name])
    best = max(itertools.product(*ladders), key=score)
    cells = {k: f"{v.mean():.4f} ± {margin(v):.4f}" for k, v in results(best, SEEDS, 2).items()}
    return {"task": task, "learner": name, "settings": best} | cells


if __name__ == "__main__":
    names = {
        "gaussian": ("Adam", "layer", "neuron", "full"),
        "categorical": ("Adam", "layer", "neuron"),
    }
    publish("ekf_streams", [compare(task, name) for task in names for name in names[task]])
