"""Gymnasium's time limits, bounds, seeds and wrappers."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers import vector

import jaxcombat as jc
from jaxcombat.adapters import GymnasiumEnv, GymnasiumVectorEnv
from jaxcombat.adapters.spaces import observation_bounds
from jaxcombat.parts.observations import NAMES
from tests.adapters.helpers import COUNT, SETTINGS, assert_close, brief, random_actions

ID = "jaxcombat/circle-v0"
CLIMB = np.float32([1, 0, 0.15])  # with range=1 only the clock ends such a fight


def length(game):
    game.reset(seed=0)
    for step in range(1, 2000):
        *_, terminated, truncated, info = game.step(np.broadcast_to(CLIMB, game.action_space.shape))
        if np.any(terminated | truncated):
            assert np.all(truncated & (info["outcome"] == jc.Outcome.TIMEOUT))
            return step


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, 400),
        ({"max_episode_steps": 20}, 20),
        ({"max_episode_steps": 450}, 450),
        ({"episode_steps": 450}, 450),
        ({"time_step": 0.2}, 500),
        ({"max_episode_steps": 30, "episode_steps": 20}, 20),
        ({"max_episode_steps": 20, "episode_steps": 30}, 20),
    ],
)
def test_every_way_to_make_it_has_one_time_limit(settings, steps):
    settings |= {"range": 1.0, "start": "parallel", "opponent": "straight"}
    game = gymnasium.make(ID, **settings)
    vectors = (gymnasium.make_vec(ID, 2, mode, **settings) for mode in (None, "sync"))
    assert list(map(length, (game, gymnasium.make(game.spec), *vectors))) == [steps] * 4


@pytest.mark.parametrize("make", [GymnasiumEnv, lambda env: gymnasium.make(ID, env=env)])
def test_the_time_is_a_share_of_the_episode(make):
    game = wrappers.TimeAwareObservation(make(brief()), normalize_time=True)
    game.reset(seed=0)
    assert game.step(CLIMB)[0][-1] == pytest.approx(1 / 12)


def test_rescaled_features_keep_their_detail():
    games = vector.RescaleObservation(gymnasium.make_vec(ID, 256), -1.0, 1.0)
    games.reset(seed=0)
    obs = np.concatenate([games.step(actions)[0] for actions in random_actions(40, 256)])
    assert np.abs(obs).max() <= 1
    spans = dict(zip(jc.observations.RELATIVE, np.ptp(obs, axis=0), strict=True))
    assert min(spans["sight_forward"], spans["ata"]) > 1.9
    assert min(spans["height"], spans["speed"], spans["opponent_speed"]) > 0.1


def test_all_scenarios_and_usual_settings_share_their_bounds():
    envs = [jc.make(name) for name in jc.SCENARIOS] + [brief(), jc.make("circle-v0", max_speed=450)]
    bounds = [observation_bounds(env.replace(observation=NAMES)) for env in envs]
    np.testing.assert_array_equal(bounds, [bounds[0]] * len(envs))
    assert np.abs(bounds[0]).max() < 14


UP, DOWN = (0, 0, 30_000, 900, 0, np.pi / 2), (0, 0, 1, 900, 0, -np.pi / 2)


@pytest.mark.parametrize(
    ("settings", "name", "beyond"),
    [
        ({"start": (UP, (9e4, 0, 9e4, 900, 0, 0))}, "height", 25),
        ({"start": (DOWN, UP), "time_step": 4.0}, "height", 2),
        ({"start": ((9e4, 0, 9e3, 900, np.pi / 2, 0), UP)}, "x", 25),
        ({"start": (UP, UP), "sensor": jc.Sensor(speed_noise=300.0)}, "opponent_speed", 10),
    ],
)
def test_the_bounds_grow_with_the_settings(settings, name, beyond):
    env = jc.make("straight-v0", observation=NAMES, range=1e-3, max_speed=900, **settings)
    coast = lambda key, fight: jc.Loads(2.0, 0.0, fight.own_attitude.cos_pitch)  # noqa: E731
    obs = np.array(jc.rollout(env, coast, jax.random.key(0), 4, 400).obs).reshape(-1, len(NAMES))
    low, high = np.array(observation_bounds(env))
    assert np.all((low <= obs) & (obs <= high))
    assert np.abs(obs[:, NAMES.index(name)]).max() > beyond


def test_what_users_code_decides_has_no_bound_and_is_not_rescaled():
    game = GymnasiumEnv(brief(), observation=lambda fight: {"speed": fight.own.speed})
    assert game.observation_space == gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises((AssertionError, ValueError)):
        wrappers.RescaleObservation(game, -1.0, 1.0)
    bounds = observation_bounds(brief().replace(start=lambda key: (UP, DOWN)))
    assert np.array(jc.observations.RELATIVE)[np.isinf(bounds).any(0)].tolist() == ["height"]


GAMES = [lambda: gymnasium.make(ID, **SETTINGS), lambda: GymnasiumVectorEnv(brief(), COUNT)]


@pytest.mark.parametrize("make", GAMES)
def test_a_generator_that_is_set_decides_the_episodes(make):
    def starts(game, seed):
        game.np_random = np.random.default_rng(seed)
        return np.array([game.reset()[0] for _ in range(2)])

    used = make()
    used.reset(seed=9)
    first = starts(make(), 1)
    np.testing.assert_array_equal(starts(used, 1), first)
    assert np.abs(starts(used, 2) - first).max() > 0.1 < np.abs(first[0] - first[1]).max()


@pytest.mark.parametrize("make", GAMES)
def test_the_reported_seed_repeats_a_reset_that_had_none(make):
    game = make()
    obs, _ = game.reset()
    np.testing.assert_array_equal(make().reset(seed=game.np_random_seed)[0], obs)
    np.testing.assert_array_equal(game.reset(seed=np.int64(4))[0], make().reset(seed=4)[0])
    assert np.any(game.reset(seed=2**64)[0] != game.reset(seed=0)[0])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ClipAction", ()),
        ("RescaleAction", (0.0, 2.0)),
        ("ClipReward", (-0.01, 0.01)),
        ("FlattenObservation", ()),
        ("DtypeObservation", (np.float64,)),
        ("RescaleObservation", (0.0, 1.0)),
    ],
)
def test_a_vector_wrapper_does_what_the_single_one_does_to_each_fight(name, arguments):
    ours = getattr(vector, name)(GymnasiumVectorEnv(brief(), COUNT), *arguments)
    wrap = lambda game: getattr(wrappers, name)(game, *arguments)  # noqa: E731
    theirs = gymnasium.make_vec(ID, COUNT, "sync", wrappers=[wrap], **SETTINGS)
    assert_close(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in 2 * random_actions(8, COUNT):
        assert_close(ours.step(actions)[:4], theirs.step(actions)[:4])


def test_episode_statistics_add_up():
    games = vector.RecordEpisodeStatistics(GymnasiumVectorEnv(brief(), COUNT))
    games.reset(seed=0)
    totals, episodes = np.zeros(COUNT), 0
    for actions in random_actions(40, COUNT):
        _, reward, terminated, truncated, info = games.step(actions)
        totals += reward
        for index in np.flatnonzero(terminated | truncated):
            assert info["episode"]["r"][index] == pytest.approx(totals[index], abs=1e-3)
            totals[index], episodes = 0, episodes + 1
    assert episodes >= 3 * COUNT
