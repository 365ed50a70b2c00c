import jax
import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from tests.helpers import (
    AHEAD,
    FAR,
    KEY,
    OWN,
    all_finite,
    assert_same_aircraft,
    calm,
    fight_at,
    fly,
    outcome_of,
)

CRUISE = {"continuous": (-1 / 3, 0.0, 1 / 8), "controls": (0.0, 1.0, 0.0), "manoeuvres": 0}


@jax.jit
def decoded(env, own, action):
    fight = fight_at(env, own, np.array(FAR, np.float32))
    return env.action_space.decode(action, fight).limited(fight.own_airframe)


@pytest.mark.parametrize("pitch", [0.0, 0.4, -1.2, 2.0, -3.0])
def test_the_seven_manoeuvres(pitch):
    s, trim = np.sign(np.cos(pitch)), (abs(np.cos(pitch)), 0 if np.cos(pitch) > 0 else np.pi)
    table = {
        "STEADY": (np.sin(pitch), *trim),
        "ACCELERATE": (2, *trim),
        "DECELERATE": (-1, *trim),
        "LEFT": (0, 8, -s * np.arccos(s / 8)),
        "RIGHT": (0, 8, s * np.arccos(s / 8)),
        "PULL_UP": (0, 8, 0),
        "PUSH_OVER": (0, 8, np.pi),
    }
    assert list(table) == [manoeuvre.name for manoeuvre in jc.Manoeuvre]
    for index, (nx, nz, roll) in enumerate(table.values()):
        loads = decoded(calm(actions="manoeuvres"), np.array([*OWN[:5], pitch]), index)
        np.testing.assert_allclose(loads, (nx, nz * np.sin(roll), nz * np.cos(roll)), atol=1e-5)


@pytest.mark.parametrize(
    ("action", "loads"),
    [
        ((-1, 0, 0), (-1, 0, 0)),
        ((1, 0.5, -0.25), (2, 4, -2)),
        ((0, 1, 1), (0.5, 32**0.5, 32**0.5)),
        ((np.inf, -7, 0), (2, -8, 0)),
    ],
)
def test_continuous_actions_span_the_airframe(action, loads):
    actual = decoded(calm(actions="continuous"), np.array(OWN, float), np.array(action, float))
    np.testing.assert_allclose(actual, loads, atol=1e-5)


@pytest.mark.parametrize("actions", CRUISE)
def test_every_space_can_cruise(actions):
    state, _ = fly(calm(actions=actions), OWN, FAR, [CRUISE[actions]] * 4)
    assert_same_aircraft(state.own, (0, 250, 5000, 250, 0, 0), 1e-3, 1e-6)


BROKEN = [
    *(("continuous", row) for row in np.where(np.eye(3), np.nan, 0.0)),
    *(("controls", row) for row in np.where(np.eye(3), np.nan, 0.0)),
    ("controls", (0.0, 1.0, np.inf)),
    ("manoeuvres", 7),
    ("manoeuvres", -1),
]


@pytest.mark.parametrize(("actions", "broken"), BROKEN)
@pytest.mark.parametrize(("steps_before", "outcome"), [(0, "CRASH"), (7, "MUTUAL")])
def test_a_nan_action_never_wins_even_on_a_locks_last_step(actions, broken, steps_before, outcome):
    flown = [CRUISE[actions]] * steps_before + [broken]
    state, timesteps = fly(calm(actions=actions), OWN, AHEAD, flown)
    assert outcome_of(timesteps[-1]) == outcome
    assert all_finite((state, timesteps))


@pytest.mark.parametrize(
    ("actions", "action", "message"),
    [
        ("continuous", np.zeros(2), r"three numbers.*shape \(2,\)"),
        ("continuous", np.zeros((4, 3)), "jax.vmap"),
        ("continuous", 3, "three numbers"),
        ("controls", np.zeros(4), "nx, nz and roll"),
        ("manoeuvres", np.zeros(3), "an integer from 0 to 6"),
        ("manoeuvres", 2.0, "an integer from 0 to 6"),
        ("continuous", jc.Controls(0.0, 1.0, 0.0), "actions='controls'"),
        ("controls", jc.Loads(0.0, 0.0, 1.0), "nx, nz and roll"),
    ],
)
def test_an_action_of_the_wrong_kind_is_refused(actions, action, message):
    env = calm(actions=actions)
    with pytest.raises(ValueError, match=message):
        env.step(env.reset(KEY, start=(OWN, FAR))[0], action)


def test_controls_are_an_action_in_their_own_space():
    state, _ = calm().reset(KEY, start=(OWN, FAR))
    assert calm().step(state, jc.Controls(2.0, 1.0, 0.0))[0].own.speed == pytest.approx(254.905)


def test_an_action_with_names_is_not_read_by_position():
    state, _ = calm().reset(KEY)
    with pytest.raises(TypeError, match="names"):
        calm().step(state, pd.Series({"nz": 1.0, "nx": 0.0, "roll": 0.0}))
