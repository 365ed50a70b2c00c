import numpy as np
import pytest
from scipy import optimize, stats

import jaxcombat as jc
from jaxcombat.arena.statistics import fit, rate, score

STRENGTHS = np.array([1100.0, 700.0, 1300.0, 950.0, 1000.0, 880.0])
STRENGTHS += 1000 - STRENGTHS.mean()


def expected_scores(ratings):
    return 1 / (1 + 10 ** ((ratings[None, :] - ratings[:, None]) / 400))


def league(ratings, starts, seed):
    """Scores [n, n, starts], drawn by Elo's formula."""
    count = len(ratings)
    won = np.random.default_rng(seed).random((starts, count, count)) < expected_scores(ratings)
    return (np.triu(won, 1) + np.triu(~won, 1).swapaxes(1, 2)).transpose(1, 2, 0).astype(float)


def test_only_a_one_sided_ending_is_more_than_a_draw():
    names = ("WIN", "OPPONENT_CRASH", "MUTUAL", "TIMEOUT", "LOSS", "CRASH")
    assert score(np.array([jc.Outcome[name] for name in names])).tolist() == [1, 1, 0.5, 0.5, 0, 0]


def test_odds_of_ten_to_one_are_400_points():
    np.testing.assert_allclose(fit(np.array([[0.0, 100], [10, 0]])), [1200, 800])


def test_the_fit_is_the_maximum_that_scipy_finds():
    points = np.random.default_rng(0).integers(1, 60, (5, 5)).astype(float)  # with cycles

    def surprise(hundreds):
        return -(points * np.log(expected_scores(100 * hundreds))).sum()

    best = 100 * optimize.minimize(surprise, np.zeros(5)).x
    np.testing.assert_allclose(fit(points), best - best.mean() + 1000, atol=0.01)


def test_a_synthetic_league_gives_back_its_order_and_its_strengths():
    ratings = rate(league(STRENGTHS, 2000, seed=0)).value
    np.testing.assert_array_equal(np.argsort(ratings), np.argsort(STRENGTHS))
    np.testing.assert_allclose(ratings, STRENGTHS, atol=12)


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    estimates = [rate(league(STRENGTHS, 100, seed)) for seed in range(50)]
    covered = [(low < STRENGTHS) & (high > STRENGTHS) for _, low, high in estimates]
    assert 0.91 < np.mean(covered) < 0.985


@pytest.mark.parametrize("wins", [25, 40])
def test_two_pilots_get_jeffreys_interval_even_if_one_never_loses(wins):
    won = np.arange(40) < wins
    value, low, high = rate(np.array([[won * 0, won], [~won, won * 0]], float))
    ends = 1 / (1 + 10 ** ((1000 - np.array([low[0], high[0]])) / 200))
    np.testing.assert_allclose(ends, stats.beta.interval(0.95, wins + 0.5, 40.5 - wins), atol=0.012)
    assert low[0] < value[0] < high[0] < 3000


def test_a_strict_order_of_many_pilots_stays_finite():
    value, low, high = rate(np.repeat(np.triu(np.ones((12, 12)), 1)[..., None], 1000, axis=-1))
    assert np.all(np.diff(value) < 0)
    assert np.all((low < value) & (value < high) & np.isfinite(high - low))


def test_a_start_that_decides_the_fight_adds_no_doubt():
    win, loss = jc.Outcome.WIN, jc.Outcome.LOSS

    def width(seats):
        outcomes = np.zeros((2, 2, 2, 200), int)
        outcomes[0, 1], outcomes[1, 0] = seats, (win + loss - seats)[::-1]
        return np.ptp(jc.Tournament(("a", "b"), outcomes).intervals["a"])

    # Half of the fights are won in both. In the first, whoever has the better seat wins.
    seat = np.tile([win, loss], 100)
    assert width(np.array([seat, seat[::-1]])) < 0.2 * width(np.array([seat, seat]))
