import jax
import numpy as np
import pytest
from scipy import stats

import jaxcombat as jc
from benchmarks import opponents
from tests.helpers import FAR, KEY, LEVEL, OWN, calm, fight_at, fly


def test_the_level_pilots_hold_their_height_under_deviations():
    for row in opponents.drift_rows(fights=128):
        assert 1 < row["value"] <= 200


@pytest.mark.parametrize("load", [1.0, 3.0, 5.0])
def test_the_circle_is_a_level_turn_at_its_load(load):
    state, _ = fly(calm(opponent=jc.pilots.Circle(load)), FAR, OWN, [LEVEL] * 20)
    heading = 5 * 9.81 * (load**2 - 1) ** 0.5 / 250
    np.testing.assert_allclose(state.opponent[2:], (5000, 250, heading, 0), atol=1e-4)


@jax.jit
def command(pilot, env, pose, key):
    fight = fight_at(env, *pose)
    return pilot.act(pilot.init(key), key, fight)[1].limited(fight.own_airframe)


def test_random_flies_each_manoeuvre_equally_often():
    keys, pose = jax.random.split(KEY, 7000), np.array([OWN, FAR], float)
    loads = jax.vmap(command, (None, None, None, 0))(jc.pilots.Random(), calm(), pose, keys)
    _, counts = np.unique(np.array(loads), axis=1, return_counts=True)
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("own", "opponent", "loads"),
    [
        (OWN, (0, 600, 5000, 255, 0, 0), (0.5, 0, 1)),
        (OWN, (0, 640, 5000, 250, 0, 0), (0.6, 0, 1)),
        (OWN, (-100, 2000, 5000, 250, 0, 0), (2, -np.arctan(0.05) * 250 / (9.81 * 0.75), 1)),
        (OWN, (3000, 0, 5000, 250, 0, 0), (-1, 64 / 65**0.5, 8 / 65**0.5)),
        (OWN, (0, -900, 5000, 250, 0, 0), (-1, 64 / 65**0.5, 8 / 65**0.5)),
        ((0, 0, 2000, 250, 0, -0.5), (0, 3000, 100, 250, 0, 0), (2, 0, 8)),
        ((0, 0, 2000, 250, 0, -2.6), (0, -3000, 100, 250, 0, 0), (2, 0, -8)),
    ],
    ids=["in trail", "closing", "a bit left", "abeam", "dead astern", "low", "low and inverted"],
)
def test_the_experts_rules(own, opponent, loads):
    actual = command(jc.pilots.Expert(), calm(), np.array([own, opponent], float), KEY)
    np.testing.assert_allclose(actual, loads, atol=1e-4)
