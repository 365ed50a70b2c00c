"""Adapters that are copied, pickled and forked. This process has used JAX by then."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import threading

import gymnasium
import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat import adapters
from jaxcombat.adapters import GymnasiumEnv
from tests.adapters.helpers import COUNT, SETTINGS, assert_close, brief, random_actions
from tests.adapters.parts import Wandering, height

pytestmark = pytest.mark.filterwarnings(r"ignore:.*fork\(\)")
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
PATIENCE = 300  # seconds, after which a hang fails its test


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def fly(game, steps=30):
    """Across endings, in whichever interface the game has."""
    seen = []
    for action in random_actions(steps, COUNT):
        if hasattr(game, "num_envs"):
            seen.append(game.step(action)[:3])
        elif hasattr(game, "agents"):
            seen.append(game.step(dict(zip(game.agents, action, strict=False))))
            seen.append(None if game.agents else game.reset())
        else:
            seen.append(game.step(action[0]))
            seen.append(game.reset() if any(seen[-1][2:4]) else None)
    return seen


def stable_baselines(env):
    pytest.importorskip("stable_baselines3")
    return adapters.StableBaselinesVecEnv(env, COUNT)


GAMES = {
    "single": lambda env: GymnasiumEnv(env),
    "made": lambda env: gymnasium.make("jaxcombat/circle-v0", env=env),
    "vector": lambda env: adapters.GymnasiumVectorEnv(env, COUNT),
    "duel": lambda env: adapters.PettingZooEnv(env),
    "stable baselines": stable_baselines,
}


@pytest.mark.parametrize("reward", [height, Wandering()], ids=["plain", "memory"])
@pytest.mark.parametrize("name", GAMES)
def test_a_copy_in_mid_episode_flies_on_as_the_original_does(name, reward):
    game = pickled(GAMES[name](brief().replace(reward=reward)))
    game.reset()
    fly(game, 2)
    copies = copy.deepcopy(game), pickled(game)
    expected = fly(game)
    for other in copies:
        np.testing.assert_equal(fly(other), expected)


def test_gymnax_pickles_with_its_state():
    pytest.importorskip("gymnax")
    pure, key = adapters.GymnaxEnv(brief(), reward=Wandering()), jax.random.key(0)
    _, state = pure.reset(key)
    other, copied = pickled((pure, state))
    assert other.step(key, copied, np.ones(3))[2] == pure.step(key, state, np.ones(3))[2] > 0


@forks
def test_gymnasiums_async_vector_flies_as_ours_does():
    settings = SETTINGS | {"reward": lambda t: t.own.z / 1000, "render_mode": "rgb_array"}
    ours = gymnasium.make_vec("jaxcombat/circle-v0", 2, **settings)
    first = ours.reset(seed=3)
    theirs = gymnasium.make_vec("jaxcombat/circle-v0", 2, "async", **settings)
    try:
        theirs.reset_async(seed=3)
        assert_close(theirs.reset_wait(PATIENCE)[0], first[0])
        for actions in random_actions(30, 2):
            theirs.step_async(actions)
            assert_close(theirs.step_wait(PATIENCE)[:4], ours.step(actions)[:4])
        assert np.mean(np.array(theirs.render()) != ours.render()) < 1e-4
    finally:
        theirs.close(terminate=True)


def fly_inherited():
    return fly(INHERITED[0])


def make_with_a_lock():
    lock = threading.Lock()
    GymnasiumEnv("circle-v0", reward=lambda t: t.own.z * lock.locked())


INHERITED = []


@forks
def test_a_forked_pool_flies_what_it_inherits_or_is_sent_and_names_what_it_cannot(monkeypatch):
    game = GymnasiumEnv(brief(), reward=Wandering())
    game.reset(seed=1)
    monkeypatch.setitem(globals(), "INHERITED", [game])
    with multiprocessing.get_context("fork").Pool(1) as pool:

        def there(function, *arguments, **keywords):
            return pool.apply_async(function, arguments, keywords).get(PATIENCE)

        with pytest.raises(ValueError, match="Unknown setting 'rnage'"):
            there(GymnasiumEnv, "circle-v0", rnage=1)
        with pytest.raises(TypeError, match=r"cannot pickle '_thread\.lock'"):
            there(make_with_a_lock)
        with pytest.raises(RuntimeError, match=r"was forked.*'spawn'"):
            there(adapters.host_pilot, abs, "circle-v0")
        flights = there(fly, game), there(fly_inherited)
    assert_close(flights, (fly(game),) * 2)


LATE_IMPORT = """
import multiprocessing, jax
jax.config.update("jax_enable_x64", True)
jax.jit(jax.numpy.sin)(1.0)
def first():
    from jaxcombat.adapters import GymnasiumEnv
    obs, _ = GymnasiumEnv("circle-v0", start="parallel", observation=["speed"]).reset()
    return f"{obs.dtype} {obs[0]:.12f}"
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(first).get(300))
"""


@forks
def test_a_fork_from_before_the_import_is_noticed_and_keeps_jaxs_settings():
    output = subprocess.run([sys.executable, "-c", LATE_IMPORT], capture_output=True, text=True)
    assert output.stdout.strip() == f"float64 {(250 - 290) / 110:.12f}", output.stderr


def test_stable_baselines_processes_fly_as_our_vector_does():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    env = jc.make("circle-v0", **SETTINGS, reward=height)
    ours, game = adapters.StableBaselinesVecEnv(env, 1), GymnasiumEnv(env)
    theirs = vec_env.SubprocVecEnv([lambda: game])
    assert ours.seed(3) == theirs.seed(3)
    assert_close(ours.reset(), theirs.reset())
    for actions in random_actions(30, 1):
        assert_close(ours.step(actions)[:3], theirs.step(actions)[:3])
    theirs.close()


@forks
def test_the_librarys_own_calls_are_refused_in_a_forked_worker_and_work_in_a_spawned_one():
    def evaluated(method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.apply_async(jc.evaluate, ("expert", env, 4)).get(PATIENCE)

    env = brief().replace(reward=height)
    with pytest.raises(RuntimeError, match="spawn"):
        evaluated("fork")
    assert_close(evaluated("spawn").returns, jc.evaluate("expert", env, 4).returns)
