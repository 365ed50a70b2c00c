"""Users' own flight, bounds and rule, and parts with a memory."""

import dataclasses
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from matplotlib.figure import Figure

import jaxcombat as jc
from tests.helpers import AHEAD, BEHIND, FAR, KEY, LEVEL, OWN, assert_close, calm, fly, outcome_of
from tests.own_parts import (
    DEFINITIONS,
    TOGETHER,
    FirstLock,
    Health,
    Lag,
    LastAction,
    draggy,
    hard_deck,
)

PULL = (0.0, 5.0, 0.0)
NEAR = jc.starts.RandomStart(min_distance=300, max_distance=900, height_difference=100)


def changed(**settings):
    return jc.make("expert-v0", **TOGETHER | {"start": NEAR, "cone": 1.5} | settings)


def test_the_manuals_examples_are_short():
    assert len(DEFINITIONS) == 6
    assert max(node.end_lineno - node.lineno + 1 for node in DEFINITIONS) < 15


def test_drag_acts_after_the_limits_and_on_the_side_that_has_it():
    state, _ = fly(calm(own_flight=draggy), OWN, FAR, [(-5.0, 20.0, 0.0)])
    assert state.own.speed == pytest.approx(250 - 0.25 * 9.81 * (1 + 0.03 * 64))
    assert state.opponent.speed == 250
    assert_close(calm().view(state).own_loads, jc.Loads(-2.92, 0, 8), 1e-5)


def test_a_lag_follows_its_exponential_from_level_flight():
    env = calm(flight=Lag())
    assert env.view(env.reset(KEY)[0]).opponent_loads == (0, 0, 1)
    fight = env.view(fly(env, OWN, FAR, [PULL] * 3)[0])
    assert fight.own_loads.upward == pytest.approx(5 - 4 * math.exp(-0.75 / 0.5))
    assert fight.opponent_loads.upward == pytest.approx(1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_flight_that_gives_no_number_crashes_and_leaves_none(bad):
    state, [timestep] = fly(
        calm(own_flight=lambda _, loads: loads._replace(nx=bad)), OWN, FAR, [PULL]
    )
    assert outcome_of(timestep) == "CRASH"
    assert np.isfinite([*state.own, *timestep.obs]).all()


@pytest.mark.parametrize(
    ("own", "opponent", "outcome"),
    [
        (1501, 1501, "RUNNING"),
        (1499, 9000, "CRASH"),
        (9000, 1499, "OPPONENT_CRASH"),
        (9, 9, "MUTUAL"),
    ],
)
def test_leaving_the_bounds_is_a_crash_for_either_side(own, opponent, outcome):
    pair = (0, 0, own, 250, 0, 0), (5000, 0, opponent, 250, 0, 0)
    assert outcome_of(fly(calm(bounds=hard_deck), *pair, [LEVEL])[1][0]) == outcome


def test_the_ground_stays_whatever_the_bounds():
    env = calm(bounds=lambda fight: True)
    assert outcome_of(fly(env, (0, 0, 10, 250, 0, -1), FAR, [LEVEL])[1][0]) == "CRASH"


@pytest.mark.parametrize(
    ("opponent", "outcome", "steps"),
    [(AHEAD, "WIN", 20), (BEHIND, "LOSS", 20), ((0, 400, 5000, 250, 0, 0), "WIN", 10)],
)
def test_a_users_rule_ends_the_fight_in_the_locks_stead(opponent, outcome, steps):
    env = calm(rule=Health())
    _, timesteps = fly(env, OWN, opponent, [LEVEL] * 30, until_done=True)
    assert (outcome_of(timesteps[-1]), len(timesteps)) == (outcome, steps)
    half, sign = timesteps[steps // 2 - 1], 1 if outcome == "WIN" else -1
    feature = env.observation_names.index("own_lock" if outcome == "WIN" else "opponent_lock")
    assert half.obs[feature] == pytest.approx(0.5)
    assert half.terms["lock"] == pytest.approx(sign * 16 / steps, rel=1e-4)


def test_a_plain_rule_keeps_the_scenarios_numbers_and_a_named_one_replaces_it():
    env = jc.make("head-on-v0", rule=lambda fight: fight.step < 3, range=2000)
    assert (env.rule.range, env.rule.lock_steps) == (2000, 9)
    env = calm(rule=env.rule).replace(cone=0.1)
    assert [outcome_of(t) for t in fly(env, OWN, FAR, [LEVEL] * 3)[1]][1:] == ["RUNNING", "MUTUAL"]
    assert env.replace(rule="lock").rule.referee is None


class Count:
    """Counts its calls, as a reward and as an observation."""

    def init(self, key):
        return 0

    def score(self, count, _):
        return count + 1, {"count": count}

    observe = score


def test_memories_see_each_step_once_and_are_reset_with_the_fight():
    env = calm(reward=jc.rewards.weighted(Count(), 2), observation=Count(), episode_steps=3)
    fights = jc.rollout(env, "straight", KEY, 2, 6)
    np.testing.assert_array_equal(fights.reward[:, 1], [0, 2, 4] * 2)
    np.testing.assert_array_equal(fights.obs[:, 1, 0], [1, 2, 3] * 2)
    np.testing.assert_array_equal(fights.episode(1, 1).opponent_terms["count"], [0, 2, 4])
    report = jc.evaluate("straight", env, 2)
    np.testing.assert_array_equal([report.returns, report.opponent_returns], 6)

    state, first = env.reset(KEY)
    assert env.observe(state) == env.observe(state) == first.obs == 0
    seen = []
    for _ in range(4):
        state, timestep = env.step_and_reset(state, np.array(LEVEL))
        seen.append((int(timestep.obs[0]), int(env.observe(state)[0])))
    assert seen == [(1, 1), (2, 2), (3, 0), (1, 1)]


def test_a_bonus_is_paid_once_to_the_seat_that_earns_it():
    env = calm(reward=FirstLock(), start=(OWN, AHEAD))
    episode = jc.rollout(env, "straight", KEY, 1, 16).episode(0, 1)
    assert episode.steps.reward.tolist() == [5] + [0] * 7
    assert not episode.opponent_terms["first_lock"].any()


def test_a_policy_carries_its_observations_memory_into_any_seat():
    observation = calm(observation=Count()).observation
    policy = jc.Policy(
        jax.tree_util.Partial(lambda obs: jnp.array([0, obs[0], 0])), observation, "controls"
    )
    fights = jc.rollout(calm(opponent=policy, episode_steps=3), policy, KEY, 1, 6)
    for loads in (fights.loads, fights.opponent_loads):
        np.testing.assert_array_equal(loads.upward[:, 0], [0, 1, 2] * 2)


class Drag(struct.PyTreeNode):
    strength: float

    def init(self, key):
        return 0.0

    def respond(self, total, fight, loads):
        return total + self.strength, loads._replace(nx=-total)


def test_jit_vmap_and_grad_pass_through_a_memory():
    base = calm()

    def speed(strength):
        env = base.replace(flight=Drag(strength), start=(OWN, FAR))
        return jc.rollout(env, "straight", KEY, 1, 4).own.speed[-1, 0]

    speeds, slopes = jax.jit(jax.vmap(jax.value_and_grad(speed)))(np.float32([0.1, 0.2]))
    np.testing.assert_allclose(slopes, -0.25 * 9.81 * 6, 1e-4)
    np.testing.assert_allclose(speeds, 250 + np.array([0.1, 0.2]) * slopes, 1e-5)


def test_evaluations_and_tournaments_fly_the_same_changed_game():
    env = changed(opponent="random", episode_steps=60)
    report = jc.evaluate("expert", env, 32)
    outcomes = jc.tournament(["expert", "random"], env, 32).outcomes
    np.testing.assert_array_equal(outcomes[0, 1, 0], report.outcomes)
    assert report.lengths.min() >= 10 and report.win_rate > 0.2


def test_every_adapter_flies_the_same_changed_game():
    env, action = changed(episode_steps=12), np.float32([0.2, 0.5, 0.6])
    state, first = env.reset(KEY)
    expected = [(first.obs, 0)]
    for _ in range(12):
        state, timestep = env.step(state, action)
        expected.append((timestep.obs, timestep.reward))

    game = jc.adapters.GymnasiumEnv(env)
    assert_close(
        [(game.reset(seed=0)[0], 0), *(game.step(action)[:2] for _ in range(12))], expected, 1e-3
    )
    pytest.importorskip("gymnax")
    pure = jc.adapters.GymnaxEnv(env)
    _, state = pure.reset(KEY)
    for obs, reward in expected[1:]:
        _, state, paid, *_, info = pure.step(KEY, state, action)
        assert_close((info["final_observation"], paid), (obs, reward), 1e-3)
    assert state.step == 0


def test_each_open_seat_has_memories_of_its_own():
    env = calm(reward=FirstLock(), observation=LastAction(), flight=Lag(), start=(AHEAD, OWN))
    duel = jc.adapters.PettingZooEnv(env)
    duel.reset(seed=0)
    steps = [duel.step({"pilot_0": np.array(LEVEL), "pilot_1": np.array(PULL)}) for _ in range(2)]
    assert [list(step[1].values()) for step in steps] == [[0, 5], [0, 0]]
    changes = [obs[-1] for obs in steps[1][0].values()]
    np.testing.assert_allclose(changes, [0, 4 * (math.exp(-0.5) - math.exp(-1)) / 8], atol=1e-6)


def test_the_second_seat_has_the_same_noise_in_a_tournament_and_in_pettingzoo():
    env = jc.make("circle-v0", sensor=jc.Sensor(50.0), episode_steps=1)
    seen = []

    def look(obs):
        seen.append(obs)
        return np.zeros((len(obs), 3))

    pilot = jc.adapters.host_pilot(look, env)
    jc.tournament([pilot, "straight"], env, 1, seed=4)
    high, low = map(int, jax.random.key_data(jax.random.split(jax.random.key(4), 1))[0])
    obs, _ = jc.adapters.PettingZooEnv(env).reset(seed=high << 32 | low)
    np.testing.assert_allclose(next(filter(np.any, seen)), list(obs.values()), atol=1e-5)


def test_pictures_tables_and_the_reward_check_take_a_changed_game():
    env = changed(opponent="straight")
    episode = jc.rollout(env, "expert", KEY, 1, 400).episode()
    lines = jc.viz.locks(episode, Figure().add_subplot()).lines
    assert (episode.outcome.name, lines[1].get_ydata()[[0, -1]].tolist()) == ("WIN", [1, 0])
    assert episode.columns()["opponent_health"][-1] == 0
    bonus = jc.viz.reward_map(env, Figure().add_subplot(), term="first_lock").images[0].get_array()
    assert set(np.unique(bonus)) == {0, 5}

    result = jc.rewards.check(TOGETHER["reward"], env.replace(start="random", cone=0.5))
    assert result.ranges["first_lock"] == (0, 5)
    assert "diving into the ground" in result.comparisons
    assert jc.rewards.check("shaped", jc.make("circle-v0", bounds=hard_deck)).passed


def test_the_check_follows_a_memory_along_each_flight():
    assert jc.rewards.check(Count(), calm(episode_steps=50)).ranges["count"] == (0, 49)


class Part:
    def __init__(self, **methods):
        vars(self).update(methods)

    def init(self, key):
        return 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flight": lambda fight, loads: loads.nx}, "flight '<lambda>'.*Controls or Loads"),
        ({"flight": lambda loads: loads}, "flight '<lambda>'.*takes 1 positional"),
        ({"flight": lambda f, loads: loads._replace(nx=jnp.ones(2))}, "'nx' has shape"),
        ({"flight": Part(respond=lambda m, f, loads: loads)}, r"respond must return \(memory, "),
        ({"flight": Part(act=lambda m, f, loads: (m, loads))}, "init and respond"),
        ({"flight": Lag}, r"instance.*Lag\(\)"),
        ({"bounds": lambda fight: fight.own.z - 1500}, "bounds '<lambda>'.*True or False"),
        ({"bounds": lambda fight: jnp.ones(2, bool)}, r"has shape \(2,\)"),
        ({"bounds": lambda fight: 0 < fight.own.z < 9}, "cannot be traced"),
        ({"bounds": 1500}, "bounds must be a function"),
        ({"rule": lambda fight: {"health": 1.0}}, "rule '<lambda>'.*one number"),
        ({"rule": Part(judge=lambda m, f: (m - 0.5, 1))}, "int32.*but judge gave float"),
        ({"reward": Part(score=lambda m, t: 1.0)}, r"score must return \(memory, "),
        ({"reward": Part(score=lambda m, t: ((m, m), 1.0))}, "same structure"),
        ({"reward": lambda t: jc.rewards.add(FirstLock())(t)}, "memory is no function"),
        ({"observation": Part(see=lambda m, f: (m, [1.0]))}, "init and observe"),
    ],
)
def test_a_part_of_the_wrong_shape_is_named_when_it_is_handed_in(settings, message):
    with pytest.raises(TypeError, match=message):
        calm(**settings)


def test_a_subclass_is_refused_with_a_pointer_to_the_part():
    class Strict(jc.Rule):
        def locks(self, geometry):
            return False

    @dataclasses.dataclass(frozen=True)
    class Windy(jc.Env):
        pass

    with pytest.raises(TypeError, match=r"Strict is a subclass of Rule.*rule=.*judge"):
        calm(rule=Strict())
    env = Windy(**vars(calm()))
    for use in (
        lambda: env.reset(KEY),
        lambda: jc.train("ppo", env),
        lambda: jc.evaluate("expert", env),
        lambda: jc.rollout(env, "expert", KEY, 1, 1),
        lambda: jc.adapters.GymnasiumEnv(env),
    ):
        with pytest.raises(TypeError, match=r"Windy is a subclass of Env.*flight="):
            use()


BONUS = 1.0


def bonus(weight, t):
    return BONUS * weight


def test_an_environment_is_pickled_with_its_parts_as_they_were(monkeypatch):
    env = calm(reward=jax.tree_util.Partial(bonus, 3.0), flight=Drag(0.5), observation=Count())
    pickled = pickle.dumps(env)
    again = pickle.loads(pickled)
    assert jax.tree.structure(again) == jax.tree.structure(env)
    assert fly(again, OWN, FAR, [LEVEL])[1][0].reward == 3
    monkeypatch.setitem(globals(), "BONUS", 2.0)
    with pytest.raises(pickle.UnpicklingError, match="'bonus' computes something else"):
        pickle.loads(pickled)
