"""Probe problems whose right answers are known."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcombat.agents import TD3, Experience, Task
from jaxcombat.agents.actor import remember
from jaxcombat.agents.learning import lambda_returns
from jaxcombat.agents.networks import LSTM, MLP, Critic, apply_head

TASK = Task(num_envs=32, observation_size=2, action_size=1)
SMALL = TD3(
    hidden_sizes=(32, 32),
    memory_size=8,
    window=4,
    batch_size=128,
    buffer_size=8192,
    warmup_steps=256,
    learning_rate=3e-3,
    target_rate=0.1,
    discount=0.5,
    reward_scale=1.0,
)


@jax.jit
def learn_cue(agent, terminates):
    """Episodes of three steps. Only the first shows a cue of ±0.5, which the last must repeat.

    Every step pays 1, and the last step loses its squared error.
    """
    agent_key, key = jax.random.split(jax.random.key(0))

    def step(state, time):
        act_key, update_key = jax.random.split(jax.random.fold_in(key, time))
        cue = jax.random.rademacher(jax.random.fold_in(agent_key, time // 3), (32,)) / 2
        phase = time % 3
        obs = jnp.stack([jnp.where(phase == 0, cue, 0), jnp.full(32, phase / 2)], 1)
        next_obs = jnp.stack([jnp.zeros(32), jnp.full(32, jnp.minimum(phase + 1, 2) / 2)], 1)
        state, action = agent.act(state, act_key, obs)
        ends = jnp.full(32, phase == 2)
        reward = 1 - ends * (action[:, 0] - cue) ** 2
        experience = Experience(
            obs, action, reward, next_obs, ends & terminates, ends & ~terminates
        )
        return agent.update(state, update_key, experience)[0], None

    return jax.lax.scan(step, agent.init(agent_key, TASK), jnp.arange(1500))[0]


def episode(cue):
    return jnp.array([[cue, 0.0], [0.0, 0.5], [0.0, 1.0]])


def actions(agent, state, cue):
    actor = agent.policy(state)
    return jax.lax.scan(actor.step, actor.initial_memory(), episode(cue))[1]


def values(agent, state, cue):
    flown, critic, lstm = actions(agent, state, cue), state.learner.critic.online, LSTM(8)
    before = jnp.concatenate([jnp.zeros((1, 1)), flown[:-1]])
    _, features = remember(lstm, critic, lstm.blank(), episode(cue), before)
    return apply_head(Critic((32, 32)), critic["head"][0], features, flown)[:, 0]


@pytest.mark.parametrize("rule", ["gradient", "ekf"])
def test_with_memory_it_repeats_the_cue_and_learns_the_discounted_values(rule):
    agent = SMALL.replace(update_rule=rule).configure(TASK)
    state = learn_cue(agent, True)
    assert agent.problem(state) is None
    for cue in (-0.5, 0.5):
        assert actions(agent, state, cue)[-1, 0] == pytest.approx(cue, abs=0.15)
        np.testing.assert_allclose(values(agent, state, cue), [1.75, 1.5, 1.0], atol=0.1)


def test_a_timeout_bootstraps():
    # Without memory the last step leads back to itself, and pays 0.75 for not knowing the cue.
    agent = SMALL.replace(memory_size=0).configure(TASK)
    for terminates, worth in ((True, 0.75), (False, 0.75 / (1 - 0.5))):
        value = agent.value(learn_cue(agent, terminates))(episode(0.5)[-1])
        assert value == pytest.approx(worth, abs=0.15)


def test_without_memory_it_cannot_repeat_the_cue():
    agent = SMALL.replace(memory_size=0).configure(TASK)
    state = learn_cue(agent, True)
    assert actions(agent, state, 0.5)[-1] == actions(agent, state, -0.5)[-1]
    assert actions(agent, state, 0.5)[-1, 0] == pytest.approx(0.0, abs=0.25)


@pytest.mark.parametrize(
    ("decay", "terminated", "truncated", "expected"),
    [
        (0.0, False, False, [6.0, 12.0, 18.0]),
        (1.0, False, False, [6.5, 11.0, 18.0]),
        (0.5, False, False, [6.375, 11.5, 18.0]),
        (1.0, True, False, [2.0, 2.0, 18.0]),
        (1.0, False, True, [7.0, 12.0, 18.0]),
    ],
)
def test_returns_by_hand(decay, terminated, truncated, expected):
    ends = (jnp.array([False, flag, False]) for flag in (terminated, truncated))
    steps = Experience(None, None, jnp.array([1.0, 2.0, 3.0]), None, *ends)
    np.testing.assert_allclose(
        lambda_returns(steps, jnp.array([10.0, 20, 30]), 0.5, decay), expected
    )


def test_the_lstm_is_flaxs_cell_in_value_and_gradient():
    inputs, ours = jax.random.normal(jax.random.key(0), (5, 2, 3)), LSTM(4)
    weights = ours.init(jax.random.key(1), ours.blank(2), inputs)["params"]

    def by_flax(weights):
        parts = weights["input"]["kernel"], weights["input"]["bias"], weights["feedback"]
        cell_weights = {}
        for gate, kernel, bias, feedback in zip(
            "ifog", *(jnp.split(part, 4, -1) for part in parts), strict=True
        ):
            cell_weights[f"i{gate}"] = {"kernel": kernel}
            cell_weights[f"h{gate}"] = {"kernel": feedback, "bias": bias + (gate == "f")}
        step = jax.tree_util.Partial(nn.LSTMCell(4).apply, {"params": cell_weights})
        return jnp.sum(jnp.sin(jax.lax.scan(step, tuple(ours.blank(2)), inputs)[1]))

    def by_ours(weights):
        return jnp.sum(jnp.sin(ours.apply({"params": weights}, ours.blank(2), inputs)[1]))

    results = (jax.jit(jax.value_and_grad(f))(weights) for f in (by_ours, by_flax))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *results)


def test_an_actor_of_the_wrong_width_is_named():
    with pytest.raises(ValueError, match="actor must return 1 numbers"):
        jax.eval_shape(lambda: TD3(actor=MLP(2)).configure(TASK).init(jax.random.key(0), TASK))
