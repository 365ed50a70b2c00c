import jax
import numpy as np
import pytest

import jaxcombat as jc


def holds(upward):
    return lambda key, fight: jc.Loads(0.0, 0.0, upward)


def test_one_pilot_flies_each_episode_at_the_given_odds():
    mix = jc.pilots.Mix((holds(1.0), holds(2.0), holds(3.0)), (1, 3, 4))
    env = jc.make("straight-v0", opponent=mix, episode_steps=3)
    loads = np.asarray(
        jc.rollout(env, "straight", jax.random.key(0), 4096, 6).opponent_loads.upward
    )
    first, second = loads[:3], loads[3:]
    assert (first == first[0]).all()
    assert (second == second[0]).all()
    shares = [np.mean(first == load) for load in (1, 2, 3)]
    np.testing.assert_allclose(shares, [1 / 8, 3 / 8, 4 / 8], atol=0.025)
    # As often as two independent draws agree.
    assert np.mean(first == second) == pytest.approx(26 / 64, abs=0.025)


@pytest.mark.parametrize(
    ("opponent", "message"),
    [
        ([], "number of pilots"),
        (["straight", "expret"], "Did you mean 'expert'"),
        (jc.pilots.Mix(("straight", "circle"), (1,)), "needs as many weights"),
        (jc.pilots.Mix(("straight", "circle"), (1, -1)), "weights must lie in"),
    ],
)
def test_a_bad_mix_is_refused(opponent, message):
    with pytest.raises(ValueError, match=message):
        jc.make("straight-v0", opponent=opponent)
