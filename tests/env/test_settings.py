import jax
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial

import jaxcombat as jc
from tests.helpers import KEY, LEVEL, OWN, calm, circle, fly, outcome_of


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oponent": "expert"}, "Did you mean 'opponent'"),
        ({"opponent": "expret"}, "Did you mean 'expert'"),
        ({"reward": "shape"}, "Did you mean 'shaped'"),
        ({"reward": Partial(jc.rewards.shaped, mutal=0.0)}, "Did you mean 'mutual'"),
        ({"reward": Partial(jc.rewards.shaped, mutual=np.nan)}, "mutual must lie"),
        ({"rule": "Lock"}, "Did you mean 'lock'"),
        ({"actions": "maneuvers"}, "Did you mean 'manoeuvres'"),
        ({"integrator": "RK4"}, "Did you mean 'rk4'"),
        ({"observation": ["sped"]}, "Did you mean 'speed'"),
        ({"observation": jc.observations.Observation(("sped",))}, "Did you mean 'speed'"),
        ({"observation": []}, "number of observed features"),
        ({"time_step": -0.25}, "time_step must lie"),
        ({"time_step": 0}, "time_step must lie"),
        ({"gravity": np.nan}, "gravity must lie"),
        ({"cone": 30}, "cone must lie.*radians"),
        ({"rule": jc.Rule(aspect_limit=30)}, "aspect_limit must lie.*radians"),
        ({"range": -1}, "range must lie"),
        ({"range": [500, 1000]}, r"range must be one number.*jax\.vmap"),
        ({"rule": jc.Rule(cone=np.ones(2))}, "cone must be one number"),
        ({"lock_steps": 0}, "lock_steps must lie"),
        ({"episode_steps": 2.5}, "whole number"),
        ({"substeps": 0}, "substeps must be from 1"),
        ({"min_speed": 0}, "min_speed must lie"),
        ({"max_speed": 100}, "max_speed - min_speed"),
        ({"min_nx": 3}, "max_nx - min_nx"),
        ({"max_nz": 0.5}, "Level flight takes 1 g"),
        ({"opponent": jc.pilots.Circle(load=0.5)}, "load must lie"),
        ({"opponent": jc.pilots.Expert(turn_time=0.0)}, "turn_time must lie"),
        ({"opponent": jc.pilots.Expert(floor=np.nan)}, "floor must lie"),
        ({"opponent": jc.pilots.Greedy(seconds=-1.0)}, "seconds must lie"),
        ({"opponent": jc.pilots.Genetic(population=0)}, "population must be from 1"),
    ],
)
def test_a_bad_value_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        circle().replace(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"range": "far"}, "range must be a number"),
        ({"max_nz": None}, "max_nz must be a number"),
        ({"substeps": 2.0}, "whole number"),
        ({"rule": 3}, "rule must be.*init and judge"),
        ({"physics": {"time_step": 0.1}}, "jaxcombat.Physics"),
        ({"reward": None}, "built-in's name or a function"),
        ({"opponent": 3}, "pilot must be.*init and act"),
        ({"observation": None}, "features' names or a function"),
    ],
)
def test_a_value_of_the_wrong_type_is_refused(settings, message):
    with pytest.raises(TypeError, match=message):
        jc.make("circle-v0", **settings)


def test_a_single_number_changes_the_group_given_with_it():
    rule = jc.make("circle-v0", range=2000, rule="tail").rule
    assert (rule.range, rule.lock_steps) == (2000, 9)


def test_an_airframes_limit_applies_to_both_sides():
    env = circle().replace(max_nz=5)
    assert env.own_airframe.max_nz == env.opponent_airframe.max_nz == 5


def test_an_environments_own_parts_can_be_handed_back():
    parts = {name: part for name, part in vars(circle()).items() if name != "name"}
    assert jc.make("head-on-v0", **parts).rule == circle().rule


@pytest.mark.parametrize(
    "made",
    [
        lambda: calm(time_step=0.1),
        lambda: calm(physics=jc.Physics(time_step=0.1)),
        lambda: calm(time_step=0.5).replace(time_step=0.1),
        lambda: calm(time_step=0.1).replace(rule="lock"),
        lambda: calm(time_step=0.1, rule=jc.Rule(range=900)),
    ],
)
def test_another_time_step_keeps_the_rules_durations(made):
    astern = (0, 500, 5000, 250, 0, 0)
    _, timesteps = fly(made(), OWN, astern, [LEVEL] * 30, until_done=True)
    assert (outcome_of(timesteps[-1]), len(timesteps)) == ("WIN", 20)  # 2 s
    assert made().rule.episode_steps == 1000  # 100 s


def test_counts_that_are_set_stay_as_they_are():
    def counts(env):
        return env.rule.lock_steps, env.rule.episode_steps

    assert counts(jc.make("head-on-v0", time_step=0.125)) == (18, 500)
    assert counts(jc.make("circle-v0", time_step=0.1, lock_steps=8)) == (8, 1000)
    assert counts(jc.make("circle-v0", time_step=0.1, rule=jc.Rule(episode_steps=400))) == (20, 400)
    assert counts(circle().replace(time_step=0.1).replace(gravity=9.0, range=5)) == (20, 1000)
    assert counts(circle().replace(time_step=50)) == (1, 2)
    swept = jax.vmap(lambda step: counts(circle().replace(time_step=step)))(np.float32([0.1, 0.5]))
    np.testing.assert_array_equal(swept, [[20, 4], [1000, 200]])


@pytest.mark.parametrize("scenario", ["circle-v0", "fog-v0"])
@pytest.mark.parametrize(
    "reward",
    [
        "advantage",
        jc.rewards.advantage,
        jc.rewards.add("shaped", old=jc.rewards.weighted("advantage")),
    ],
)
def test_the_usual_features_follow_the_reward_however_it_is_set(scenario, reward):
    plain, walled = jc.make(scenario), jc.make(scenario, reward=reward)
    assert walled.observation_names == plain.observation_names + jc.observations.ARENA
    assert plain.replace(reward=reward).observation_names == walled.observation_names
    assert walled.replace(reward="shaped").observation_names == plain.observation_names
    assert plain.replace(observation=["ata"]).replace(reward=reward).observation_names == ("ata",)


def test_a_start_or_a_scale_with_names_is_matched_by_name():
    named = pd.Series({"x": 1, "y": 2, "z": 5000, "heading": 0.5, "pitch": 0.25, "speed": 250})
    assert calm().reset(KEY, start=(named, dict(named)))[0].opponent == (1, 2, 5000, 250, 0.5, 0.25)
    assert jc.Deviations.from_samples(np.zeros((1, 6)), scale=named).scale.speed == 250
