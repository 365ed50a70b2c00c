"""Seeded properties of the step that moves both sides."""

import functools

import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.game.rules import mirror
from jaxcombat.game.step import step
from tests.helpers import KEY, assert_close, calm, random_poses

COUNT = 2048
CONTROLS = np.random.default_rng(1).uniform((-2, -1, -4), (3, 9, 4), (COUNT, 2, 3))
LOCKS = np.random.default_rng(2).integers(5, 9, (COUNT, 2), dtype=np.int32)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _stepped(env, pose, controls, locks):
    state = env.reset(KEY, start=pose)[0].replace(own_lock=locks[0], opponent_lock=locks[1])
    _, transitions = step(env, state, [jc.Controls(*each) for each in controls])

    def seen(t):
        rewards = {name: reward(t) for name, reward in jc.rewards.REWARDS.items()}
        return {"outcome": t.outcome, "obs": env.observation(t), "controls": t.controls, **rewards}

    return tuple(map(seen, transitions))


def stepped(poses, controls=CONTROLS, locks=LOCKS, **settings):
    with jax.enable_x64():
        return jax.device_get(_stepped(calm(**settings), poses, controls, locks))


@pytest.mark.parametrize("rule", ["lock", "tail"])
def test_swapping_sides_mirrors_everything(rule):
    poses = random_poses(COUNT, spread=400.0)
    poses[:, :, 2] -= 4600  # so that some crash
    own, opponent = stepped(poses, rule=rule)
    swapped, _ = stepped(poses[:, ::-1], CONTROLS[:, ::-1], LOCKS[:, ::-1], rule=rule)
    assert set(own["outcome"]) >= set(range(5))
    np.testing.assert_array_equal(swapped["outcome"], mirror(own["outcome"]))
    assert_close(swapped, opponent, 1e-9)


def test_turning_and_shifting_the_world_changes_no_lock_rule_reward():
    poses, random = random_poses(COUNT), np.random.default_rng(3)
    angle = random.uniform(-np.pi, np.pi, (COUNT, 1))
    east, north = random.uniform(-1e5, 1e5, (2, COUNT, 1))
    moved, x, y = poses.copy(), poses[..., 0], poses[..., 1]
    moved[..., 0] = x * np.cos(angle) + y * np.sin(angle) + east
    moved[..., 1] = y * np.cos(angle) - x * np.sin(angle) + north
    moved[..., 4] += angle
    here, there = stepped(poses)[0], stepped(moved)[0]
    assert here.pop("advantage")["limits"].sum() > there.pop("advantage")["limits"].sum()  # walls
    assert_close(here, there, 1e-8)


def test_a_transition_holds_the_controls_as_flown():
    nx, nz, roll = stepped(random_poses(COUNT))[0]["controls"]
    asked = CONTROLS[:, 0].T
    assert_close((nx, nz), (asked[0].clip(-1, 2), asked[1].clip(0, 8)), 1e-9)
    assert_close(np.exp(1j * roll[nz > 0]), np.exp(1j * asked[2, nz > 0]), 1e-9)
