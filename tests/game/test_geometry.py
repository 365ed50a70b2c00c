import jax
import numpy as np

from tests.helpers import OWN, calm, fight_at, random_poses

POSES = random_poses(512)


def _measured(env, pose):
    fight = fight_at(env, *pose)
    return fight.geometry, fight.swapped().geometry, fight.sight


_many = jax.vmap(_measured, (None, 0))


def measured(poses):
    return jax.jit(_many)(calm(), poses)


def direction(aircraft):
    heading, pitch = aircraft[:, 4], aircraft[:, 5]
    level = np.cos(pitch)
    return np.stack([level * np.sin(heading), level * np.cos(heading), np.sin(pitch)], axis=1)


def test_it_is_the_textbook_dot_product():
    own, opponent = POSES[:, 0], POSES[:, 1]
    sight = opponent[:, :3] - own[:, :3]
    distance = np.linalg.norm(sight, axis=1)
    angles = [np.arccos((direction(side) * sight).sum(1) / distance) for side in (own, opponent)]
    geometry, _, in_frame = measured(POSES)
    np.testing.assert_allclose(geometry, [distance, *angles], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(in_frame, axis=0), distance, rtol=1e-5)


def test_the_swapped_view_is_what_the_opponent_would_measure():
    np.testing.assert_allclose(measured(POSES)[1], measured(POSES[:, ::-1])[0], atol=1e-5)


def test_sight_is_forward_right_and_up():
    east = (0, 0, 5000, 250, np.pi / 2, 0)
    poses = np.broadcast_to([east, (300, -200, 5100, 250, 0, 0)], POSES.shape)
    np.testing.assert_allclose(np.array(measured(poses)[2])[:, 0], (300, 200, 100), atol=1e-3)


def test_zero_distance_favours_neither_side():
    geometry, swapped, _ = measured(np.broadcast_to(np.array(OWN, float), POSES.shape))
    np.testing.assert_allclose(np.array(geometry)[:, 0], (0, np.pi / 2, np.pi / 2), atol=1e-6)
    np.testing.assert_allclose(geometry, swapped, atol=1e-6)
