import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from jax.tree_util import Partial

import jaxcombat as jc
from tests.helpers import FAR, KEY, LEVEL, OWN, calm, fly


class Alternating(struct.PyTreeNode):
    first: jax.Array

    def initial_memory(self):
        return self.first

    def step(self, memory, obs):
        return 7 - memory, memory


def test_a_policy_brings_its_own_actions_and_memory():
    policy = jc.Policy(Alternating(jnp.int32(jc.Manoeuvre.LEFT)), ["speed"], "manoeuvres")
    env = calm(opponent=policy)
    headings = [fly(env, OWN, FAR, [LEVEL] * steps)[0].opponent.heading for steps in (1, 2)]
    np.testing.assert_allclose(headings, [-0.25 * 9.81 * 63**0.5 / 250, 0], atol=1e-6)


def test_a_policy_sees_its_own_features_from_its_own_seat():
    policy = jc.Policy(Partial(jnp.multiply, np.array([1.0, 0, 0])), ["speed"], "continuous")
    state, _ = fly(calm(opponent=policy), OWN, (0, 600, 5000, 345, 0, 0), [LEVEL])
    assert state.opponent.speed == pytest.approx(345 + 0.25 * 9.81 * 1.25)


def test_a_policy_with_the_wrong_outputs_is_refused():
    with pytest.raises(ValueError, match="three numbers"):
        jc.rollout(calm(), jc.Policy(Partial(jnp.tanh), ["speed"], "continuous"), KEY, 1, 1)
    with pytest.raises(ValueError, match="Did you mean 'continuous'"):
        calm(opponent=jc.Policy(Partial(jnp.tanh), ["speed"], "continous"))
