"""A tiny run of each format opens whole and resumes. Never regenerate one.

The returns after resuming are those that release 0.2.0 gave from the same folders.
"""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from tests.store import own_code
from tests.training.helpers import TINY, short


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).parent / name, tmp_path / name)


def action_of(policy):
    return policy.decide(policy.init(None), jnp.linspace(-1, 1, 17))[1]


def test_a_run_of_format_1(copy):
    """Made by `train(steps=320, out=...)` with the first release."""
    run = jc.load(copy("format_1"))
    assert (run.steps, run.env.name, run.plan.agent.memory_size) == (320, "circle-v0", 4)
    for policy in (run.policy, run.last_policy):
        np.testing.assert_allclose(action_of(policy), [0.235516, 0.574474, 0.156553], atol=1e-5)
    row = run.resume(480, progress=False).metrics[-1]
    assert (row["updates"], row["return"]) == (57, pytest.approx(-5.59396, abs=2e-3))
    assert jc.load(run.path).resume(640, progress=False).steps == 640


def test_a_batch_of_format_2(copy):
    """Made by `train(mixed(), seed=[0, 1], steps=320, **SELF_PLAY)`."""
    runs = jc.load(copy("format_2"))
    assert (runs.labels, runs[1].plan.seed, runs[1].steps) == (("td3-lstm",) * 2, 1, 320)
    expected = [-0.04020996, 0.1652899, 0.20233011]
    np.testing.assert_allclose(action_of(runs[1].policy), expected, atol=1e-5)
    rows = [run.metrics[-1] for run in runs.resume(480, progress=False)]
    assert [row["return"] for row in rows] == pytest.approx([-5.23791, -2.02706], abs=2e-3)
    assert list(rows[1]["pool"]) == ["straight", "circle", "self at 160", "self at 320"]


def test_the_call_that_made_an_old_run_resumes_it(copy):
    """With the settings that it began with, though the defaults have changed."""
    path, call = copy("format_1"), TINY
    run = jc.train("td3-lstm", short(), steps=480, out=path, progress=False, **call)
    agent, row = run.plan.agent, run.metrics[-1]
    assert (agent.optimizer, agent.learning_rate, agent.discount) == ("adam", 1.5e-3, 0.98)
    assert (row["updates"], row["return"]) == (57, pytest.approx(-5.59396, abs=2e-3))
    assert jc.train("td3-lstm", short(), out=path, progress=False, **call).steps == 480
    copied = run.save(path.with_name("copy")).path
    assert jc.train("td3-lstm", short(), out=copied, progress=False, **call).steps == 480
    with pytest.raises(FileExistsError, match="window was 2 and is now 8"):
        jc.train("td3-lstm", short(), out=path, **call | {"window": None})
    for change in ({"learning_rate": 0.1}, {"self_play": True}, {"memory_size": 0}):
        with pytest.raises(FileExistsError, match=next(iter(change))):
            jc.train("td3-lstm", short(), out=path, **call | change)


def test_an_old_run_of_a_subclass_of_a_learner(copy):
    """Made by `jc.train(Mine(), short(), steps=40, num_envs=4, hidden_sizes=(4,), ...)`."""

    class Mine(jc.agents.PPO):
        pass

    path, sizes = copy("format_2_subclass"), {"num_envs": 4, "hidden_sizes": (4,)}
    assert jc.load(path, agent=Mine()).plan.agent.optimizer == "adam"
    with pytest.warns(UserWarning, match="cannot tell for certain"):
        run = jc.train(Mine(), short(), 0, 160, path, False, evaluation_episodes=4, **sizes)
    assert run.metrics[-1]["updates"] == 2 * 4
    assert jc.load(path, agent=Mine()).history(200).plan.agent == run.plan.agent


def test_a_run_of_format_2_with_a_users_code(copy):
    path, agent = copy("format_2_own_code"), jc.agents.PPO(optimizer=optax.adam(1e-3))
    with pytest.warns(UserWarning, match="reward gives other values"):
        jc.load(path, agent=agent, **own_code.code() | {"reward": lambda t: t.own.z})
    run = jc.load(path, agent=agent, **own_code.code())
    with pytest.warns(UserWarning, match="cannot tell for certain that your agent and observation"):
        run = run.resume(80, progress=False)
    assert run.metrics[-1]["return"] == pytest.approx(16.7126, abs=2e-3)


def test_runs_of_format_3(copy):
    """Made with `steps=32, num_envs=4, hidden_sizes=(8,)`, by PPO and by the layer filter."""
    run = jc.load(copy("format_3"))
    np.testing.assert_allclose(action_of(run.policy), [0.713526, -0.035484, -0.48333], atol=1e-5)
    row = run.resume(64, progress=False).metrics[-1]
    assert (row["updates"], row["return"]) == (16, pytest.approx(4.0224, abs=2e-3))

    run = jc.load(copy("format_3_filter"))
    run = run.save(run.path.with_name("whole"))  # which reads the checkpoint
    information = run.checkpoint.state.agent.learner.rule_state.covariance
    found = information.sums[1][0].trace(), run.value(jnp.ones(17))
    assert found == pytest.approx((188.3933, 5.820077), rel=1e-5)
