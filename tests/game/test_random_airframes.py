import jax
import numpy as np
import pytest
from scipy import stats

import jaxcombat as jc

RANDOM = jc.RandomAirframe(jc.Airframe(max_speed=300, max_nz=5), jc.Airframe(max_nz=9))


def pull(key, fight):
    return jc.Controls(0.0, 100.0, 0.0)


def test_each_side_draws_its_limits_once_per_episode():
    both = {"own_airframe": RANDOM, "opponent_airframe": RANDOM}
    env = jc.make("circle-v0", opponent=pull, episode_steps=3, **both)
    fights = jc.rollout(env, pull, jax.random.key(0), 2000, 6)
    own, opponent = np.asarray(fights.loads.upward), np.asarray(fights.opponent_loads.upward)
    np.testing.assert_array_equal(own, own[[0, 0, 0, 3, 3, 3]])
    draws = own[0], own[3], opponent[0]
    assert all(stats.kstest(draw, stats.uniform(5, 4).cdf).pvalue > 0.001 for draw in draws)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(3), atol=0.08)


def test_one_sides_limit_is_swept_with_vmap():
    env = jc.make("circle-v0", opponent=pull)

    def loads(limit):
        changed = env.replace(own_airframe=jc.Airframe(max_nz=limit))
        fights = jc.rollout(changed, pull, jax.random.key(0), 1, 1)
        return fights.loads.upward[0, 0], fights.opponent_loads.upward[0, 0]

    np.testing.assert_allclose(jax.vmap(loads)(np.array([3.0, 6.0])), [[3, 6], [8, 8]])


def test_a_flat_setting_fixes_both_ends():
    airframe = jc.make("circle-v0", own_airframe=RANDOM, max_nz=6).own_airframe
    assert (airframe.low.max_nz, airframe.high.max_nz, airframe.low.max_speed) == (6, 6, 300)


def test_ends_that_could_cross_are_refused():
    crossing = jc.RandomAirframe(jc.Airframe(max_speed=200), jc.Airframe(min_speed=250))
    with pytest.raises(ValueError, match="max_speed - min_speed"):
        jc.make("circle-v0", own_airframe=crossing)
