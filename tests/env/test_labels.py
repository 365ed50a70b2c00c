import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from matplotlib.figure import Figure

import jaxcombat as jc
from jaxcombat.env.labels import title
from jaxcombat.training.api import SHIPPED
from jaxcombat.training.plan import make_plans
from tests.helpers import KEY, circle
from tests.own_parts import Health, draggy


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", jc.SCENARIOS)
def test_a_scenario_as_it_comes_goes_by_its_name(name, x64):
    with jax.enable_x64(x64):
        env = jc.make(name)
    assert title(env) == name


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"opponent": "expert"}, "opponent=expert"),
        ({"opponent": jc.pilots.Circle(load=5)}, "opponent.load=5"),
        ({"range": 800.5, "integrator": "rk4"}, "range=800.5, integrator=rk4"),
        ({"own_flight": draggy, "rule": Health()}, "rule=Health, own_flight=draggy"),
        ({"deviations": None, "actions": "controls"}, "deviations=None, actions=controls"),
        ({"observation": ["ata"]}, "observation=1 features"),
        ({"reward": "situation"}, "reward=situation"),
        (
            {"max_nz": 6, "min_nx": 0, "gravity": 9},
            "gravity=9, own_airframe.min_nx=0, own_airframe.max_nz=6, and more",
        ),
    ],
)
def test_a_title_says_what_was_changed(settings, words):
    assert title(circle().replace(**settings)) == f"circle-v0 ({words})"


def test_a_picture_names_the_opponent_that_flew():
    env = jc.make("circle-v0", opponent="straight", episode_steps=2)
    figure = jc.viz.picture(jc.rollout(env, "straight", KEY, 1, 2).episode(), Figure())
    assert "circle-v0 (episode_steps=2, opponent=straight)" in figure.get_suptitle()


def climb(t, weight):
    return weight * t.own.z


def law(value):
    return jc.Deviations.from_samples(np.full((2, 6), value))


@pytest.mark.parametrize(
    ("change", "label"),
    [
        (lambda n: {"range": 400 * n}, ["range=400", "range=800"]),
        (
            lambda n: {"reward": Partial(climb, weight=n / 2)},
            ["reward.weight=0.5", "reward.weight=1"],
        ),
        (
            lambda n: {"reward": jc.rewards.weighted("shaped", angle=n)},
            ["reward.weights.angle=1", "reward.weights.angle=2"],
        ),
        (lambda n: {"deviations": law(n)}, ["deviations.samples=#0", "deviations.samples=#1"]),
        (lambda n: {"opponent": jc.pretrained(SHIPPED[n])}, ["opponent=#0", "opponent=#1"]),
    ],
)
def test_a_sweeps_labels_say_what_differs(change, label):
    envs = [circle().replace(**change(n)) for n in (1, 2, 1)]
    assert make_plans("ppo", envs, 0, {})[1] == [*label, label[0]]
