import copy

import jax
import numpy as np
import pytest

from jaxcombat import adapters
from tests.adapters.helpers import assert_close, assert_same_step, brief, random_actions

gymnax = pytest.importorskip("gymnax", reason="gymnax 1.1 cannot be installed beside jax 0.12")
pytestmark = pytest.mark.filterwarnings("error")
KEY, ACTION = jax.random.key(0), np.zeros(3, np.float32)


def test_it_flies_as_the_environment_does_across_episodes():
    env, adapter = brief(), adapters.GymnaxEnv(brief())
    (expected, timestep), (obs, state) = env.reset(KEY), adapter.reset(KEY)
    assert_close(obs, timestep.obs)
    endings = set()
    for key, action in zip(jax.random.split(KEY, 300), random_actions(300), strict=True):
        expected, timestep = env.step(expected, action)
        obs, state, reward, terminated, truncated, info = adapter.step(key, state, action)
        assert_same_step(info["final_observation"], reward, terminated, truncated, info, timestep)
        assert adapter.is_terminated(expected, None) == terminated
        if timestep.done:
            endings.add((bool(terminated), bool(truncated)))
            expected, timestep = env.reset(key)
        assert_close((obs, state.time), (timestep.obs, expected.step))
    assert endings == {(True, False), (False, True)}


def test_it_agrees_with_the_step_that_gymnax_builds_from_its_parts():
    adapter = adapters.GymnaxEnv(brief())
    inherited, params = gymnax.environments.environment.Environment.step, adapter.default_params
    _, state = adapter.reset(KEY)
    for limit in (1, 2):
        params = params.replace(max_steps_in_episode=limit)
        theirs = inherited(adapter, KEY, state, ACTION, params)
        ours = adapter.step(jax.random.split(KEY)[1], state, ACTION, params)
        assert_close(ours, theirs)
        assert ours[4] == (limit == 1)


def test_the_legacy_step_merges_the_endings_and_survives_rejaxs_deep_copy():
    adapter = copy.deepcopy(adapters.GymnaxEnv(brief(), legacy_step=True, episode_steps=1))
    _, state = adapter.reset(KEY)
    _, _, _, done, info = adapter.step(KEY, state, ACTION)
    assert (done, info["terminated"], info["truncated"]) == (True, False, True)
    users = adapters.GymnaxEnv(brief(), reward=lambda t: t.own.z)
    assert copy.deepcopy(users).default_params.env.reward.name == "<lambda>"


def test_gymnaxs_wrappers_take_it_under_vmap():
    adapter = adapters.GymnaxEnv(brief(), episode_steps=2)
    from gymnax.wrappers import LogWrapper

    logged, params = LogWrapper(adapter), adapter.default_params

    def fly(key):
        def step(state, key):
            action = adapter.action_space(params).sample(key)
            obs, state, reward, *_, info = logged.step(key, state, action, params)
            return state, (adapter.observation_space(params).contains(obs), reward, info)

        return jax.lax.scan(step, logged.reset(key, params)[1], jax.random.split(key, 2))[1]

    inside, rewards, info = jax.jit(jax.vmap(fly))(jax.random.split(KEY, 3))
    assert inside.all()
    assert_close(info["returned_episode_returns"][:, 1], rewards.sum(axis=1))


def test_gradients_pass_only_when_asked_for():
    def slope(adapter):
        _, state = adapter.reset(KEY)
        speed = lambda action: adapter.step_env(KEY, state, action, None)[1].own.speed  # noqa: E731
        return jax.jit(jax.grad(speed))(ACTION)[0]

    adapter = adapters.GymnaxEnv(brief())
    assert slope(adapter) == 0
    # Throttle spans 3 g over [-1, 1], for one time step.
    physics = brief().physics
    expected = 1.5 * float(physics.gravity * physics.time_step)
    assert slope(adapter.with_transition_gradients()) == pytest.approx(expected, rel=1e-3)


def test_manoeuvres_are_discrete():
    adapter = adapters.GymnaxEnv("head-on-v0")
    assert (adapter.action_space().n, adapter.num_actions) == (7, 7)
