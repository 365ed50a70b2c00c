import functools

import jax
import numpy as np
import pytest

import jaxcombat as jc
from tests.helpers import (
    AHEAD,
    BEHIND,
    KEY,
    LEVEL,
    OWN,
    calm,
    fight_at,
    fly,
    outcome_of,
    random_poses,
    standard_rollout,
)

DISCOUNTS = (0.1, 0.5, 0.9, 0.98, 0.995, 0.9999)
LOCK_STEPS = {"lock": 8, "tail": 9}


def value(rewards, discount):
    return float(np.sum(np.array(rewards, float) * discount ** np.arange(len(rewards))))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None, None))
def potentials(env, pose, own_lock, opponent_lock):
    fight = fight_at(env, *pose).replace(own_lock=own_lock, opponent_lock=opponent_lock)
    return sum(jc.rewards.potential(fight).values())


def stalling(env, lock_steps):
    """On the tail at the best distance, and dropping the lock for free just before each win."""
    state, _ = env.reset(KEY, start=(OWN, (0, 500, 5000, 250, 0, 0)))
    rewards, dropped = [], 0.0
    for _ in range(int(env.rule.episode_steps)):
        state, timestep = env.step(state, np.array(LEVEL))
        rewards.append(float(timestep.reward) + dropped)
        dropped = 0.0
        if state.own_lock == lock_steps - 1:
            # The potential that the lock held is paid back, as it would be on breaking it.
            dropped = -16 * (lock_steps - 1) / lock_steps
            state = state.replace(own_lock=np.int32(0))
    assert outcome_of(timestep) == "TIMEOUT"
    return rewards


@pytest.mark.parametrize("rule", LOCK_STEPS)
def test_finishing_beats_stalling(rule):
    env, last = calm(rule=rule), LOCK_STEPS[rule] - 1
    _, finished = fly(env, OWN, (0, 500, 5000, 250, 0, 0), [LEVEL] * 20, until_done=True)
    stalled = stalling(env, LOCK_STEPS[rule])
    assert outcome_of(finished[-1]) == "WIN"
    for discount in DISCOUNTS:  # from the step at which the two part
        assert finished[last].reward > value(stalled[last:], discount)


@pytest.mark.parametrize("rule", LOCK_STEPS)
@pytest.mark.parametrize("distance", [3500, 20_000])
def test_flying_on_beats_crashing_even_in_the_worst_place(rule, distance):
    def dive_from(height):  # with the opponent behind, and pointing at own
        own, opponent = (0, 0, height, 250, 0, -0.05), (0, -distance, height + 200, 250, 0, 0)
        return fly(calm(rule=rule), own, opponent, [LEVEL] * 400, until_done=True)[1]

    on, down = dive_from(9000), dive_from(5)
    assert (outcome_of(on[-1]), outcome_of(down[-1])) == ("TIMEOUT", "CRASH")
    for discount in DISCOUNTS:
        on_value, down_value = (value([t.reward for t in run], discount) for run in (on, down))
        assert on_value > down_value


@pytest.mark.parametrize("lock_steps", [8, 9, 100])
def test_no_running_fight_looks_as_good_as_a_win_or_as_bad_as_a_defeat(lock_steps):
    extremes = [(OWN, (0, 500, 5000, 250, 0, 0)), (OWN, (0, -1e5, 5000, 250, 0, 0))]
    poses = np.concatenate([extremes, random_poses(510, spread=4000.0)])
    env, most = calm(lock_steps=lock_steps), np.int32(lock_steps - 1)
    assert potentials(env, poses, most, np.int32(0)).max() < jc.rewards.WIN_VALUE
    assert potentials(env, poses, np.int32(0), most).min() > jc.rewards.DEFEAT_VALUE


@pytest.mark.parametrize(
    ("own", "opponent", "outcome", "total"),
    [
        (OWN, AHEAD, "WIN", 70 + 1),
        (OWN, BEHIND, "LOSS", -125 + 45 + 1),
        ((0, 0, 5000, 180, 0, 0), (0, 2000, 5000, 180, np.pi, 0), "MUTUAL", -125 + 15 + 15),
        ((0, 0, 9, 250, 0, -np.pi / 2), (0, 0, 9000, 250, 0, -np.pi / 2), "CRASH", -125 + 45 + 60),
        ((0, 0, 9000, 250, 0, -np.pi / 2), (0, 0, 9, 250, 0, -np.pi / 2), "OPPONENT_CRASH", 60),
        (OWN, (3000, 0, 5000, 250, 0, 0), "TIMEOUT", 0),
    ],
)
def test_the_return_is_the_endings_value_less_the_first_potential(own, opponent, outcome, total):
    _, timesteps = fly(calm(), own, opponent, [LEVEL] * 400, until_done=True)
    assert outcome_of(timesteps[-1]) == outcome
    assert sum(timestep.reward for timestep in timesteps) == pytest.approx(total, abs=1e-3)


def test_the_value_of_a_mutual_ending_can_be_set():
    env = calm(reward=jax.tree_util.Partial(jc.rewards.shaped, mutual=0.0))
    head_on = (0, 0, 5000, 180, 0, 0), (0, 2000, 5000, 180, np.pi, 0)
    _, timesteps = fly(env, *head_on, [LEVEL] * 400, until_done=True)
    assert (outcome_of(timesteps[-1]), timesteps[-1].terms["outcome"]) == ("MUTUAL", 0)


def test_the_reward_is_the_sum_of_its_named_terms():
    fights = standard_rollout()
    assert set(fights.terms) == {"angle", "distance", "lock", "outcome"}
    np.testing.assert_allclose(fights.reward, np.sum([*fights.terms.values()], 0), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rule", "reward"), [("situation", "lock", 6), ("advantage", "tail", 0.8)]
)
def test_the_papers_rewards_go_by_name(name, rule, reward):
    _, [timestep] = fly(calm(reward=name, rule=rule), OWN, AHEAD, [LEVEL])
    assert timestep.reward == pytest.approx(reward, abs=1e-5)
