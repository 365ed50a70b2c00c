import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.training import loop
from jaxcombat.training.hooks import staged
from jaxcombat.training.plan import make_plan
from tests.training.helpers import TINY, assert_identical, short, train


@pytest.mark.optimised
def test_default_settings_learn_to_beat_the_circle(capsys):
    env = jc.make("circle-v0")
    run = jc.train("td3-lstm", env, seed=7)
    assert jc.evaluate(run.policy, env, 1024).win_rate > 0.95
    assert run.finished and run.steps < run.plan.schedule.steps
    assert jax.devices()[0].device_kind in capsys.readouterr().err


def test_chunks_of_any_length_give_the_same_run_and_compile_once():
    first = train()
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compiled.append(name)
    )
    second = train(log_every=56)
    other = train(short(range=1200), seed=1, learning_rate=1e-2)
    assert not [name for name in compiled if "backend_compile" in name]
    assert_identical(first.checkpoint, second.checkpoint)
    assert first.metrics[-1]["losses"] != other.metrics[-1]["losses"]


def test_seeds_and_rates_can_be_vmapped():
    plan = make_plan("td3-lstm", short(), 0, TINY)

    def weights(key, rate):
        agent = plan.agent.replace(learning_rate=rate)
        state, _ = loop.chunk(agent, None, loop.init(agent, plan.env, key, 8), 20)
        return state.agent.learner.actor.online["head"]["output"]["kernel"]

    keys = jax.vmap(jax.random.key)(jnp.array([0, 0, 0, 1]))
    same, again, faster, other = jax.jit(jax.vmap(weights))(keys, jnp.array([1, 1, 9, 1]) * 1e-3)
    np.testing.assert_allclose(same, again, atol=1e-6)
    assert min(np.abs(same - faster).max(), np.abs(same - other).max()) > 1e-2


def test_training_works_with_x64():
    with jax.enable_x64():
        run = train(steps=160)
    assert run.settings["precision"] == "float64"
    assert run.metrics[-1]["losses"]["critic_loss"] > 0


def test_the_curriculum_is_recorded_and_hands_over_to_the_real_opponent():
    plan = make_plan("td3-lstm", jc.make("genetic-v0"), 0, {})
    handover = plan.schedule.iterations(plan.schedule.curriculum_steps)
    assert 0 < plan.schedule.curriculum_steps < plan.schedule.steps
    hook, env = staged(plan)
    for iteration, opponent, mutual in ((handover - 1, "expert", 0), (handover, "genetic", -125)):
        now = hook(env, None, jnp.int32(iteration))
        assert now.opponent.pilots[now.opponent.choice].name == opponent
        assert now.reward.keywords["mutual"] == mutual


def test_sizes_for_a_gpu_fit_in_15_gb(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plan = make_plan("td3-lstm", jc.make("circle-v0"), 0, {})
    state = jax.eval_shape(lambda: plan.agent.init(jax.random.key(0), plan.task))
    assert plan.schedule.num_envs >= 4096
    assert 2 * jc.checks.size_in_bytes(state) < 15e9


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"agent": "td3lstm"}, ValueError, "Did you mean 'td3-lstm'"),
        ({"agent": object()}, TypeError, "lacks init, act, update, policy"),
        ({"learning_rat": 1}, ValueError, "Did you mean 'learning_rate'"),
        ({"discount": 1.0}, ValueError, r"discount must lie in \[0, 1\)"),
        ({"discount": "high"}, TypeError, "discount must be a number"),
        ({"hidden_sizes": 64}, TypeError, "hidden_sizes"),
        ({"buffer_size": 8}, ValueError, "shorter than one window"),
        ({"steps": 0}, ValueError, "steps must be from 1"),
        ({"steps": 10.5}, TypeError, "steps must be a whole number"),
        ({"seed": -1}, ValueError, "seed"),
        ({"buffer_size": 2**31 - 1, "memory_size": 512}, MemoryError, r"needs about [\d,.]+ GB"),
        ({"batch_size": 2 * 10**9}, MemoryError, "batch_size"),
        ({"env": jc.make("head-on-v0")}, ValueError, "actions='continuous'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, error, message, tmp_path):
    with pytest.raises(error, match=message):
        train(out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_steps_may_be_written_as_a_float():
    assert train(steps=1.6e2).steps == 160


@pytest.mark.parametrize("adversary", ["gradient", "exact"])
def test_an_adversary_follows_the_learners_value_and_is_stored(adversary, tmp_path):
    law = jc.Deviations.from_samples(np.zeros((2, 6)), radius=3.0)
    env = short(deviations=law, sensor=jc.Sensor(1.0))
    run = train(env, adversary=adversary, steps=320, out=tmp_path)
    aimed, obs = run.checkpoint.state.env.deviations, jnp.linspace(-1, 1, 17)
    assert aimed.exact == (adversary == "exact")
    assert float(aimed.value(obs)) == pytest.approx(float(run.value(obs)), rel=0.2)
    loaded = jc.load(tmp_path)
    assert_identical((loaded.env, loaded.value, loaded.policy), (env, run.value, run.last_policy))


def test_dqns_value_is_its_best_actions_in_the_rewards_units():
    plan = make_plan("dqn", jc.make("head-on-v0"), 0, {"num_envs": 1, "reward_scale": 0.25})
    state, obs = (
        jax.jit(plan.agent.init, static_argnums=1)(jax.random.key(0), plan.task),
        jnp.ones(17),
    )
    values = plan.agent.policy(state).values(obs)
    assert plan.agent.value(state)(obs) == pytest.approx(4 * max(values))
