import jax
import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

import jaxcombat as jc
from jaxcombat.adapters import PettingZooEnv
from tests.adapters.helpers import assert_close, assert_same_step, brief, random_actions, reference
from tests.helpers import AHEAD, OWN

pytestmark = pytest.mark.filterwarnings("error")
FIRST, SECOND = "pilot_0", "pilot_1"


def test_pettingzoo_accepts_it():
    parallel_api_test(PettingZooEnv(brief()))
    parallel_seed_test(lambda: PettingZooEnv(brief()))
    api_test(parallel_to_aec(PettingZooEnv(brief())), num_cycles=50)


def test_the_first_seat_flies_as_the_environment_does():
    # The same action as loads: 2 g forward, 4 g sideways and 2 g upward.
    held, env = np.array([1, 0.5, 0.25]), PettingZooEnv(brief())
    scripted = brief().replace(opponent=lambda key, fight: jc.Loads(2.0, 4.0, 2.0))
    actions, endings = random_actions(200), set()
    obs, _ = env.reset(seed=2)
    for action, (before, timestep) in zip(actions, reference(scripted, 2, actions), strict=True):
        assert_close(obs[FIRST], before)
        obs, *others = env.step({FIRST: action, SECOND: held})
        assert_same_step(obs[FIRST], *(other[FIRST] for other in others), timestep)
        np.testing.assert_array_equal(env.state(), np.concatenate([obs[FIRST], obs[SECOND]]))
        if not env.agents:
            endings.add((others[1][SECOND], others[2][SECOND]))
            obs, _ = env.reset()
    assert endings == {(True, False), (False, True)}


def test_exchanging_the_seats_exchanges_all_that_they_are_told():
    def fly(start, actions):
        env = PettingZooEnv("circle-v0", start=start, deviations=None, lock_steps=3)
        steps = [env.reset(seed=0)]
        while env.agents:
            steps.append(env.step(dict(zip(env.agents, actions, strict=True))))
        return steps

    actions = np.array([[0.5, 0.1, 0.1], [-0.5, -0.2, 0.3]])
    steps, exchanged = fly((OWN, AHEAD), actions), fly((AHEAD, OWN), actions[::-1])
    for step, other in zip(steps, exchanged, strict=True):
        assert_close([(part[FIRST], part[SECOND]) for part in step],
                     [(part[SECOND], part[FIRST]) for part in other])  # fmt: skip
    outcomes = {agent: info["outcome"] for agent, info in steps[-1][-1].items()}
    assert outcomes == {FIRST: jc.Outcome.WIN, SECOND: jc.Outcome.LOSS}


def test_each_seat_has_a_sensor_of_its_own():
    env = PettingZooEnv("fog-v0", sensor=jc.Sensor(drop_rate=0.5))
    column = jc.make("fog-v0").observation_names.index("seen")
    seen = jax.tree.map(lambda *obs: np.array(obs), *(env.reset(seed=n)[0] for n in range(400)))
    first, second = seen[FIRST][:, column], seen[SECOND][:, column]
    shares = first.mean(), second.mean(), (first * second).mean()
    assert shares == pytest.approx((0.5, 0.5, 0.25), abs=0.08)


def test_it_renders_and_names_misuse():
    env = PettingZooEnv(brief(), render_mode="rgb_array")
    env.reset(seed=0)
    start, _ = brief().reset(jax.random.key(0))
    expected = jc.viz.frame(*jax.tree.map(np.atleast_1d, (start.own, start.opponent)))
    assert np.mean(env.render() != expected) < 1e-4
    with pytest.raises(ValueError, match="an action for each"):
        env.step({FIRST: np.zeros(3)})
    with pytest.raises(ValueError, match="Both seats are open"):
        PettingZooEnv("circle-v0", opponent="expert")
