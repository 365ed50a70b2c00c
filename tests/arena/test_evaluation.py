import types

import jax
import numpy as np
import pytest

import jaxcombat as jc
from tests.helpers import AHEAD, FIGHTS, LEVEL, OWN, STEPS, calm, circle, compilations, holding


def test_each_start_gives_exactly_the_first_episode_of_a_rollout():
    env = circle().replace(episode_steps=STEPS)
    report = jc.evaluate("expert", env, episodes=FIGHTS, seed=3)
    fights = jax.device_get(jc.rollout(env, "expert", jax.random.key(3), FIGHTS, STEPS))
    lengths = fights.done.argmax(0) + 1
    returns = np.where(np.arange(STEPS)[:, None] < lengths, fights.reward, 0).sum(0)
    assert 0 < report.win_rate < 1
    np.testing.assert_array_equal(report.lengths, lengths)
    np.testing.assert_array_equal(report.outcomes, fights.outcome[lengths - 1, np.arange(FIGHTS)])
    np.testing.assert_allclose(report.returns, returns, atol=0.05)


def test_a_seed_fixes_the_report_and_another_compiles_nothing():
    first = jc.evaluate("expert", circle(), FIGHTS, seed=0)
    with compilations() as compiled:
        again, other = (jc.evaluate("expert", circle(), FIGHTS, seed) for seed in (0, 2**32 - 1))
    assert compiled == []
    np.testing.assert_array_equal(first.returns, again.returns)
    assert not np.any(first.returns == other.returns)


def test_both_sides_returns_are_reported():
    report = jc.evaluate(holding(LEVEL), calm(start=(OWN, AHEAD)), episodes=1)
    assert (report.win_rate, report.lengths[0]) == (1, 8)
    assert (report.returns[0], report.opponent_returns[0]) == pytest.approx((71, -79), abs=1e-3)


@pytest.mark.parametrize(
    ("own", "opponent", "outcome"),
    [((np.nan, 1, 0), LEVEL, "CRASH"), (LEVEL, (0, np.nan, 0), "OPPONENT_CRASH")],
)
def test_a_nan_from_either_pilot_is_no_win(own, opponent, outcome):
    env = calm(start=(OWN, AHEAD), opponent=holding(opponent))
    report = jc.evaluate(holding(own), env, episodes=1)
    assert (report.win_rate, report.rates[outcome]) == (0, 1)
    assert np.isfinite(report.returns).all()


def test_bad_requests_are_refused():
    with pytest.raises(TypeError, match=r"takes \(pilot, env\)"):
        jc.evaluate(circle(), "expert")
    with pytest.raises(ValueError, match="episodes"):
        jc.evaluate("expert", circle(), episodes=0)
    with pytest.raises(TypeError, match="seed must be a whole number"):
        jc.evaluate("expert", circle(), seed=jax.random.key(0))


def test_a_request_beyond_the_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=1))
    with pytest.raises(MemoryError, match=r"1,024 fights needs about [\d,.]+ GB"):
        jc.evaluate("expert", circle())
