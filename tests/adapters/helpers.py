"""One small environment that ends in every way soon, so that the tests share their programs."""

import functools

import jax
import numpy as np

import jaxcombat as jc

# Low, close and with an easy lock: locks, crashes and timeouts all come within twelve steps.
START = jc.starts.RandomStart(30, 900, 300, 2500, 25)
SETTINGS = {"start": START, "episode_steps": 12, "lock_steps": 3, "cone": 0.8}
COUNT = 4


@functools.cache
def brief():
    return jc.make("circle-v0", **SETTINGS)


def random_actions(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 3)).astype(np.float32)


def reference(env, seed, actions):
    """What the environment's own step gives: (observation acted on, timestep) for each action."""
    state, first = env.reset(jax.random.key(seed))
    obs = first.obs
    for action in actions:
        state, timestep = env.step_and_reset(state, action)
        yield np.asarray(obs), jax.device_get(timestep)
        obs = observe(env, state)


observe = jax.jit(jc.Env.observe)


def assert_close(actual, expected):
    # Two programs round differently, and a reward is a difference of large potentials.
    compare = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-3)
    jax.tree.map(compare, actual, expected)


def assert_same_step(obs, reward, terminated, truncated, info, timestep):
    assert_close((obs, reward, info["terms"]), (timestep.obs, timestep.reward, timestep.terms))
    assert info["outcome"] == timestep.outcome
    assert (terminated, truncated) == (timestep.terminated, timestep.truncated)
