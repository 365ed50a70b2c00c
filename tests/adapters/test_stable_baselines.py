"""These need PyTorch, which is too large for the dev extra. `make test EXTRAS=sb3` has it."""

import numpy as np
import pytest

from jaxcombat import adapters
from tests.adapters.helpers import COUNT, assert_close, brief, random_actions

sb3 = pytest.importorskip("stable_baselines3")
pytestmark = pytest.mark.filterwarnings("error")


def test_stable_baselines_accepts_the_single_fight():
    from stable_baselines3.common.env_checker import check_env

    check_env(adapters.GymnasiumEnv(brief()))


def test_the_vector_matches_stable_baselines_own_vector_of_single_fights():
    ours = adapters.StableBaselinesVecEnv(brief(), COUNT)
    theirs = sb3.common.vec_env.DummyVecEnv([lambda: adapters.GymnasiumEnv(brief())] * COUNT)
    assert ours.seed(3) == theirs.seed(3)
    assert_close(ours.reset(), theirs.reset())
    truncations = set()
    for actions in random_actions(80, COUNT):
        (*result, infos), (*expected, wanted) = ours.step(actions), theirs.step(actions)
        assert_close(result, expected)
        for index in np.flatnonzero(result[2]):
            for name in ("terminal_observation", "TimeLimit.truncated", "outcome"):
                assert_close(infos[index][name], wanted[index][name])
            truncations.add(infos[index]["TimeLimit.truncated"])
    assert truncations == {True, False}
