import jax
import numpy as np
import pytest

import jaxcombat as jc
from tests.sim.helpers import FIGHTS, KEY, STEPS, circle, standard_rollout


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
