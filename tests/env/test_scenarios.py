import jax
import numpy as np
import pytest

import jaxcombat as jc
from tests.helpers import circle

LOCK, TAIL = (1000, 30, 180, 8, 400), (3000, 60, 30, 9, 250)


@pytest.mark.parametrize(
    ("name", "rule", "actions", "opponent", "start"),
    [
        ("straight-v0", LOCK, "continuous", "straight", "random"),
        ("circle-v0", LOCK, "continuous", "circle", "random"),
        ("expert-v0", LOCK, "continuous", "expert", "random"),
        ("genetic-v0", LOCK, "continuous", "genetic", "random"),
        ("head-on-v0", TAIL, "manoeuvres", "greedy", "head-on"),
        ("parallel-v0", TAIL, "manoeuvres", "greedy", "parallel"),
    ],
)
def test_a_scenario_is_what_its_name_says(name, rule, actions, opponent, start):
    env = jc.make(name)
    reach, cone, aspect_limit, *steps = jax.tree.leaves(env.rule)
    np.testing.assert_allclose((reach, *np.degrees([cone, aspect_limit]), *steps), rule, rtol=1e-6)
    assert (env.actions, env.opponent.name) == (actions, opponent)
    assert env.start == circle().replace(start=start).start
    assert env.reward.func is jc.rewards.shaped
    assert (env.deviations is None) == (rule == TAIL)
    assert name in repr(env)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ValueError, match=r"Did you mean 'circle-v0'.*parallel-v0"):
        jc.make("Circle")
