import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.game.geometry import Geometry
from jaxcombat.game.rules import RULES, mirror
from jaxcombat.game.step import outcome as outcome_in
from jaxcombat.game.step import views
from tests.helpers import AHEAD, FAR, KEY, LEVEL, OWN, calm, fly, outcome_of


def judge(locks, downs, step):
    state = calm().reset(KEY, start=(OWN, AHEAD))[0]
    state = state.replace(own_lock=np.int32(locks[0]), opponent_lock=np.int32(locks[1]), step=step)
    return outcome_in(calm(), state, views(calm(), state), downs)


@pytest.mark.parametrize(
    ("locks", "downs", "outcome"),
    [
        ((7, 7), (False, False), None),
        ((8, 7), (False, False), "WIN"),
        ((0, 8), (False, False), "LOSS"),
        ((7, 0), (False, True), "OPPONENT_CRASH"),
        ((0, 0), (True, False), "CRASH"),
        ((8, 0), (False, True), "WIN"),  # a lock outranks a crash of the same aircraft
        ((0, 8), (True, False), "LOSS"),
        ((8, 8), (False, False), "MUTUAL"),
        ((0, 0), (True, True), "MUTUAL"),
        ((8, 0), (True, False), "MUTUAL"),
        ((0, 8), (False, True), "MUTUAL"),
    ],
)
def test_endings_rank_and_mirror(locks, downs, outcome):
    for step, otherwise in ((399, "RUNNING"), (400, "TIMEOUT")):
        judged = judge(locks, downs, step)
        assert jc.Outcome(int(judged)).name == (outcome or otherwise)
        assert mirror(judged) == judge(locks[::-1], downs[::-1], step)


@pytest.mark.parametrize(
    ("rule", "distance", "ata", "aspect", "holds"),
    [
        ("lock", 1000, 30, 180, True),
        ("lock", 1001, 0, 0, False),
        ("lock", 500, 30.1, 0, False),
        ("tail", 3000, 60, 30, True),
        ("tail", 3001, 0, 0, False),
        ("tail", 500, 60.1, 0, False),
        ("tail", 500, 0, 30.1, False),
    ],
)
def test_a_lock_holds_within_the_limits(rule, distance, ata, aspect, holds):
    geometry = Geometry(float(distance), *np.radians([ata, aspect]))
    assert RULES[rule].locks(geometry) == holds


@pytest.mark.parametrize(("opponent", "counter"), [(AHEAD, 6), (FAR, 0)])
def test_the_counter_rises_with_a_lock_and_else_falls_to_zero(opponent, counter):
    state = calm().reset(KEY, start=(OWN, opponent))[0].replace(own_lock=np.int32(5))
    assert calm().step(state, np.array(LEVEL))[0].own_lock == counter


def test_the_tail_rule_times_out_after_250_steps():
    abreast = (2000, 0, 5000, 250, 0, 0)
    _, timesteps = fly(calm(rule="tail"), OWN, abreast, [LEVEL] * 400, until_done=True)
    assert (outcome_of(timesteps[-1]), len(timesteps)) == ("TIMEOUT", 250)


def test_an_infinite_range_locks_from_anywhere():
    far_ahead = (0, 1e6, 5000, 250, 0, 0)
    env = calm(rule="tail", range=np.inf)
    _, timesteps = fly(env, OWN, far_ahead, [LEVEL] * 20, until_done=True)
    assert (outcome_of(timesteps[-1]), len(timesteps)) == ("WIN", 9)


def test_a_lock_is_judged_after_the_step():
    assert calm().reset(KEY, start=(OWN, AHEAD))[0].own_lock == 0
    just_out_of_range = (0, 1010, 5000, 180, 0, 0)
    assert fly(calm(), OWN, just_out_of_range, [LEVEL])[0].own_lock == 1
