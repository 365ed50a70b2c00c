import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.parts.observations import ARENA, RELATIVE
from tests.helpers import KEY, calm, circle, fight_at, random_poses, standard_rollout


def test_a_worked_observation():
    own, opponent = (0, 0, 8000, 400, np.pi / 2, 0), (1200, -900, 8000, 180, np.pi, 0)
    obs = calm().reset(KEY, start=(own, opponent))[1].obs
    expected = dict.fromkeys(RELATIVE, 0.0) | {
        "sight_forward": 0.8,
        "sight_sideways": 0.6,
        "ata": np.arccos(0.8) * 2 / np.pi - 1,
        "aspect": np.arccos(0.6) * 2 / np.pi - 1,
        "opponent_sideways": 1,
        "opponent_speed": -1,
        "opponent_cos_pitch": 1,
        "speed": 1,
        "height": 0.5,
        "cos_pitch": 1,
    }
    named = dict(zip(calm().observation_names, obs.tolist(), strict=True))
    assert named == pytest.approx(expected, abs=1e-5)


def test_features_are_of_about_unit_size():
    obs = np.asarray(standard_rollout().obs)
    assert obs.shape[-1] == len(circle().observation_names)
    assert np.abs(obs).max() <= 2


def test_the_features_determine_the_fight_up_to_turning_and_shifting():
    """This is what makes the task Markov."""
    poses = random_poses(256)
    poses[:, 0, [0, 1, 4]] = 0
    observe = jax.vmap(lambda env, pose: env.observation(fight_at(env, *pose)), (None, 0))
    seen = dict(zip(RELATIVE, np.array(jax.jit(observe)(calm(), poses), float).T, strict=True))
    sine, cosine = seen["sin_pitch"], seen["cos_pitch"]

    def in_world(prefix):
        forward, sideways, upward = (seen[prefix + s] for s in ("forward", "sideways", "upward"))
        return np.array(
            [sideways, forward * cosine - upward * sine, forward * sine + upward * cosine]
        )

    height, distance = (
        6000 + 4000 * seen["height"],
        1500 * (2 + seen["distance"]) / (2 - seen["distance"]),
    )
    x, y, above = distance * in_world("sight_")
    east, north, up = in_world("opponent_")
    level = seen["opponent_cos_pitch"]
    own = height, 290 + 110 * seen["speed"], np.arctan2(sine, cosine)
    angles = np.arctan2(east / level, north / level), np.arctan2(up, level)
    opponent = x, y, height + above, 290 + 110 * seen["opponent_speed"], *angles
    np.testing.assert_allclose(own, poses[:, 0, [2, 3, 5]].T, atol=5e-3)
    np.testing.assert_allclose(opponent, poses[:, 1].T, atol=5e-3)


@pytest.mark.parametrize(
    "reward", ["advantage", jc.rewards.advantage, jax.tree_util.Partial(jc.rewards.advantage)]
)
def test_a_reward_with_walls_shows_where_they_are(reward):
    assert jc.make("head-on-v0", reward=reward).observation_names == RELATIVE + ARENA
