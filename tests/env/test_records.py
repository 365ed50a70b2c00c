import jax
import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from tests.helpers import FIGHTS, KEY, STEPS, circle, standard_rollout


def test_the_first_episode_runs_from_the_reset_to_the_ending():
    fights = standard_rollout()
    fight = int(np.asarray(fights.done).any(0).argmax())
    episode = fights.episode(fight)
    start, _ = circle().reset(jax.random.split(KEY, FIGHTS)[fight])
    np.testing.assert_allclose(np.array(episode.opponent)[:, 0], start.opponent, atol=1e-2)
    assert (episode.outcome, episode.steps.own_lock[-1]) == (jc.Outcome.WIN, 8)
    assert not episode.steps.done[:-1].any()
    assert len(episode.time) == len(episode.own.x) == episode.length + 1
    assert episode.time[-1] == 0.25 * episode.length
    assert repr(episode) == f"Episode(WIN after {episode.length} steps)"


@pytest.mark.parametrize("number", [0, 1, 11])
def test_every_episode_is_one_unbroken_flight(number):
    fights = jc.rollout(circle().replace(episode_steps=10), "expert", KEY, FIGHTS, STEPS)
    episode = fights.episode(FIGHTS - 1, number)
    assert episode.length == 10
    span = slice(10 * number, 10 * number + 10)
    np.testing.assert_array_equal(episode.steps.reward, np.asarray(fights.reward)[span, -1])
    for side in (episode.own, episode.opponent):
        travelled = np.linalg.norm(np.diff(side[:3]), axis=0)
        np.testing.assert_allclose(travelled, 0.25 * side.speed[:-1], atol=12)


def test_an_episode_that_is_not_there_is_refused():
    with pytest.raises(IndexError, match="raise num_steps"):
        standard_rollout().episode(0, 50)
    with pytest.raises(ValueError, match="fight must be from 0 to 63"):
        standard_rollout().episode(FIGHTS)
    with pytest.raises(AttributeError, match="no 'rewards'"):
        _ = standard_rollout().rewards


def test_columns_number_each_fight_episode_and_step():
    fights = standard_rollout()
    table = pd.DataFrame(fights.columns())
    assert len(table) == FIGHTS * STEPS
    episodes = table.groupby(["fight", "episode"])
    np.testing.assert_array_equal(table.step, episodes.cumcount() + 1)
    assert set(table.drop(episodes.tail(1).index).outcome) == {"RUNNING"}
    wins = (table.outcome == "WIN").groupby(table.fight).sum()
    np.testing.assert_array_equal(wins, fights.totals.outcomes["WIN"])
    np.testing.assert_allclose(table.groupby("fight").reward.sum(), fights.totals.reward, atol=0.01)
    np.testing.assert_allclose(table.filter(like="terms.").sum(axis=1), table.reward, atol=1e-4)
    sight = [table[f"opponent_{axis}"] - table[f"own_{axis}"] for axis in "xyz"]
    np.testing.assert_allclose(table.distance, np.linalg.norm(sight, axis=0), rtol=1e-5)
    np.testing.assert_allclose(table["obs.sin_pitch"], np.sin(table.own_pitch), atol=1e-5)
    sideways = table.own_nz * np.sin(table.own_roll)
    np.testing.assert_allclose(sideways, np.ravel(fights.loads.sideways.T), atol=1e-4)

    fight = int(wins.idxmax())
    second = episodes.get_group((fight, 1)).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(fights.episode(fight, 1).columns()), second)


def test_columns_need_a_record():
    with pytest.raises(AttributeError, match="record=True"):
        standard_rollout().replace(steps=None).columns()


def test_the_opponent_s_terms_are_those_of_its_own_seat():
    def reward(t):
        mine = {"limit": t.own_airframe.max_nz, "climb": t.own.z - t.before.own.z}
        theirs = {"their limit": t.opponent_airframe.max_nz, "their nx": t.opponent_loads.nx}
        return mine | theirs | {"nx": t.controls.nx, "step": 1.0 * t.before.step}

    airframe = jc.RandomAirframe(jc.Airframe(max_nz=4.0), jc.Airframe(max_nz=9.0))
    env = circle().replace(reward=reward, opponent_airframe=airframe, episode_steps=10)
    episode = jc.rollout(env, "straight", KEY, 2, 20).episode(1, 1)
    own, opponent = episode.steps.terms, episode.opponent_terms
    np.testing.assert_allclose(opponent["limit"], own["their limit"], rtol=1e-6)
    np.testing.assert_array_equal(opponent["nx"], own["their nx"])
    np.testing.assert_array_equal(opponent["climb"], np.diff(episode.opponent.z))
    np.testing.assert_array_equal(opponent["step"], range(10))


def test_an_episode_of_another_length_compiles_nothing(caplog):
    fights = standard_rollout()
    first, *others = map(fights.episode, np.flatnonzero(np.any(fights.done, 0))[:4].tolist())
    assert any(other.length != first.length for other in others)
    _ = first.geometry, first.opponent_terms, first.columns()
    with jax.log_compiles():
        _ = [(other.geometry, other.opponent_terms, other.columns()) for other in others]
        assert caplog.text == ""
        jax.jit(lambda: 1)()
        assert "Compiling" in caplog.text
