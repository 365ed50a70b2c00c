import copy
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.adapters import host_pilot
from tests.adapters.helpers import assert_close, brief
from tests.helpers import compilations

EPISODES = 256  # two blocks, given two cores


class Model:
    """Answers as Stable-Baselines3's models do, and steers towards the opponent."""

    def __init__(self):
        self.batches = []

    def predict(self, obs, gain=0.0):
        assert type(obs) is np.ndarray
        self.batches.append(len(obs))
        return gain * obs[:, :3].astype(np.float64), None


def native():
    return jc.Policy(lambda obs: 2 * obs[:3], brief().observation, "continuous")


def test_it_is_evaluated_in_batches_as_the_same_policy_in_jax_is(monkeypatch):
    monkeypatch.setattr("jaxcombat._xla.blocks.cores", lambda: 2)
    model = Model()
    report = jc.evaluate(host_pilot(model.predict, brief(), gain=2.0), brief(), EPISODES)
    assert report.rates == jc.evaluate(native(), brief(), EPISODES).rates
    assert 0 < report.win_rate < 1
    assert set(model.batches) == {2, EPISODES // 2}  # the trial, and the blocks
    with compilations() as compiled:
        jc.evaluate(host_pilot(model.predict, brief(), gain=2.0), brief(), EPISODES)
    assert compiled == []


def test_it_takes_both_seats_of_a_rollout():
    def fly(pilot):
        fights = jc.rollout(brief().replace(opponent=pilot), pilot, jax.random.key(0), 3, 12)
        return fights.obs, fights.reward, fights.outcome

    assert_close(fly(host_pilot(Model().predict, brief(), gain=2.0)), fly(native()))


def test_it_chooses_manoeuvres_for_one_fight():
    pilot = host_pilot(lambda obs: np.where(obs[:, 1] > 0, 4, 3), "head-on-v0")
    assert pilot.decide((), np.ones(17, np.float32))[1] == jc.Manoeuvre.RIGHT


def test_a_wrong_answer_is_refused_at_once():
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but got float64 of shape \(3,\)"):
        host_pilot(lambda obs: np.zeros(3), brief())
    with pytest.raises(TypeError, match=r"model\.predict"):
        host_pilot(Model(), brief())


def test_a_model_with_a_memory_is_refused():
    def predict(obs, state=None):  # as RecurrentPPO's
        return obs[:, :3], obs

    with pytest.raises(ValueError, match="has a memory"):
        host_pilot(predict, brief())
    with_values = host_pilot(lambda obs: (obs[:, :3], obs[:, 0]), brief())
    assert_close(with_values.decide((), np.arange(17, dtype=np.float32))[1], np.arange(3))


def with_jax_inside(obs):
    return np.asarray(jax.numpy.tanh(obs[:, :3]))


@pytest.mark.parametrize("again", [copy.deepcopy, lambda pilot: pickle.loads(pickle.dumps(pilot))])
def test_a_copy_stays_apart_from_the_functions_jax(again):
    pilot = host_pilot(with_jax_inside, brief())
    devices = again(pilot).controller.anchor.devices()
    assert devices == pilot.controller.anchor.devices() != {jax.devices()[0]}


# With one thread in XLA's pool, this hangs unless the fights run apart from the function's JAX.
JAX_INSIDE = """
import jax, jax.numpy as jnp, numpy as np, jaxcombat as jc
from jaxcombat.adapters import host_pilot
weights = jnp.ones((17, 256)) / 99
@jax.jit
def network(obs):
    hidden = jnp.tanh(obs @ weights) + jnp.sort(jnp.cos(obs) @ weights)
    return hidden[:, :3] + jnp.cumsum(jnp.sin(obs), 0)[:, :3]
env = jc.make("circle-v0", episode_steps=6)
pilot = host_pilot(lambda obs: np.asarray(network(obs)), env)
print(jc.evaluate(pilot, env.replace(opponent=pilot), 4096).rates["TIMEOUT"])
"""


def test_a_function_with_jax_inside_does_not_deadlock():
    command, variables = [sys.executable, "-c", JAX_INSIDE], os.environ | {"PJRT_NPROC": "1"}
    output = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=180)
    assert output.stdout.strip() == "1.0", output.stderr
