"""Users' NNX modules in the built-in learners."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from jaxcombat.agents import TD3
from tests.agents.test_dqn import PROBE_VALUES, STATES, tabular
from tests.agents.test_own_parts import ROLES, first_state, learned_values

# With some versions of JAX, Flax cannot import it.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


class Layers(nnx.Module):
    def __init__(self, inputs, outputs, *, rngs):
        first, last = nnx.Linear(inputs, 4, rngs=rngs), nnx.Linear(4, outputs, rngs=rngs)
        self.layers = nnx.Sequential(first, nnx.LayerNorm(4, rngs=rngs), nnx.relu, last)

    def __call__(self, *inputs):
        return self.layers(jnp.concatenate(inputs))


@pytest.mark.parametrize(("learner", "role", "_"), ROLES)
def test_state_other_than_weights_is_refused(learner, role, _):
    with pytest.raises(ValueError, match=f"The {role} keeps BatchStat.*Use LayerNorm"):
        first_state(learner(**{role: nnx.BatchNorm(3, rngs=nnx.Rngs(0))}))
    with pytest.raises(ValueError, match=f"The {role} keeps RngCount, RngKey.*place of Dropout"):
        first_state(learner(**{role: nnx.Dropout(0.1, rngs=nnx.Rngs(0))}))


@pytest.mark.parametrize("rule", [{"optimizer": optax.sgd(1.0)}, {"update_rule": "ekf"}])
def test_dqn_finds_the_true_values_with_an_nnx_module(rule):
    table = nnx.Linear(3, 2, use_bias=False, rngs=nnx.Rngs(0))
    np.testing.assert_allclose(learned_values(network=table, **rule), PROBE_VALUES, atol=0.1)


def test_an_nnx_module_starts_from_its_weights_as_they_were_handed_in():
    network, same = (Layers(3, 2, rngs=nnx.Rngs(1)) for _ in range(2))
    agent, state = tabular(network=network)
    np.testing.assert_allclose(agent.policy(state).values(STATES[1]), network(STATES[1]), 1e-6)
    nnx.update(network, jax.tree.map(jnp.negative, nnx.state(network)))
    assert agent == tabular(network=same)[0] != tabular(network=network)[0]


def test_nnx_modules_train_save_and_load_and_twin_critics_differ(tmp_path):
    env = jc.make("circle-v0", episode_steps=15)
    features = len(env.observation_names)
    actor = Layers(features, 3, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=r"nnx.bridge.to_linen\(Layers, "):
        jc.train(TD3(critic=actor), env)
    agent = TD3(actor=actor, critic=nnx.bridge.to_linen(Layers, features + 3, 1), memory_size=0)
    sizes = {"num_envs": 4, "buffer_size": 64, "warmup_steps": 16, "evaluation_episodes": 4}
    run = jc.train(agent, env, steps=200, out=tmp_path, progress=False, **sizes)
    obs = jnp.linspace(-1, 1, features)
    trained, loaded = (
        policy.decide(policy.init(None), obs)[1]
        for policy in (run.policy, jc.load(tmp_path, agent=agent).policy)
    )
    np.testing.assert_array_equal(loaded, trained)
    assert not np.allclose(trained, jnp.tanh(actor(obs)), atol=1e-4)
    first, second = (
        np.concatenate(jax.tree.map(np.ravel, jax.tree.leaves(head)))
        for head in run.value.weights["head"]
    )
    assert np.abs(first - second).max() > 0.1
