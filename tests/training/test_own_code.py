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
    activation: object

    @nn.compact
    def __call__(self, features):
        return nn.Dense(3)(nn.LayerNorm()(self.activation(nn.Dense(6)(features))))


class Critic(nn.Module):
    @nn.compact
    def __call__(self, features, action):
        return nn.Dense(1)(nn.tanh(nn.Dense(6)(jnp.concatenate([features, action]))))[0]


def own_td3(rate=1e-3, activation=nn.tanh):
    return jc.agents.TD3(actor=Actor(activation), critic=Critic(), optimizer=optax.rmsprop(rate))


def test_own_networks_train_save_and_reload(tmp_path):
    run = train(agent=own_td3(), out=tmp_path, steps=320)
    assert "LayerNorm_0" in run.policy.controller.weights["head"]
    with pytest.raises(ValueError, match=r"your own code \(.*Actor, Critic.*agent=\.\.\."):
        jc.load(tmp_path)
    loaded = jc.load(tmp_path, agent=own_td3())
    returns = (jc.evaluate(each.policy, each.env, 8).returns for each in (run, loaded))
    np.testing.assert_array_equal(*returns)
    for changed in (own_td3(rate=2e-3), own_td3(activation=nn.relu)):
        with pytest.raises(FileExistsError, match=r"agent (computes something|gives other)"):
            train(agent=changed, out=tmp_path)
    with pytest.raises(ValueError, match="agent gives other values"):
        jc.load(tmp_path, agent=changed)


@pytest.mark.optimised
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
    assert_identical((without.policy, without.last_policy), (run.policy, run.last_policy))
    with pytest.raises(ValueError, match=r"reward=\.\.\."):
        without.resume(480)
    assert jc.load(tmp_path, reward=reward).resume(480, progress=False).steps == 480

    before, bonus["win"] = contents(tmp_path), 2.0
    with pytest.raises(FileExistsError, match="reward gives other values"):
        train(short(reward=reward), out=tmp_path)
    with pytest.warns(UserWarning, match="reward gives other values"):
        changed = jc.load(tmp_path, reward=reward)
    with pytest.raises(ValueError, match=r"reward=\.\.\."):
        changed.resume(640)
    assert contents(tmp_path) == before


def test_a_trained_opponent_is_stored_with_the_run(tmp_path):
    teacher = train(steps=160)
    env = short(opponent=["circle", teacher])
    run = train(env, out=tmp_path, steps=160)
    loaded = jc.load(tmp_path)
    assert_identical(loaded.env.opponent.pilots[1], teacher.policy)
    assert jax.tree.structure(loaded.env) == jax.tree.structure(env)
    assert_identical(loaded.resume(320, False).checkpoint, train(env, steps=320).checkpoint)
    assert jc.load(tmp_path, opponent=run.env.opponent).absent == ()
    other = short(opponent=["circle", train(steps=160, seed=1)])
    with pytest.raises(FileExistsError, match=r"env\.opponent.*has other values"):
        train(other, out=tmp_path)
    with pytest.raises(ValueError, match=r"run\.env\.replace"):
        jc.load(tmp_path, opponent=other.opponent)


def test_a_policy_outlives_an_opponent_of_the_users_own(tmp_path):
    train(short(opponent=lambda key, fight: jc.Controls(0.0, 2.0, 1.0)), out=tmp_path, steps=160)
    loaded = jc.load(tmp_path)
    assert jc.evaluate(loaded, short(), 8).episodes == 8
    with pytest.raises(ValueError, match=r"opponent=\.\.\."):
        jc.evaluate(loaded, loaded.env, 8)


def test_a_hook_replaces_leaves_during_training_only():
    def shorten(env, learner, iteration):
        return env.replace(episode_steps=jnp.where(iteration < 20, 10, 2))

    rows = train(hook=shorten, steps=320).metrics
    assert [row["episodes"] for row in rows] == [16, 80]
    assert rows[-1]["evaluation"]["mean_length"] == 15
    assert jax.tree.structure(short()) == jax.tree.structure(shorten(short(), None, 0))


def test_own_observation_start_law_and_hook_are_each_known_again(tmp_path):
    class Wind:
        def __init__(self, strength):
            self.strength = [strength]  # in a list, where only its effect gives it away

        def draw(self, episode_key, step_key, fight):
            return [jc.Aircraft(self.strength[0], 0.0, 0.0, 0.0, 0.0, 0.0)] * 2

    def code(observation=1.0, start=1.0, deviations=1.0, hook=1.0):
        return {
            "observation": lambda fight: {"angle": observation * fight.geometry.ata},
            "start": lambda key: ((0, 0, 5000, 250, 0, 0), (3000 * start, 0, 5000, 250, 0, 0)),
            "deviations": Wind(deviations),
            "hook": lambda env, learner, iteration: env.replace(range=hook * (500.0 + iteration)),
        }

    def train_with(parts):
        hook = parts.pop("hook")
        return train(short(**parts), hook=hook, out=tmp_path, steps=160)

    run = train_with(code())
    assert run.metrics[-1]["losses"]["critic_loss"] > 0
    loaded = jc.load(tmp_path, **code())
    assert loaded.absent == ()
    assert jc.rollout(loaded.env, loaded.policy, jax.random.key(0), 2, 3).obs.shape == (3, 2, 1)
    for part in ("start", "deviations", "hook"):
        with pytest.warns(UserWarning, match=f"{part} gives other values"):
            assert jc.load(tmp_path, **code(**{part: 2.0})).absent == (part,)
    with pytest.raises(ValueError, match="observation gives other values"):
        jc.load(tmp_path, **code(observation=2.0))
