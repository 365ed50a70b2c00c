import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcombat as jc
from jaxcombat.uncertainty.deviations import SCALE, synthetic
from tests.helpers import FAR, LEVEL, OWN, calm, fly

COUNT = 2**15
UNITS = np.array(SCALE)
ROWS = np.arange(5)[:, None] * UNITS
NOTHING = np.zeros((5, 6))
from_samples = jc.Deviations.from_samples


@jax.jit
def _draws(law, episode_seed, step_seed):
    keys = (jax.random.split(jax.random.key(seed), COUNT) for seed in (episode_seed, step_seed))
    return jax.vmap(lambda *keys: law.draw(*keys, None))(*keys)


def draws(law, episode_seed=0, step_seed=1):
    """[side, draw, field], in scales."""
    return np.array(_draws(law, episode_seed, step_seed)).swapaxes(1, 2) / UNITS


@pytest.mark.parametrize("weight", [1.5, 2.0, 10.0])
def test_samples_are_drawn_whole_by_the_nominal_weights(weight):
    drawn = draws(from_samples(ROWS[:3], ROWS[3:], current_weight=weight, radius=0.0))
    rows = drawn[..., 0].round().astype(int)
    np.testing.assert_allclose(drawn, rows[..., None] * np.ones(6), atol=1e-5)
    expected = np.array([1, 1, 1, weight, weight]) / (3 + 2 * weight)
    np.testing.assert_allclose(np.bincount(rows.ravel()) / rows.size, expected, atol=0.007)
    assert abs(np.corrcoef(rows)[0, 1]) < 0.025


@pytest.mark.parametrize("count", [256, 257, 100_000])
def test_the_whole_of_a_long_table_is_used(count):
    """These lengths straddle the widths of the index."""
    table = np.zeros((count, 6))
    table[:, 0] = np.arange(count) * SCALE.x
    rows = draws(from_samples(table, radius=0.0))[..., 0]
    assert rows.min() <= count // 5000 and rows.max() >= count - 1 - count // 5000
    assert rows.mean() == pytest.approx((count - 1) / 2, rel=0.01)


def test_current_samples_are_optional():
    rows = draws(from_samples(ROWS, radius=0.0))[..., 0].round().astype(int)
    np.testing.assert_allclose(np.bincount(rows.ravel()) / rows.size, [0.2] * 5, atol=0.007)


@pytest.mark.parametrize("offset", ["step", "episode"])
@pytest.mark.parametrize("radius", [0.5, 3.0])
def test_the_offset_fills_the_ball_and_stays_inside(radius, offset):
    drawn = draws(from_samples(NOTHING, radius=radius, offset=offset))
    assert 0.9 * radius < np.linalg.norm(drawn, axis=-1).mean() <= radius
    assert np.abs(np.corrcoef(np.hstack(drawn).T) - np.eye(12)).max() < 0.025


def test_an_offset_for_the_episode_is_a_hidden_bias():
    bias, noise = (from_samples(NOTHING, offset=offset) for offset in ("episode", "step"))
    np.testing.assert_array_equal(draws(bias, step_seed=1), draws(bias, step_seed=2))
    assert np.mean(draws(bias, episode_seed=0) == draws(bias, episode_seed=2)) < 1e-3
    assert np.mean(draws(noise, step_seed=1) == draws(noise, step_seed=2)) < 1e-3


def test_the_built_in_samples_are_centred_and_spread_by_one_scale():
    drawn = draws(synthetic()).reshape(-1, 6)
    np.testing.assert_allclose(drawn.mean(0), 0, atol=0.02)
    np.testing.assert_allclose(drawn.std(0), 1, atol=0.04)


def test_a_deviation_is_added_to_both_sides_before_the_limits():
    env = calm(deviations=from_samples([[1, 2, 3, 200, 0.1, 0.2]], radius=0.0))
    state, _ = fly(env, OWN, FAR, [LEVEL])
    np.testing.assert_allclose(state.own, (1, 64.5, 5003, 400, 0.1, 0.2), rtol=1e-6)
    np.testing.assert_allclose(state.opponent, (50_001, 64.5, 50_003, 400, 0.1, 0.2), rtol=1e-6)


def test_any_object_that_draws_is_a_law():
    class Updraught:
        def __init__(self, lift):
            self.lift = lift

        def draw(self, episode_key, step_key, fight):
            lift = self.lift * jax.random.uniform(step_key, minval=1, maxval=2)
            return jc.Aircraft(0, 0, lift, 0, 0, 0), jc.Aircraft(0, 0, 0, 0, 0, 0)

    state, _ = fly(calm(deviations=Updraught(10)), OWN, FAR, [LEVEL])
    assert 5010 <= state.own.z <= 5020
    assert state.opponent.z == 50_000


NAMED = {name: ROWS[:, index] for index, name in enumerate(jc.Aircraft._fields)}
SHUFFLED = {"time": np.arange(5), **{f" {name.upper()}": NAMED[name] for name in sorted(NAMED)}}


@pytest.mark.parametrize(
    "table",
    [
        ROWS.tolist(),
        NAMED,
        SHUFFLED,
        pd.DataFrame(SHUFFLED),
        pd.DataFrame(SHUFFLED).to_records(),
        jc.Aircraft(*ROWS.T),
    ],
    ids=["lists", "dict", "any case and order", "data frame", "structured array", "aircraft"],
)
def test_columns_are_found_by_name(table):
    np.testing.assert_allclose(
        from_samples(table, table).samples[:10], np.tile(ROWS, (2, 1)), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"historical": np.zeros((4, 5))}, "6 columns"),
        ({"historical": np.zeros(6)}, "6 columns"),
        ({"historical": []}, "no historical samples"),
        ({"current": np.zeros((6, 4))}, "current samples.*6 columns"),
        ({"historical": {**NAMED, "z": [0, 0, np.nan, 0, 0]}}, "row 2.*'z'.*not finite"),
        ({"historical": {**NAMED, "pitch": [0, 5, 0, 0, 0]}}, "row 1.*'pitch'.*degrees"),
        ({"historical": {**NAMED, "x": list("abcde")}}, "'x' is not all numbers"),
        ({"historical": {**NAMED, "x": [0]}}, "differ in length"),
        ({"historical": {**NAMED, "X": NAMED["x"]}}, "exactly one column 'x'"),
        ({"historical": {"x": [0], "y": [0]}}, "exactly one column 'z'"),
        ({"radius": -0.1}, "radius"),
        ({"radius": np.nan}, "radius"),
        ({"current_weight": 0}, "current_weight"),
        ({"offset": "episodes"}, "Did you mean 'episode'"),
        ({"scale": (1, 1, 1, 0, 1, 1)}, "scale"),
    ],
)
def test_bad_samples_and_settings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        from_samples(**{"historical": ROWS, **arguments})


@pytest.mark.parametrize(
    ("law", "message"),
    [(ROWS, "from_samples"), (True, "from_samples"), (synthetic().replace(radius=-1.0), "radius")],
)
def test_make_refuses_what_is_no_law(law, message):
    with pytest.raises((TypeError, ValueError), match=message):
        calm(deviations=law)


def test_current_samples_are_added_without_a_new_shape_until_the_room_is_used():
    rows = np.outer(np.arange(1, 12), [1, 0, 0, 0, 0, 0])
    env = jc.make("circle-v0", deviations=jc.Deviations.from_samples(rows[:2], radius=0, room=3))
    fuller = env.replace(deviations=env.deviations.add_current(rows[2:3]).add_current(rows[3:5]))
    assert jax.eval_shape(lambda: env).deviations == jax.eval_shape(lambda: fuller).deviations

    law = fuller.deviations.add_current(rows[5:])
    keys = jax.random.split(jax.random.key(0), 40_000)
    drawn = jax.vmap(lambda key: law.draw(key, key, None)[0].x)(keys)
    values, counts = np.unique(drawn, return_counts=True)
    expected = np.array([1, 1, *[2] * 9]) / 20
    np.testing.assert_array_equal(values, rows[:, 0])
    assert stats.chisquare(counts, 40_000 * expected).pvalue > 0.001
    np.testing.assert_allclose(law.weights[:11], expected, rtol=1e-6)
