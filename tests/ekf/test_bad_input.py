"""Each mistake gets an error that says what to change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcombat.ekf import ekf

WEIGHTS = np.ones(3, np.float32)


def update(**changes):
    arguments = {
        "params": WEIGHTS,
        "state": ekf().init(WEIGHTS),
        "predict": jnp.dot,
        "inputs": np.ones((5, 3)),
        "targets": np.ones(5),
    }
    return ekf().update(**arguments | changes)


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


def test_a_batch_that_cannot_fit():
    with pytest.raises(MemoryError, match="smaller batches"):
        update(inputs=np.ones((10**6, 3)), targets=np.ones(10**6))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"targets": np.ones((5, 1))}, ValueError, r"targets must have shape \(5,\)"),
        ({"targets": 1.0}, ValueError, r"targets must have shape \(5,\)"),
        ({"predict": jnp.multiply}, ValueError, r"must return a scalar.*\[3\]"),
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
