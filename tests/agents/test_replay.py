import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcombat.agents import Replay, Task

ROWS, ENVS, LENGTH = 10, 3, 4


def filled(count):
    """Step t of environment e has reward 100 t + e. Episodes end at steps 6, 13, 20 and so on."""
    blank = Task(ENVS, 2, 1).blank()
    replay = Replay.empty(ROWS, blank, extras=jnp.zeros(ENVS))
    for time in range(count):
        label, ends = 100.0 * time + jnp.arange(ENVS), jnp.full(ENVS, time % 7 == 6)
        flag = "terminated" if time % 2 else "truncated"
        replay = replay.add(blank._replace(reward=label, **{flag: ends}), extras=-label)
    return replay


@pytest.mark.parametrize("count", [LENGTH, 9, ROWS, 27])
def test_windows_are_consecutive_and_cover_exactly_what_is_stored(count):
    windows = filled(count).sample(jax.random.key(0), 2000, LENGTH)
    time, env = np.divmod(np.asarray(windows.steps.reward), 100)
    assert (np.diff(time, axis=0) == 1).all()
    assert (env == env[0]).all()
    assert set(time[0]) == set(range(max(count - ROWS, 0), count - LENGTH + 1))
    assert set(env[0]) == set(range(ENVS))
    np.testing.assert_array_equal(windows.extras, -windows.steps.reward[0])


def test_steps_are_valid_only_within_the_first_steps_episode():
    windows = filled(27).sample(jax.random.key(0), 2000, LENGTH)
    episode = np.asarray(windows.steps.reward) // 100 // 7
    assert not windows.valid.all()
    np.testing.assert_array_equal(windows.valid, episode == episode[0])
