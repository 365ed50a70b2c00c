"""Worked cases, computed in float64 apart from the library and with no deviations."""

import jax
import numpy as np
import pytest

import jaxcombat as jc
from tests.helpers import FAR, KEY, LEVEL, assert_same_aircraft, calm, fly, outcome_of

# An aircraft is x, y, z, speed, heading and pitch. Controls are nx, nz and roll.

# start, controls, steps, end
FLIGHTS = {
    "level flight": (
        (0, 0, 5000, 250, 0.5, 0),
        (0, 1, 0),
        40,
        (1198.563847, 2193.956405, 5000, 250, 0.5, 0),
    ),
    "level 8 g right turn": (
        (0, 0, 5000, 250, 0, 0),
        (0, 8, 1.445468),
        40,
        (1603.405712, 84.158687, 5000, 250, 3.114578, 0),
    ),
    "loop past the vertical": (
        (0, 0, 5000, 300, 1, 0),
        (1, 8, 0),
        50,
        (344.050226, 220.91211, 7696.805361, 341.335927, 1, 2.983888),
    ),
    "banked at the vertical, one step": (
        (0, 0, 5000, 200, 0, 1.55),
        (0, 8, 1),
        1,
        (0, 1.039741, 5049.989188, 197.54803, 1.650966, 1.602749),
    ),
    "controls and speed clamped": (
        (0, 0, 9000, 390, -2, -0.5),
        (5, 12, 0.3),
        12,
        (-1074.14936, -380.515469, 8682.129834, 400, -1.816676, -0.006369),
    ),
}

# start, manoeuvre, steps, end
MANOEUVRES = {
    "steady in a climb": (
        (0, 0, 5000, 250, 0, 0.4),
        0,
        10,
        (0, 575.663121, 5243.386464, 250, 0, 0.4),
    ),
    "left": ((0, 0, 5000, 250, 0, 0), 3, 10, (-209.214195, 572.451492, 5000, 250, -0.778645, 0)),
    "steady, inverted": ((0, 0, 5000, 250, 0, 3), 0, 10, (0, -618.74531, 5088.200005, 250, 0, 3)),
    "right, inverted": (
        (0, 0, 5000, 250, 0, 3.141593),
        4,
        10,
        (-209.214198, -572.451502, 4999.999783, 250.000008, 0.778645, -3.141592),
    ),
    "push over": (
        (0, 0, 5000, 250, 0, 0),
        6,
        10,
        (0, 564.345761, 4763.919203, 259.120276, 0, -0.864099),
    ),
}

# own, opponent, (distance, ata, aspect), `situation` by the lock rule, `advantage` by the tail rule
POSES = {
    "on the tail": ((0, 0, 5000, 250, 0, 0), (0, 600, 5000, 250, 0, 0), (600, 0, 0), 6.0, 0.8),
    "being tailed": (
        (0, 0, 5000, 250, 0, 0),
        (0, -600, 5000, 250, 0, 0),
        (600, 3.141593, 3.141593),
        -5.0,
        -0.4,
    ),
    "head-on": (
        (0, 0, 5000, 250, 0, 0),
        (0, 900, 5000, 250, 3.141593, 0),
        (900, 0, 3.141593),
        0.5,
        0.2,
    ),
    "far and oblique": (
        (0, 0, 5000, 250, 0, 0),
        (2500, 2500, 5800, 320, 2, 0.2),
        (3624.913792, 0.809761, 1.184049),
        0.021779,
        0.333083,
    ),
    "too close": (
        (0, 0, 5000, 250, 0, 0),
        (30, 150, 5020, 250, 0.1, 0),
        (154.272486, 0.235895, 0.162278),
        -4.063371,
        0.722682,
    ),
    "low, outside the cube": (
        (6500, 0, 800, 200, 1, -0.1),
        (5000, 900, 1500, 300, -1, 0),
        (1884.144368, 2.034044, 0.381798),
        -9.583623,
        -0.750272,
    ),
}

# rule, own, opponent, outcome, steps; both sides hold the controls 0, 1, 0
DUELS = {
    "tail chase, lock rule": ("lock", (0, 0, 5000, 250, 0, 0), (0, 600, 5000, 250, 0, 0), "WIN", 8),
    "tail chase, tail rule": ("tail", (0, 0, 5000, 250, 0, 0), (0, 600, 5000, 250, 0, 0), "WIN", 9),
    "tailed, lock rule": ("lock", (0, 0, 5000, 250, 0, 0), (0, -600, 5000, 250, 0, 0), "LOSS", 8),
    "fast head-on pass, lock rule": (
        "lock",
        (0, 0, 5000, 250, 0, 0),
        (150, 3020, 5000, 400, 3.141593, 0),
        "TIMEOUT",
        400,
    ),
    "opponent dives in, lock rule": (
        "lock",
        (0, 0, 5000, 250, 0, 0),
        (4000, 0, 300, 250, 0, -0.5),
        "OPPONENT_CRASH",
        10,
    ),
    "slow head-on, lock rule": (
        "lock",
        (0, 0, 5000, 180, 0, 0),
        (0, 2000, 5000, 180, 3.141593, 0),
        "MUTUAL",
        19,
    ),
}


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def tolerance(request):
    """In metres and radians. The cases' inputs are rounded, which limits float64."""
    with jax.enable_x64(request.param):
        yield (2e-3, 2e-6) if request.param else (2e-2, 2e-5)


@pytest.mark.parametrize("name", FLIGHTS)
def test_flight(name, tolerance):
    start, controls, steps, end = FLIGHTS[name]
    state, _ = fly(calm(), start, FAR, [np.array(controls, float)] * steps)
    assert_same_aircraft(state.own, end, *tolerance)


@pytest.mark.parametrize("name", MANOEUVRES)
def test_manoeuvre(name, tolerance):
    start, manoeuvre, steps, end = MANOEUVRES[name]
    state, _ = fly(calm(actions="manoeuvres"), start, FAR, [manoeuvre] * steps)
    assert_same_aircraft(state.own, end, *tolerance)


@jax.jit
def judged(env, state):
    """The geometry and the papers' rewards, which read nothing but the fight as it stands."""
    fight = env.view(state)
    rewards = jc.rewards.situation(fight), jc.rewards.advantage(fight)
    return fight.geometry, *(sum(terms.values()) for terms in rewards)


@pytest.mark.parametrize("name", POSES)
def test_pose(name, tolerance):
    own, opponent, geometry, situation, advantage = POSES[name]
    state, _ = calm().reset(KEY, start=(own, opponent))
    by_lock, by_tail = judged(calm(), state), judged(calm(rule="tail"), state)
    np.testing.assert_allclose(by_lock[0], geometry, rtol=1e-6, atol=tolerance[1])
    assert by_lock[1] == pytest.approx(situation, abs=tolerance[1])
    assert by_tail[2] == pytest.approx(advantage, abs=tolerance[1])


@pytest.mark.parametrize("name", DUELS)
def test_duel(name, tolerance):
    rule, own, opponent, outcome, steps = DUELS[name]
    _, timesteps = fly(calm(rule=rule), own, opponent, [LEVEL] * 500, until_done=True)
    assert (outcome_of(timesteps[-1]), len(timesteps)) == (outcome, steps)
    assert timesteps[-1].truncated == (outcome == "TIMEOUT")
    assert timesteps[-1].terminated == (outcome != "TIMEOUT")
