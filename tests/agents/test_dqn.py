"""DQN under both update rules: on probe problems with known values, and through `train`."""

import shutil
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from jaxcombat.agents import DQN, MLP, Experience, Task
from jaxcombat.agents.dqn import QFunction
from jaxcombat.agents.replay import Windows
from jaxcombat.ekf.blocks import find_groups
from jaxcombat.ekf.jacobian import Model, Outer
from jaxcombat.training.plan import make_plan

TABLE = nn.Dense(2, use_bias=False)  # on one-hot states, its kernel is a table of values
STATES = np.eye(3, dtype=np.float32)
TASK = Task(num_envs=6, observation_size=3, action_size=2, discrete=True, actions="manoeuvres")
SMALL = {"num_envs": 4, "hidden_sizes": (8,), "batch_size": 8, "buffer_size": 64}
SMALL |= {"warmup_steps": 16, "evaluation_episodes": 4, "progress": False}

# Each row is a state, an action, the reward, the next state, terminated and truncated.
PROBE = [
    (0, 0, 0.0, 1, False, False),
    (0, 1, 1.0, 1, True, False),
    (1, 0, -1.0, 2, False, False),
    (1, 1, 4.0, 2, True, False),
    (2, 0, 1.0, 2, False, True),
    (2, 1, 0.0, 0, True, False),
]
PROBE_VALUES = [[2.0, 1.0], [0.0, 4.0], [2.0, 0.0]]  # at a discount of 0.5


def probe_step():
    state, action, reward, following, *endings = map(np.array, zip(*PROBE, strict=True))
    return Experience(STATES[state], action, reward, STATES[following], *endings)


def tabular(**settings):
    defaults = {"network": TABLE, "discount": 0.5, "reward_scale": 1.0, "n_step": 1}
    sizes = {"batch_size": 16, "buffer_size": 6, "warmup_steps": 0}
    agent = DQN(**defaults | sizes | settings).configure(TASK)
    return agent, agent.init(jax.random.key(0), TASK)


def table(values):
    return QFunction({"kernel": jnp.array(values)}, TABLE)


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.fixture(scope="module")
def env():
    return jc.make("head-on-v0", opponent="straight")


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 0.03},
        {"optimizer": optax.sgd(0.5), "double_q": False},
        {"update_rule": "ekf"},
        {"update_rule": "ekf", "forgetting": 0.1, "covariance": "full"},
    ],
    ids=["adam", "sgd", "layer", "full"],
)
def test_learns_known_values(settings):
    agent, state = tabular(updates_per_step=1000, target_rate=0.1, **settings)
    state, metrics = jax.jit(agent.update)(state, jax.random.key(1), probe_step())
    policy = agent.policy(state)
    np.testing.assert_allclose(policy.values(STATES), PROBE_VALUES, atol=0.02)
    assert policy(STATES).tolist() == [0, 1, 0]
    assert metrics["updates"] == 1000


@pytest.mark.parametrize(("double_q", "later"), [(False, [16, 32, 64]), (True, [8, 32, 24])])
def test_n_step_targets_by_hand(double_q, later):
    # Columns: no ending, a termination at the second step, a timeout there, a timeout at once.
    terminated = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
    truncated = np.array([[0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]], bool)
    valid = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0]], bool)
    reward = np.repeat([[10.0], [20.0], [40.0]], 4, axis=1)
    next_obs = np.repeat(STATES[:, None], 4, axis=1)  # step t leads to state t
    steps = Experience(next_obs, np.zeros((3, 4), int), reward, next_obs, terminated, truncated)
    online = table([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
    target = table([[8.0, 16.0], [4.0, 32.0], [24.0, 64.0]])

    agent = DQN(discount=0.5, reward_scale=0.1, n_step=3, double_q=double_q)
    expected = [3 + later[2] / 8, 2, 2 + later[1] / 4, 1 + later[0] / 2]
    targets = agent.targets(online, target, Windows(steps, valid, ()))
    np.testing.assert_allclose(targets, expected, rtol=1e-6)


def test_a_network_sees_one_observation_at_a_time():
    agent, state = tabular(network=nn.Sequential([jnp.ravel, TABLE]))
    values = agent.policy(state).values
    np.testing.assert_allclose(values(STATES), [values(obs) for obs in STATES], rtol=1e-6)


def test_the_target_network_can_be_a_periodic_copy():
    agent, state = tabular(target_rate=1.0, target_period=3)
    update, copied = jax.jit(agent.update), state.learner.online
    for count in range(1, 8):
        state, _ = update(state, jax.random.key(count), probe_step())
        assert not np.array_equal(state.learner.online["kernel"], copied["kernel"])
        copied = copied if count % 3 else state.learner.online
        assert_same(state.learner.target, copied)


def test_epsilon_falls_in_a_straight_line_after_the_warm_up():
    agent, state = tabular(warmup_steps=12, epsilon_start=0.9, epsilon_end=0.1, epsilon_steps=48)
    epsilons = [agent.epsilon(state.replay.replace(written=rows)) for rows in (1, 2, 4, 8, 99)]
    np.testing.assert_allclose(epsilons, [1.0, 0.7, 0.5, 0.1, 0.1], rtol=1e-5)


@pytest.mark.parametrize("hold", [1.0, 10.0])
def test_holding_random_actions_keeps_their_share(hold):
    agent, state = tabular(epsilon_start=0.4, epsilon_end=0.4, exploration_hold=hold)
    state = state.replace(replay=state.replay.add(probe_step()))
    obs, keys = probe_step().obs, jax.random.split(jax.random.key(1), 20_000)
    _, actions = jax.lax.scan(lambda state, key: agent.act(state, key, obs), state, keys)
    strays = np.asarray(actions != agent.policy(state)(obs))
    assert strays.mean() == pytest.approx(0.4 / 2, abs=0.02)  # half pick the best by chance
    assert strays[1:][strays[:-1]].mean() == pytest.approx(1 - 0.8 / hold, abs=0.02)


def test_one_skipped_step_is_harmless_but_a_run_of_them_is_a_problem():
    agent, good = tabular(update_rule="ekf")
    update, key = jax.jit(agent.update), jax.random.key(1)
    spoiled = probe_step()._replace(reward=np.full(6, np.nan))
    state, metrics = update(good, key, spoiled)
    assert np.isfinite(list(metrics.values())).all() and metrics["skipped"] == 1
    assert_same(state.learner.online, good.learner.online)
    assert agent.problem(state) is None
    for _ in range(99):
        state, _ = update(state, key, spoiled)
    assert "skipped 100 steps in a row" in agent.problem(state)
    assert agent.problem(update(state, key, probe_step())[0]) is None


def test_the_default_network_takes_the_filters_fast_path_to_the_same_result():
    network, optimiser = MLP(2, (4, 3)), jc.ekf()
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), STATES)["params"]
    weights = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("float32"), shapes)
    choices, targets = probe_step()[:2], probe_step().reward

    def predict(weights, choice):
        return QFunction(weights, network).value(*choice)

    def update(predict):
        return optimiser.update(weights, optimiser.init(weights), predict, choices, targets)

    model = Model(predict, weights, choices, find_groups("neuron", weights))
    jacobians = jax.eval_shape(lambda: model.jacobians(slice(None), jnp.ones((6, 1))))
    assert [type(jacobian) for jacobian in jacobians] == [Outer] * 3
    fast, plain = jax.jit(lambda: (update(predict), update(jax.jit(predict))))()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), fast, plain)


def test_settings_can_be_swept_with_vmap():
    agent, state = tabular(update_rule="ekf")

    def step_size(noise):
        moved, _ = agent.replace(observation_noise=noise).update(
            state, jax.random.key(1), probe_step()
        )
        return jnp.abs(moved.learner.online["kernel"] - state.learner.online["kernel"]).sum()

    large, small = jax.jit(jax.vmap(step_size))(jnp.array([0.1, 10.0]))
    assert large > small > 0


@pytest.mark.parametrize("rule", ["gradient", "ekf"])
def test_keeps_its_types_in_float64(rule):
    with jax.enable_x64():
        agent, state = tabular(update_rule=rule, network=None)
        key, experience = jax.random.key(1), TASK.blank()
        after = jax.eval_shape(
            lambda: agent.update(agent.act(state, key, experience.obs)[0], key, experience)[0]
        )
    assert_same(*(jax.tree.map(lambda leaf: leaf.dtype.name, tree) for tree in (state, after)))


def test_the_filter_resumes_bit_for_bit_and_loads(env, tmp_path):
    whole = jc.train("dqn-ekf", env, steps=200, **SMALL)
    half = jc.train("dqn-ekf", env, steps=100, out=tmp_path, **SMALL)
    resumed = jc.load(tmp_path).resume(steps=200, progress=False)
    assert_same(resumed.checkpoint.state, whole.checkpoint.state)
    assert_same(jc.load(tmp_path).policy, resumed.policy)
    earlier, later = (run.checkpoint.state.agent.learner.rule_state for run in (half, resumed))
    assert not np.array_equal(earlier.covariance.sums[0][0], later.covariance.sums[0][0])
    with pytest.raises(FileExistsError, match="update_rule"):
        jc.train("dqn", env, steps=200, out=tmp_path, **SMALL)


def test_a_stalled_filter_stops_training(env):
    broken = nn.Sequential([nn.Dense(7), lambda values: jnp.log(-1 - values**2)])
    with pytest.raises(jc.TrainingDiverged, match="steps in a row"):
        jc.train("dqn-ekf", env, steps=800, network=broken, **SMALL)


@pytest.mark.optimised
def test_learns_to_win(env):
    run = jc.train("dqn", env, steps=3000 * 256, progress=False)
    assert jc.evaluate(run.policy, env, episodes=512).win_rate > 0.9


def test_another_covariance_brings_its_own_defaults(env):
    usual, other = (make_plan("dqn-ekf", env, 0, s).agent for s in ({}, {"covariance": "neuron"}))
    assert (usual.covariance, usual.batch_size) == ("layer", 1024)
    assert (other.batch_size, other.forgetting, other.target_rate) == (64, 1e-4, 0.1)


def test_a_run_of_version_0_2_goes_on_with_its_covariance(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store" / "format_2_filter", tmp_path / "run")
    old = jc.load(tmp_path / "run").save(tmp_path / "copy")  # which reads the checkpoint
    new = old.resume(steps=64, progress=False)
    before, after = (run.checkpoint.state.agent.learner.rule_state for run in (old, new))
    assert after.skipped == 0
    # The last layer's biases have learned from the stored P, and not from a fresh prior.
    variances = [np.sum(state.covariance[-1][:, -1, -1]) for state in (after, before)]
    assert variances[0] < variances[1] < 0.7


@pytest.mark.parametrize("learner", ["dqn", "dqn-ekf"])
def test_the_paper_preset_is_its_table(env, learner):
    plan = make_plan(learner, env, 0, {"preset": "paper"})
    agent = plan.agent
    assert (agent.buffer_size, agent.discount, agent.batch_size) == (20_000, 0.9, 64)
    assert (agent.learning_rate, agent.epsilon_start, agent.epsilon_end) == (0.008, 0.95, 0.01)
    assert (agent.covariance, agent.n_step, agent.double_q) == ("full", 1, False)
    assert (plan.schedule.num_envs, plan.schedule.steps) == (1, 6000 * 250)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"update_rule": "kalman"}, ValueError, "Choose from: gradient, ekf"),
        ({"covariance": "neurons"}, ValueError, "Did you mean 'neuron'"),
        ({"observation_noise": 0.0}, ValueError, "observation_noise must lie in"),
        ({"forgetting": 2.0}, ValueError, "forgetting must lie in"),
        ({"epsilon_end": 1.5}, ValueError, "epsilon_end must lie in"),
        ({"epsilon_steps": 0}, ValueError, "epsilon_steps must be from 1"),
        ({"exploration_hold": 0.5}, ValueError, "exploration_hold must lie in"),
        ({"target_period": 0}, ValueError, "target_period must be from 1"),
        ({"n_step": 2.5}, TypeError, "n_step must be a whole number"),
        ({"double_q": "no"}, TypeError, "True or False"),
        ({"hidden_sizes": 64}, TypeError, r"such as \(64, 64\)"),
        ({"n_step": 8, "buffer_size": 256}, ValueError, "shorter than one window"),
        ({"optimizer": optax.sgd(0.1)}, ValueError, "Leave optimizer out"),
        ({"network": nn.Dense(3)}, ValueError, "network must return 7 numbers"),
        ({"covariance": "full", "hidden_sizes": (2048, 2048)}, MemoryError, "GB.*'neuron'"),
    ],
)
def test_bad_settings(env, settings, error, message):
    with pytest.raises(error, match=message):
        jc.train("dqn-ekf", env, **settings)


def test_needs_manoeuvres(env):
    with pytest.raises(ValueError, match="Pass actions='manoeuvres'"):
        jc.train("dqn", jc.make("circle-v0"))
    with pytest.raises(ValueError, match="train 'dqn'"):
        jc.train("td3", env)
