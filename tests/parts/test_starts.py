import jax
import numpy as np
import pytest
from scipy import stats

import jaxcombat as jc
from tests.helpers import AHEAD, KEY, OWN, angle_between, calm


@jax.jit
def _starts(env):
    state = jax.vmap(env.begin)(jax.random.split(KEY, 4096))
    return state.own, state.opponent


def starts(start):
    return jax.device_get(_starts(calm(start=start)))


def test_the_random_start_is_uniform_and_independent():
    own, opponent = starts("random")
    draws = [
        (own.z, 4000, 8000),
        (np.hypot(opponent.x, opponent.y), 2000, 6000),
        (np.arctan2(opponent.x, opponent.y), -np.pi, np.pi),
        (opponent.z - own.z, -1000, 1000),
        *((side.speed, 200, 300) for side in (own, opponent)),
        *((side.heading, -np.pi, np.pi) for side in (own, opponent)),
    ]
    units = np.array([(values - low) / (high - low) for values, low, high in draws])
    assert units.min() > -1e-5 and units.max() < 1 + 1e-5
    assert stats.kstest(units, "uniform", axis=1).pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(units) - np.eye(8)).max() < 0.06
    assert not np.any([own.x, own.y, own.pitch, opponent.pitch])


@pytest.mark.parametrize(
    ("name", "offset", "heading"), [("head-on", (0, 2500), np.pi), ("parallel", (1000, 0), 0)]
)
def test_the_fixed_starts_are_centred_and_jittered(name, offset, heading):
    own, opponent = starts(name)
    centres = np.array([-offset[0], -offset[1], 6000, *offset, 6000])
    jitter = np.array([*own[:3], *opponent[:3]]) - centres[:, None]
    np.testing.assert_allclose([-jitter.min(1), jitter.max(1)], 100, atol=1)
    assert np.abs(np.corrcoef(jitter) - np.eye(6)).max() < 0.06
    assert np.all(own.speed == 250) and np.all(opponent.speed == 250)
    assert angle_between([own.heading, opponent.heading - heading], 0).max() < 1e-6


@pytest.mark.parametrize(
    "start",
    [
        (OWN, AHEAD),
        np.array([OWN, AHEAD]),
        (jc.Aircraft(*OWN), jc.Aircraft(*AHEAD)),
        jc.starts.FixedStart(OWN, AHEAD),
    ],
)
def test_a_pair_is_a_start(start):
    np.testing.assert_array_equal(np.array(starts(start))[..., 7], [OWN, AHEAD])


def test_a_function_of_a_key_is_a_start():
    def behind(key):
        return OWN, jc.Aircraft(*AHEAD)._replace(y=jax.random.uniform(key, minval=300, maxval=900))

    own, opponent = starts(behind)
    assert np.all(own.z == 5000)
    assert stats.kstest(opponent.y, "uniform", (300, 600)).pvalue > 1e-3


BAD_PAIRS = [
    (OWN, "each with x, y, z"),
    ((OWN,), "each with x, y, z"),
    ((OWN, AHEAD[:5]), "each with x, y, z"),
    (7, "each with x, y, z"),
    ((OWN, None), "each with x, y, z"),
    ((OWN, (0, np.nan, 5000, 250, 0, 0)), "opponent.y"),
]


@pytest.mark.parametrize(("start", "message"), BAD_PAIRS)
def test_reset_refuses_a_bad_pair(start, message):
    with pytest.raises(ValueError, match=message):
        calm().reset(KEY, start=start)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        *BAD_PAIRS,
        ("headon", "Did you mean 'head-on'"),
        (jc.starts.RandomStart(min_height=9000.0), "max_height - min_height"),
        (jc.starts.RandomStart(max_distance=np.inf), "max_distance"),
        (jc.starts.FixedStart(OWN, AHEAD, jitter=-1.0), "jitter"),
        (lambda key: OWN, "start '<lambda>' failed.*each with x, y, z"),
    ],
)
def test_make_refuses_a_bad_start(start, message):
    with pytest.raises((TypeError, ValueError), match=message):
        calm(start=start)
