import jax.numpy as jnp
import pytest
from jax.tree_util import Partial

import jaxcombat as jc
from jaxcombat.rewards import add, check, potential, shaping, weighted
from tests.helpers import circle, compilations


def kinds(result):
    assert result.passed == bool(result) == (result.findings == ())
    return {finding.kind for finding in result.findings}


def simple(win, crash, step, locked, guide, t):
    won, crashed = t.outcome == jc.Outcome.WIN, t.outcome == jc.Outcome.CRASH
    return {
        "ending": win * won + crash * crashed,
        "living": step + locked * (t.own_lock > 0),
        "guide": guide * (t.before.geometry.distance - t.geometry.distance) / 1000,
    }


def reward(win=10.0, crash=-10.0, step=0.0, locked=0.0, guide=1.0):
    return Partial(simple, win, crash, step, locked, guide)


@pytest.mark.parametrize("discount", [0.9, 0.98, 0.999, 1])
@pytest.mark.parametrize("rule", ["lock", "tail"])
def test_shaped_passes_and_situation_pays_for_stalling(rule, discount):
    env = circle().replace(rule=rule)
    passed = check("shaped", env, discount)
    assert kinds(passed) == set()
    assert [each.fights >= 28 for each in passed.comparisons.values()] == [True] * 3
    if discount > 0.9:
        assert "stalling" in kinds(check("situation", env, discount))


def test_ranges_are_those_of_the_formula():
    ranges = check("situation", circle()).ranges
    assert ranges["zone"] == (-5, 5)
    assert ranges["safety"] == (-10, 0)
    assert ranges["angle"] == pytest.approx((0, 1), abs=1e-3)


def test_returns_are_discounted_sums_up_to_the_ending():
    result = check(reward(win=0.0, crash=0.0, step=1.0, guide=0.0), circle(), discount=0.995)
    stalling = result.comparisons["trailing just off the lock"]
    assert stalling.instead == pytest.approx((1 - 0.995**400) / 0.005)
    assert stalling.winning == pytest.approx((1 - 0.995**8) / 0.005)  # the lock takes 8 steps


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, set()),
        ({"guide": 0.0}, {"flat"}),
        ({"step": -0.5}, {"crashing"}),
        ({"step": -0.5, "crash": -100.0}, set()),
        ({"step": 0.5}, {"stalling"}),
        ({"locked": 1.0}, {"stalling"}),
        ({"win": 0.0, "crash": 0.0, "guide": 0.0}, {"flat", "stalling", "crashing"}),
    ],
)
def test_each_common_mistake_gets_its_own_finding(settings, expected):
    assert kinds(check(reward(**settings), circle())) == expected


def test_shaping_gives_a_slope_but_no_reason_to_win():
    def shaped(weight):
        return add(weighted(reward(guide=0.0), weight), shaping(potential, 0.98))

    assert kinds(check(shaped(10), circle())) == set()
    assert "crashing" in kinds(check(shaped(0), circle()))


def test_values_and_gradients_that_are_not_finite_are_traced_to_their_terms():
    def hazards(t):
        forward, sideways, _ = t.sight
        return {
            "arccos": jnp.arccos(jnp.clip(forward / (t.geometry.distance + 1e-9), -1, 1)),
            "sqrt": jnp.sqrt(sideways**2),
            "effort": jnp.linalg.norm(jnp.array(t.loads)),
            "log": jnp.log(t.own.z),
            "guarded": jnp.log(jnp.where(t.terminated, 1.0, t.own.z)),
            "inverse": 1 / t.geometry.distance,
            "late": jnp.log(150.0 - t.step),
            "safe": t.geometry.ata + t.controls.nz + t.controls.roll,
        }

    result = check(add("shaped", weighted(hazards, 1e-6)), circle())
    found = {(each.kind, each.term): each.message for each in result.findings}
    assert set(found) == {
        *(("gradient", term) for term in ("arccos", "sqrt", "effort")),
        *(("value", term) for term in ("log", "inverse", "late")),
    }
    assert "dead astern" in found["gradient", "arccos"]
    assert "with no load" in found["gradient", "effort"]
    assert "at distance 0" in found["value", "inverse"]
    assert "of the steps flown" in found["value", "late"]


def test_what_could_not_be_flown_does_not_pass():
    assert kinds(check("shaped", circle().replace(episode_steps=5))) == {"untested"}


def test_another_weight_scenario_or_discount_compiles_nothing():
    check(reward(), circle())
    other = jc.make("fog-v0", rule="tail", opponent="genetic")
    with compilations() as compiled:
        check(reward(win=3.0), other, discount=0.9)
    assert compiled == []


def test_it_prints_the_verdict_and_the_reasons():
    assert repr(check("shaped")).startswith("The reward passed.")
    text = repr(check("situation"))
    assert text.startswith("The reward FAILED.")
    assert "- stalling: dipping in and out of range pays" in text
    assert ["zone", "-5", "5"] in [line.split() for line in text.splitlines()]


def test_bad_requests_are_refused():
    with pytest.raises(TypeError, match="env must come from"):
        check(circle(), "shaped")
    with pytest.raises(ValueError, match="discount"):
        check("shaped", circle(), discount=98)
    with pytest.raises(TypeError, match="cannot be traced"):
        check(lambda t: 1.0 if t.own.z > 0 else 0.0, circle())
