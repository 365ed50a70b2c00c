"""Ordinary Flax and optax parts in the built-in learners: each works, or is refused by name."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from jaxcombat.agents import DQN, MLP, PPO, TD3, Task
from tests.agents.test_dqn import PROBE_VALUES, STATES, probe_step, tabular

ROLES = [
    (TD3, "actor", 2),
    (TD3, "critic", 1),
    (PPO, "actor", 2),
    (PPO, "critic", 1),
    (DQN, "network", 2),
]


def first_state(agent):
    discrete = isinstance(agent, DQN)
    task = Task(2, 3, 2, discrete, "manoeuvres" if discrete else "continuous")
    return jax.eval_shape(lambda: agent.configure(task).init(jax.random.key(0), task))


class Around(nn.Module):
    outputs: int
    layer: object  # (module, features) -> features

    @nn.compact
    def __call__(self, *inputs):
        return nn.Dense(self.outputs)(self.layer(self, jnp.concatenate(inputs)))


@pytest.mark.parametrize(("learner", "role", "outputs"), ROLES)
@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda _, x: nn.Dropout(0.1, deterministic=False)(x), 'PRNG for "dropout"'),
        (lambda _, x: nn.Dropout(0.1)(x), '"deterministic" must be passed'),
        (lambda _, x: nn.BatchNorm(use_running_average=False)(x), "keeps batch_stats"),
        (lambda _, x: nn.BatchNorm(use_running_average=True)(x), "keeps batch_stats"),
        (lambda module, x: x + jax.random.normal(module.make_rng("noise")), 'PRNG for "noise"'),
        (lambda module, x: x * module.variable("fixed", "a", jnp.ones, ()).value, "keeps fixed"),
        (lambda module, x: x * module.sow("losses", "size", x @ x), "keeps losses"),
        (lambda module, x, train: x, "argument: 'train'"),
    ],
)
def test_a_network_that_is_no_fixed_function_is_refused(learner, role, outputs, layer, cause):
    with pytest.raises(ValueError, match=f"(?s)The {role} failed.*{cause}.*Use LayerNorm"):
        first_state(learner(**{role: Around(outputs, layer)}))


@pytest.mark.parametrize(("learner", "role", "_"), ROLES)
@pytest.mark.parametrize(
    ("network", "error", "message"),
    [
        (lambda: MLP, TypeError, "an instance of a Flax module"),
        (lambda: jnp.tanh, TypeError, "an instance of a Flax module"),
        (lambda: nn.Sequential([lambda *x: (x[0][0], x[0][1])]), ValueError, "in one array"),
    ],
)
def test_other_unfit_networks_are_named(learner, role, _, network, error, message):
    with pytest.raises(error, match=f"The {role} .*{message}"):
        first_state(learner(**{role: network()}))


def test_a_refused_part_leaves_no_run_behind(tmp_path):
    actor = Around(3, lambda _, x: nn.Dropout(0.1, deterministic=False)(x))
    for agent in (TD3(actor=actor), PPO(optimizer=optax.polyak_sgd())):
        with pytest.raises((TypeError, ValueError), match=r"Dropout|no floor"):
            jc.train(agent, jc.make("circle-v0"), out=tmp_path, progress=False)
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".lock"]


def learned_values(**settings):
    agent, state = tabular(batch_size=64, **settings)

    def update(state, key):
        return agent.update(state, key, jax.tree.map(jnp.asarray, probe_step()))[0], None

    state, _ = jax.lax.scan(update, state, jax.random.split(jax.random.key(0), 600))
    return agent.policy(state).values(STATES)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.polyak_sgd(),
        optax.lbfgs(),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10)),
        optax.chain(optax.sgd(0.5), optax.contrib.reduce_on_plateau(patience=100)),
        optax.MultiSteps(optax.sgd(1.0), 2),
    ],
)
def test_dqn_finds_the_true_values_with_optimisers_that_want_more(optimizer):
    np.testing.assert_allclose(learned_values(optimizer=optimizer), PROBE_VALUES, atol=0.02)


@pytest.mark.parametrize(
    ("learner", "optimizer", "cause"),
    [
        (TD3, optax.polyak_sgd(), "'value'"),
        (PPO, optax.lbfgs(), "'value_fn'"),
        (PPO, optax.contrib.reduce_on_plateau(), "'value'"),
        (DQN, optax.contrib.sophia(0.1), "obj_fn"),
        (DQN, optax.lookahead(optax.sgd(0.1), 2, 0.5), "'fast'"),
        (DQN, optax.contrib.dpsgd(0.1, 1.0, 0.1, key=0), ""),
        (TD3, optax.adam, "no attribute 'init'"),
    ],
)
def test_an_optimiser_that_cannot_be_served_is_refused(learner, optimizer, cause):
    with pytest.raises(TypeError, match=f"(?s)optimizer cannot take a step.*{cause}.*optax.adam"):
        first_state(learner(optimizer=optimizer))


def test_forward_and_reverse_derivatives_agree_with_finite_differences():
    network, policy = MLP(2, (4,)), jc.pretrained("ace")
    obs = jnp.linspace(-1, 1, len(policy.observation.names))
    weights = network.init(jax.random.key(0), obs)
    for function in (
        lambda obs: network.apply(weights, obs),
        lambda obs: policy.decide(policy.decide(policy.init(None), obs)[0], obs)[1],
    ):
        forward = jax.jit(jax.jacfwd(function))(obs)
        np.testing.assert_allclose(forward, jax.jit(jax.jacrev(function))(obs), atol=1e-4)
        steps, many = 1e-3 * jnp.eye(len(obs)), jax.jit(jax.vmap(function))
        differences = (many(obs + steps) - many(obs - steps)).T / 2e-3
        np.testing.assert_allclose(forward, differences, atol=0.02)
