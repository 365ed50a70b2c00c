"""Each mistake gets an error that says what to change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcombat.ekf import ekf

WEIGHTS = np.ones(3, np.float32)
CLASSES = {"likelihood": "categorical", "predict": jnp.multiply}


def update(likelihood="gaussian", **changes):
    arguments = {
        "params": WEIGHTS,
        "state": ekf().init(WEIGHTS),
        "predict": jnp.dot,
        "inputs": np.ones((5, 3)),
        "targets": np.ones(5),
    }
    return ekf(likelihood=likelihood).update(**arguments | changes)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prior_variance", 0.0),
        ("prior_variance", np.inf),
        ("observation_noise", 0.0),
        ("observation_noise", np.nan),
        ("process_noise", -1e-9),
        ("forgetting", -0.1),
        ("forgetting", 1.1),
    ],
)
def test_noise_out_of_range(name, value):
    with pytest.raises(ValueError, match=f"{name} must lie in"):
        ekf(**{name: value})
    with pytest.raises(ValueError, match=f"{name} must lie in"):
        ekf().replace(**{name: value}).init(WEIGHTS)


def test_several_values_for_one_setting():
    with pytest.raises(ValueError, match=r"observation_noise must be a single number.*vmap"):
        ekf(observation_noise=np.ones(5)).init(WEIGHTS)


def test_unknown_structure():
    with pytest.raises(ValueError, match="Did you mean 'neuron'"):
        ekf("per-neuron")


def test_a_covariance_that_cannot_fit():
    with pytest.raises(MemoryError, match=r"4,000,000 weights \(64,000.0 GB\).*'neuron'"):
        ekf("full").init(jax.ShapeDtypeStruct((2000, 2000), jnp.float32))


def test_unknown_likelihood():
    with pytest.raises(ValueError, match="Did you mean 'bernoulli'"):
        ekf(likelihood="bernouli")


def test_under_jit_a_bad_label_skips_the_step():
    _, state, _ = jax.jit(lambda labels: update(**CLASSES, targets=labels))(np.arange(5))
    assert state.skipped == 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"targets": np.ones((5, 1))}, ValueError, r"targets must have shape \(5,\)"),
        ({"targets": 1.0}, ValueError, r"targets must have shape \(5,\)"),
        ({"predict": jnp.outer}, ValueError, r"must return a scalar or a vector.*\[3,3\]"),
        ({"predict": jnp.multiply}, ValueError, r"targets must have shape \(5, 3\)"),
        ({"noise": np.ones(4)}, ValueError, r"noise must have shape \(5,\)"),
        ({"noise": np.zeros(5)}, ValueError, "must be above 0"),
        ({"mask": np.ones((5, 2), bool)}, ValueError, r"mask must have shape \(5,\)"),
        ({"mask": np.full(5, 0.5)}, ValueError, "true or false"),
        ({"likelihood": "bernoulli", "targets": -np.ones(5)}, ValueError, r"lie in \[0, 1\]"),
        ({"likelihood": "categorical"}, ValueError, "needs a vector of logits"),
        (CLASSES | {"targets": np.arange(5)}, ValueError, "labels from 0 to 2"),
        (CLASSES | {"targets": np.ones((5, 3))}, ValueError, "sum to 1"),
        ({"predict": lambda w, x: (w @ x, x)}, ValueError, "must return a scalar"),
        ({"predict": lambda w, x: None}, ValueError, "must return a scalar"),
        ({"inputs": (np.ones((5, 3)), np.ones(4))}, ValueError, "same leading batch axis"),
        ({"inputs": np.ones((0, 3))}, ValueError, "at least one sample"),
        ({"inputs": 1.0}, ValueError, "same leading batch axis"),
        ({"params": np.ones(4)}, ValueError, "this filter's init"),
        ({"params": {"count": np.ones(3, int)}}, TypeError, "count.*floating-point"),
        ({"params": {}}, ValueError, "no weights"),
        ({"state": None}, TypeError, "must come from init"),
    ],
)
def test_bad_arguments_to_update(changes, error, message):
    with pytest.raises(error, match=message):
        update(**changes)
