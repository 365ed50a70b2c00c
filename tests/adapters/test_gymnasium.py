import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import jaxcombat as jc
from jaxcombat.adapters import GymnasiumEnv, GymnasiumVectorEnv
from tests.adapters.helpers import (
    COUNT,
    SETTINGS,
    assert_close,
    assert_same_step,
    brief,
    random_actions,
    reference,
)
from tests.helpers import compilations

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", ["circle-v0", "head-on-v0"])
def test_gymnasium_accepts_a_registered_id(name):
    env = gymnasium.make(f"jaxcombat.adapters.gymnasium:jaxcombat/{name}")
    check_env(env.unwrapped)


def test_gymnasium_accepts_an_env_with_a_users_parts():
    env = brief().replace(reward=lambda t: t.own.z / 1000, observation=["height", "speed"])
    check_env(GymnasiumEnv(env), skip_render_check=True)
    made = gymnasium.make(GymnasiumEnv(env).spec)
    made.reset(seed=0)
    obs, reward, *_ = made.step(np.zeros(3))
    assert reward == pytest.approx(4 * obs[0] + 6, abs=1e-4)


def test_every_scenario_is_registered():
    ids = [spec for spec in gymnasium.registry.values() if spec.namespace == "jaxcombat"]
    assert {spec.id: spec.kwargs["env"] for spec in ids} == {
        f"jaxcombat/{name}": name for name in jc.SCENARIOS
    }


def test_it_flies_as_the_environment_does_across_episodes():
    env, actions = gymnasium.make("jaxcombat/circle-v0", **SETTINGS), random_actions(300)
    obs, _ = env.reset(seed=5)
    endings = set()
    for action, (before, timestep) in zip(actions, reference(brief(), 5, actions), strict=True):
        assert_close(obs, before)
        obs, reward, terminated, truncated, info = env.step(action)
        assert_same_step(obs, reward, terminated, truncated, info, timestep)
        if terminated or truncated:
            endings.add((terminated, truncated))
            obs, _ = env.reset()
    assert endings == {(True, False), (False, True)}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_matches_gymnasiums_own_vector_of_single_fights(mode):
    ours = gymnasium.make_vec("jaxcombat/circle-v0", COUNT, autoreset_mode=mode, **SETTINGS)
    theirs = SyncVectorEnv([lambda: GymnasiumEnv(brief())] * COUNT, autoreset_mode=mode)
    assert isinstance(ours, GymnasiumVectorEnv)
    assert ours.action_space == theirs.action_space
    assert ours.observation_space == theirs.observation_space
    ours, theirs = DictInfoToList(ours), DictInfoToList(theirs)
    assert_close(ours.reset(seed=3), theirs.reset(seed=3))
    endings = np.zeros(2)
    for actions in random_actions(80, COUNT):
        result = ours.step(actions)
        assert_close(result, theirs.step(actions))
        endings += np.sum(result[2:4], axis=1)
        if mode is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            assert_close(*(env.reset(options={"reset_mask": ended}) for env in (ours, theirs)))
    assert endings.min() > 0
    seeds = [7, None, 2**40, 7]
    assert_close(ours.reset(seed=seeds), theirs.reset(seed=seeds))


def test_fights_without_a_seed_differ():
    first, second = (GymnasiumVectorEnv(brief(), COUNT).reset()[0] for _ in range(2))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 2 * COUNT


def test_another_adapter_with_other_numbers_compiles_nothing():
    def fly(env):
        adapter = GymnasiumEnv(env)
        adapter.reset(seed=0)
        adapter.step([0, 0, 0])
        return adapter.step(np.zeros(3))[3]

    shorter = brief().replace(episode_steps=2)
    assert not fly(brief())
    with compilations() as compiled:
        assert fly(shorter)
    assert compiled == []


def test_a_frame_shows_the_present_episode_alone():
    env, action = GymnasiumEnv(brief(), render_mode="rgb_array"), np.zeros(3, np.float32)
    env.reset(seed=1)
    env.step(action)
    env.reset(seed=0)
    env.step(action)
    start, _ = brief().reset(jax.random.key(0))
    after, _ = brief().step_and_reset(start, action)
    paths = jax.tree.map(np.append, (start.own, start.opponent), (after.own, after.opponent))
    assert np.mean(env.render() != jc.viz.frame(*paths)) < 1e-4
    vector = GymnasiumVectorEnv(brief(), COUNT, render_mode="rgb_array")
    vector.reset(seed=0)
    vector.step(np.zeros((COUNT, 3)))
    same = [np.mean(frame != env.render()) < 1e-4 for frame in vector.render()]
    assert same == [True, False, False, False]


def test_controls_are_bounded_by_the_widest_airframe():
    airframe = jc.RandomAirframe(jc.Airframe(min_nx=-2.0), jc.Airframe(max_nz=9.0))
    space = GymnasiumEnv("circle-v0", actions="controls", own_airframe=airframe).action_space
    assert_close((space.low, space.high), (np.array([-2, 0, -np.pi]), np.array([2, 9, np.pi])))


def test_misuse_is_named():
    env = GymnasiumEnv(brief(), episode_steps=1)
    with pytest.raises(RuntimeError, match="Call reset first"):
        env.step(np.zeros(3))
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"shape \(3,\), but got float64 of shape \(2,\)"):
        env.step(np.zeros(2))
    with pytest.raises(ValueError, match="not Controls"):
        env.step(jc.Controls(0.0, 1.0, 0.0))
    env.step(np.zeros(3))
    with pytest.raises(RuntimeError, match="has ended"):
        env.step(np.zeros(3))
    for action in (7, -1, 1.5):
        with pytest.raises(ValueError, match="an integer from 0 to 6"):
            GymnasiumEnv("head-on-v0").step(action)
    with pytest.raises(ValueError, match="Unknown render_mode"):
        GymnasiumEnv(brief(), render_mode="ansi")
    with pytest.raises(ValueError, match="one seed or 4"):
        GymnasiumVectorEnv(brief(), COUNT).reset(seed=[1, 2])
    with pytest.raises(TypeError, match=r"must come from jaxcombat\.make"):
        GymnasiumEnv(None)


PROBE = """
import sys
import jaxcombat.adapters as adapters
assert not {"gymnasium", "gymnax", "pettingzoo", "tensorboard"} & set(sys.modules)
import gymnasium
gymnasium.make("jaxcombat.adapters.gymnasium:jaxcombat/circle-v0")
assert not {"gymnax", "pettingzoo", "tensorboard", "matplotlib"} & set(sys.modules)
sys.modules["pettingzoo"] = None
adapters.PettingZooEnv
"""


def test_each_library_loads_on_use_and_a_missing_one_is_named():
    output = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert output.stderr.strip().endswith("pip install pettingzoo"), output.stderr
