import functools
import json

import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from jax.tree_util import Partial

import jaxcombat as jc
from benchmarks.styles import STYLES
from tests.helpers import AHEAD, FIGHTS, LEVEL, OWN, circle, compilations, holding

NAMES = ("circle", "expert", "straight")


@functools.cache
def standard():
    return jc.tournament(NAMES, episodes=FIGHTS, seed=3)


def linear(weights, obs):
    return jnp.tanh(weights @ obs)


def policy(seed):
    weights = np.random.default_rng(seed).normal(size=(3, 2)).astype(np.float32)
    features = jc.observations.Observation(("opponent_forward", "x"))
    return jc.Policy(Partial(linear, weights), features, "continuous")


def test_each_seat_flies_the_fights_that_evaluate_does():
    env = circle().replace(episode_steps=130)  # where about half are won
    outcomes = jc.tournament(["circle", "expert"], env, FIGHTS, seed=3).outcomes
    first = jc.evaluate("expert", env, FIGHTS, seed=3)
    second = jc.evaluate("circle", env.replace(opponent="expert"), FIGHTS, seed=3)
    assert 0.2 < first.win_rate < 0.8
    # Other programs round otherwise, which may tip a fight.
    assert np.mean(outcomes[1, 0, 0] == first.outcomes) > 0.95
    assert np.mean(outcomes[0, 1, 0] == second.outcomes) > 0.95


def test_the_tables_mirror_each_other_and_the_unbeaten_rating_is_finite():
    result = standard()
    rates = result.rates
    assert result.names == NAMES
    np.testing.assert_allclose(sum(rates.values()), np.where(np.eye(3), np.nan, 1))
    np.testing.assert_array_equal(rates["WIN"], rates["LOSS"].T)
    assert rates["WIN"][1, 0] > 0.95
    assert np.nansum(rates["LOSS"][1]) == 0
    low, high = result.intervals["expert"]
    assert result.intervals["circle"][1] < low < result.ratings["expert"] < high < 3000


def test_the_order_of_the_pilots_changes_nothing_and_compiles_nothing():
    first = standard()
    with compilations() as compiled:
        turned = jc.tournament(NAMES[::-1], circle().replace(range=1000), FIGHTS, seed=3)
        other = jc.tournament(NAMES, episodes=FIGHTS, seed=4)
    assert compiled == []
    np.testing.assert_array_equal(turned.outcomes[::-1, ::-1], first.outcomes)
    assert turned.ratings == pytest.approx(first.ratings)
    assert not np.array_equal(other.outcomes, first.outcomes)


def test_a_seat_that_always_wins_favours_nobody():
    env = circle().replace(start=jc.starts.FixedStart(OWN, AHEAD))
    result = jc.tournament(["straight", "expert", "straight"], env, FIGHTS)
    assert result.names == ("straight", "expert", "straight (2)")
    assert np.all(result.outcomes[0, 2] == [[jc.Outcome.WIN], [jc.Outcome.LOSS]])
    assert result.ratings["straight"] == pytest.approx(result.ratings["straight (2)"])


def test_policies_of_one_structure_share_their_programs():
    standard()
    with compilations() as first:
        jc.tournament([policy(0), "circle"], episodes=FIGHTS)
    with compilations() as later:
        result = jc.tournament([policy(0), policy(1), policy(2), *NAMES], episodes=FIGHTS)
    assert (len(first), later) == (2, [])  # its init and its act
    assert result.names[:3] == ("policy", "policy (2)", "policy (3)")
    assert len({result.ratings[name] for name in result.names[:3]}) == 3


def test_a_sensor_blinds_both_seats_and_a_policy_keeps_its_own_features():
    def needs_sight(key, fight):
        return jc.Controls(jnp.where(fight.geometry.distance > 0, 0.0, jnp.nan), 1.0, 0.0)

    def outcomes(drop_rate):
        env = jc.make("fog-v0", sensor=jc.Sensor(drop_rate=drop_rate), episode_steps=1)
        return jc.tournament([needs_sight, needs_sight, policy(0)], env, FIGHTS).outcomes

    assert np.all(outcomes(0.0)[0, 2] == jc.Outcome.TIMEOUT)
    assert np.all(outcomes(1.0)[0, 2] == jc.Outcome.CRASH)
    assert np.all(outcomes(1.0)[2, 0] == jc.Outcome.OPPONENT_CRASH)
    assert len(np.unique(outcomes(0.5)[0, 1])) == 4  # so the two sides' drops are not the same


def test_each_seat_has_its_own_airframe():
    def needs_load(key, fight):
        return jc.Controls(jnp.where(fight.own_airframe.max_nz > 5, 0.0, jnp.nan), 1.0, 0.0)

    env = circle().replace(opponent_airframe=jc.Airframe(max_nz=4), episode_steps=1)
    outcomes = jc.tournament([needs_load, "straight"], env, FIGHTS).outcomes
    assert np.all(outcomes[0, 1] == [[jc.Outcome.TIMEOUT], [jc.Outcome.CRASH]])


def test_it_converts_and_prints():
    names = ("a,\nb", "<script>$", "c")
    result = jc.Tournament(names, standard().outcomes)
    summary = json.loads(json.dumps(result.summary(), allow_nan=False))
    assert summary["ratings"] == result.ratings
    assert summary["rates"]["WIN"][1] == [
        result.rates["WIN"][1, 0],
        None,
        result.rates["WIN"][1, 2],
    ]
    frame = pandas.DataFrame(result.columns()).set_index(["pilot", "rival"])
    assert len(frame) == 6
    assert frame.WIN[names[1], names[0]] == frame.LOSS[names[0], names[1]] > 0.95
    assert frame.rating[names[1], names[0]] == result.ratings[names[1]]
    _, best, *others = repr(result).splitlines()
    assert best.split()[:3] == ["1", names[1], f"{result.ratings[names[1]]:.0f}"]
    assert len(others) == 3


@pytest.mark.optimised
def test_the_styles_are_real_opponents():
    rates = jc.tournament(
        {"straight": "straight", "circle": "circle"} | STYLES, episodes=FIGHTS
    ).rates
    assert rates["WIN"][2:, :2].min() > 0.85
    assert np.nanmax(rates["CRASH"]) < 0.02


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["expert"],), ValueError, "at least two"),
        (("expert",), TypeError, "must be a list"),
        (({1: "expert", 2: "circle"},), TypeError, "must be strings"),
        ((["expert", "cirle"],), ValueError, "Did you mean 'circle'"),
        (([holding(LEVEL), 3],), TypeError, "pilot must be"),
        ((NAMES, "circle-v0"), TypeError, "jaxcombat.make"),
        ((NAMES, None, 0), ValueError, "episodes"),
    ],
)
def test_bad_requests_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        jc.tournament(*arguments)
