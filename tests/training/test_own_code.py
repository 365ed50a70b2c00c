"""Users' networks, learners, rewards and hooks, through public names only."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from examples.own_learner import ActorCritic
from tests.training.helpers import assert_identical, contents, short, train


class Actor(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.Dense(3)(nn.LayerNorm()(nn.tanh(nn.Dense(6)(features))))


class Critic(nn.Module):
    @nn.compact
    def __call__(self, features, action):
        return nn.Dense(1)(nn.tanh(nn.Dense(6)(jnp.concatenate([features, action]))))[0]


def own_td3(rate=1e-3):
    return jc.agents.TD3(actor=Actor(), critic=Critic(), optimizer=optax.rmsprop(rate))


def test_own_networks_train_save_and_reload(tmp_path):
    run = train(agent=own_td3(), out=tmp_path, steps=320)
    assert "LayerNorm_0" in run.policy.controller.weights["head"]
    with pytest.raises(ValueError, match=r"your own code \(Actor, Critic.*agent=\.\.\."):
        jc.load(tmp_path)
    loaded = jc.load(tmp_path, agent=own_td3())
    returns = (jc.evaluate(each.policy, each.env, 8).returns for each in (run, loaded))
    np.testing.assert_array_equal(*returns)
    with pytest.raises(FileExistsError, match="optimizer gave other values"):
        train(agent=own_td3(2e-3), out=tmp_path)


def test_own_learner_learns_saves_and_reloads(tmp_path):
    env = jc.make("straight-v0", actions="manoeuvres")
    run = jc.train(ActorCritic(), env, steps=256 * 3000, out=tmp_path, progress=False)
    loaded = jc.load(tmp_path, agent=ActorCritic())
    assert_identical(loaded.policy, run.policy)
    assert jc.evaluate(loaded.policy, env, 512).win_rate > 0.3  # `random` wins under 1%
    with pytest.raises(FileExistsError, match="discount"):
        jc.train(ActorCritic(), env, out=tmp_path, discount=0.9)


def test_a_policy_that_hides_its_weights_is_refused():
    class Closure(ActorCritic):
        def policy(self, state):
            return lambda obs: super().policy(state)(obs)

    with pytest.raises(TypeError, match="Partial"):
        jc.train(Closure(), short(actions="manoeuvres"))


def test_own_reward_is_needed_only_to_resume_and_must_be_the_same(tmp_path):
    bonus = {"win": 1.0}

    def reward(t):
        return t.own.z / 1e4 + bonus["win"] * (t.outcome == jc.Outcome.WIN)

    run = train(short(reward=reward), out=tmp_path, steps=320)
    with pytest.warns(UserWarning, match="returns are those of 'shaped'"):
        without = jc.load(tmp_path)
    assert_identical(without.policy, run.policy)
    with pytest.raises(ValueError, match=r"reward=\.\.\."):
        without.resume(480)
    assert jc.load(tmp_path, reward=reward).resume(480, progress=False).steps == 480

    before, bonus["win"] = contents(tmp_path), 2.0
    with pytest.raises(FileExistsError, match="reward gave other values"):
        jc.load(tmp_path, reward=reward).resume(640)
    assert contents(tmp_path) == before


def test_a_policy_outlives_its_opponent_and_can_be_one(tmp_path):
    teacher = train(steps=160).policy
    train(short(opponent=teacher), out=tmp_path, steps=160)
    loaded = jc.load(tmp_path)
    assert jc.evaluate(loaded.policy, short(), 8).episodes == 8
    with pytest.raises(ValueError, match=r"opponent=\.\.\."):
        jc.evaluate(loaded.policy, loaded.env, 8)


def test_a_hook_replaces_leaves_during_training_only():
    def shorten(env, learner, iteration):
        return env.replace(episode_steps=jnp.where(iteration < 20, 10, 2))

    rows = train(hook=shorten, steps=320).metrics
    assert [row["episodes"] for row in rows] == [16, 80]
    assert rows[-1]["evaluation"]["mean_length"] == 15
    assert jax.tree.structure(short()) == jax.tree.structure(shorten(short(), None, 0))
