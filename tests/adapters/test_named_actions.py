import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxcombat as jc
from jaxcombat import adapters
from tests.adapters.helpers import COUNT, brief, random_actions

BACKWARDS = ("upward", "sideways", "throttle")


def stepped(game, action):
    game.reset(seed=0)
    return game.step(action)[0]


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_one_action_is_read_by_its_names(container):
    game, action = adapters.GymnasiumEnv(brief()), random_actions()
    named = container(dict(zip(BACKWARDS, action[::-1], strict=True)))
    np.testing.assert_array_equal(stepped(game, named), stepped(game, action))
    with pytest.raises(ValueError, match="exactly one column 'throttle'"):
        game.step(container({"roll": 0.0, "nz": 1.0, "nx": 0.0}))


@pytest.mark.parametrize(
    "container",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).to_records(),
        lambda columns: [row for _, row in pd.DataFrame(columns).iterrows()],
    ],
)
def test_a_table_of_actions_is_read_by_its_names(container):
    games, actions = adapters.GymnasiumVectorEnv(brief(), COUNT), random_actions(COUNT)
    named = container(dict(zip(BACKWARDS, actions.T[::-1], strict=True)))
    np.testing.assert_array_equal(stepped(games, named), stepped(games, actions))


def test_three_fights_controls_are_not_taken_for_one_fights():
    games = adapters.GymnasiumVectorEnv(brief(), 3, actions="controls")
    actions = 1 + random_actions(3)
    np.testing.assert_array_equal(stepped(games, jc.Controls(*actions.T)), stepped(games, actions))


def test_gymnax_reads_names_too():
    pytest.importorskip("gymnax")
    pure, key, action = adapters.GymnaxEnv(brief()), jax.random.key(0), random_actions()
    _, state = pure.reset(key)
    named = pd.Series(action[::-1], BACKWARDS)
    np.testing.assert_array_equal(*(pure.step(key, state, each)[0] for each in (named, action)))
