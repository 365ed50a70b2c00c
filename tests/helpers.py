"""Environments and shapes that the tests share, because every new program takes a second."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxcombat as jc

KEY = jax.random.key(0)
FIGHTS, STEPS = 64, 120
LEVEL = (0.0, 1.0, 0.0)  # nx, nz and roll
OWN = (0, 0, 5000, 250, 0, 0)
AHEAD, BEHIND = (0, 600, 5000, 250, 0, 0), (0, -600, 5000, 250, 0, 0)
FAR = (50_000, 0, 50_000, 250, 0, 0)


def hold(controls, key, fight):
    return jc.Controls(*controls)


def holding(controls):
    """A pilot whose controls are leaves, so that all such pilots share their programs."""
    return jax.tree_util.Partial(hold, tuple(map(float, controls)))


@functools.cache
def _calm(x64):
    return jc.make("straight-v0", actions="controls", opponent=holding(LEVEL), deviations=None)


def calm(**settings):
    """No deviations, controls as actions, and an opponent that holds nx 0, nz 1 and roll 0."""
    return _calm(jax.enable_x64.value).replace(**settings)


@functools.cache
def circle():
    return jc.make("circle-v0")


@functools.cache
def standard_rollout():
    return jc.rollout(circle(), "expert", KEY, FIGHTS, STEPS)


def fly(env, own, opponent, actions, until_done=False):
    """The last state, and the timestep after each action."""
    state, _ = env.reset(KEY, start=(own, opponent))
    timesteps = []
    for action in actions:
        state, timestep = env.step(state, np.asarray(action))
        timesteps.append(jax.device_get(timestep))
        if until_done and timesteps[-1].done:
            break
    return jax.device_get(state), timesteps


def outcome_of(timestep):
    return jc.Outcome(int(timestep.outcome)).name


def fight_at(env, own, opponent):
    return env.view(env.begin(KEY, start=(jc.Aircraft(*own), jc.Aircraft(*opponent))))


def random_poses(count, seed=0, spread=700.0):
    """Pairs [count, 2, 6] in any attitude, and close enough for locks."""
    low = np.array([-spread, -spread, 5000 - spread, 180, -np.pi, -np.pi])
    high = np.array([spread, spread, 5000 + spread, 400, np.pi, np.pi])
    return np.random.default_rng(seed).uniform(low, high, (count, 2, 6))


def angle_between(first, second):
    return np.abs((np.asarray(first) - second + np.pi) % (2 * np.pi) - np.pi)


def assert_same_aircraft(actual, expected, metres, radians):
    np.testing.assert_allclose(np.array(actual[:4]), np.array(expected[:4]), rtol=0, atol=metres)
    assert angle_between(actual[4:], np.array(expected[4:])).max() <= radians


def assert_close(actual, expected, tolerance):
    compare = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    jax.tree.map(compare, actual, expected)


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def types(tree):
    """Each leaf's shape, dtype and weak type."""
    return jax.tree.map(lambda leaf: jax.typeof(jnp.asarray(leaf)), tree)


_listeners = []


def _note(event, seconds, **details):
    if event.endswith("jaxpr_to_mlir_module_duration"):  # also on a hit in the cache on disk
        for compiled in _listeners:
            compiled.append(details.get("fun_name"))


jax.monitoring.register_event_duration_secs_listener(_note)


@contextlib.contextmanager
def compilations():
    """Collects the names of the programs that are compiled inside the block."""
    _listeners.append(compiled := [])
    try:
        yield compiled
    finally:
        _listeners.pop()
