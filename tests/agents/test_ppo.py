"""Probe problems whose right answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxcombat.agents import PPO, Experience, Task
from jaxcombat.agents.distributions import Categorical, SquashedNormal
from jaxcombat.agents.networks import LSTM
from jaxcombat.agents.ppo import clipped_objective

COUNT = 64
SMALL = PPO(hidden_sizes=(32,), horizon=8, minibatches=2, learning_rate=5e-3, reward_scale=0.5)
SMALL = SMALL.replace(epochs=2, trace_decay=0.9).configure(Task(COUNT, 2, 1))


@jax.jit(static_argnums=1)
def learn_cue(agent, discrete, terminates):
    """Episodes of three steps, so they straddle segments. Only the first step shows a cue.

    Every step pays 1, and the last loses 1 unless its action repeats the cue.
    """
    agent_key, key = jax.random.split(jax.random.key(0))

    def step(state, time):
        cue = jax.random.rademacher(jax.random.fold_in(agent_key, time // 3), (COUNT,))
        phase = time % 3
        obs = jnp.stack([jnp.where(phase == 0, cue, 0), jnp.full(COUNT, phase / 2)], 1)
        # An episode ends on an observation that looks like its second step's.
        next_obs = jnp.stack([jnp.zeros(COUNT), jnp.full(COUNT, jnp.where(phase == 1, 1, 0.5))], 1)
        state, action = agent.act(state, jax.random.fold_in(key, time), obs)
        is_right = (action == 1 if discrete else action[:, 0] > 0) == (cue > 0)
        ends = jnp.full(COUNT, phase == 2)
        reward = 1.0 - (ends & ~is_right)
        experience = Experience(
            obs, action, reward, next_obs, ends & terminates, ends & ~terminates
        )
        state, metrics = agent.update(state, key, experience)
        return state, metrics

    task = Task(COUNT, 2, 2 if discrete else 1, discrete)
    return jax.lax.scan(step, agent.init(agent_key, task), jnp.arange(2400))


def last_action(agent, state, cue):
    actor, episode = agent.policy(state), jnp.array([[cue, 0.0], [0.0, 0.5], [0.0, 1.0]])
    return jax.lax.scan(actor.step, actor.initial_memory(), episode)[1][-1].item()


@pytest.mark.parametrize("discrete", [False, True])
def test_memory_carries_a_cue_across_steps(discrete):
    agent = SMALL.replace(memory_size=8, discount=0.9)
    state, metrics = learn_cue(agent, discrete, True)
    assert last_action(agent, state, 1.0) > 0 >= last_action(agent, state, -1.0)
    assert metrics["updates"].sum() == 2400 // 8 * 2 * 2


def test_a_timeout_bootstraps_and_a_termination_does_not():
    agent = SMALL.replace(discount=0.5)
    last = jnp.array([0.0, 1.0])
    ended, cut = (agent.value(learn_cue(agent, True, flag)[0])(last) for flag in (True, False))
    # With no memory half of the guesses are right: v = 0.5, or v = 0.5 + 0.5 (1 + 0.5 v).
    assert (ended, cut) == pytest.approx((0.5, 4 / 3), abs=0.12)


def test_learning_sees_the_probabilities_that_acting_did():
    """With frozen weights every ratio is 1, unless memory is carried or forgotten differently."""
    _, metrics = learn_cue(
        SMALL.replace(memory_size=8, discount=0.9, learning_rate=0.0), True, True
    )
    assert 0 <= np.abs(metrics["divergence"]).max() < 1e-9 < metrics["entropy"].max()


def test_the_lstm_forgets_at_an_ending():
    lstm, inputs = LSTM(3), jax.random.normal(jax.random.key(0), (4, 2))
    weights = lstm.init(jax.random.key(1), lstm.blank(), inputs)
    _, joined = lstm.apply(weights, lstm.blank(), inputs, jnp.array([False, True, False, False]))
    apart = [lstm.apply(weights, lstm.blank(), part)[1] for part in (inputs[:2], inputs[2:])]
    np.testing.assert_allclose(joined, np.concatenate(apart), atol=1e-6)


def test_the_laws_agree_with_scipy():
    mean, spread, sample = np.array([0.3, -1.0]), np.array([0.5, 2.0]), np.array([0.1, 0.7])
    normal, truth = SquashedNormal(mean, np.log(spread)), scipy.stats.norm(mean, spread)
    assert normal.log_probability(sample) == pytest.approx(truth.logpdf(sample).sum(), rel=1e-5)
    assert normal.entropy() == pytest.approx(truth.entropy().sum(), rel=1e-5)

    odds = np.array([0.1, 0.6, 0.3])
    choice = Categorical(jnp.tile(jnp.log(odds) + 2, (20_000, 1)))
    assert choice.entropy()[0] == pytest.approx(scipy.stats.entropy(odds), rel=1e-5)
    samples = choice.sample(jax.random.key(0))
    np.testing.assert_allclose(samples.mean(0), odds, atol=0.01)
    np.testing.assert_allclose(
        np.exp(choice.log_probability(samples)), odds[choice.action(samples)], 1e-5
    )


def test_the_clip_removes_gains_but_not_losses():
    ratio, advantage = jnp.array([1.5, 0.5, 1.5, 0.5]), jnp.array([2.0, 2.0, -2.0, -2.0])
    np.testing.assert_allclose(clipped_objective(ratio, advantage, 0.2), [2.4, 1, -3, -1.6], 1e-6)


@pytest.mark.parametrize(
    ("settings", "actions", "message"),
    [
        ({"minibatches": 5}, "continuous", "must divide num_envs=64"),
        ({"clip": 0}, "continuous", "clip must lie in"),
        ({"horizon": 0}, "continuous", "horizon must be from 1"),
        ({}, "controls", "needs actions='continuous' or 'manoeuvres'"),
    ],
)
def test_bad_settings_are_refused(settings, actions, message):
    with pytest.raises(ValueError, match=message):
        PPO(**settings).configure(Task(COUNT, 2, 3, False, actions))
