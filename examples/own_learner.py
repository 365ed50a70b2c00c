"""A learner of one's own, through public names only: one-step actor-critic on manoeuvres."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import jaxcombat as jc

NETWORK = jc.agents.MLP(outputs=8, hidden_sizes=(64, 64))  # seven preferences and one value


def best_manoeuvre(weights, obs):
    return jnp.argmax(NETWORK.apply(weights, obs)[:-1])


@dataclasses.dataclass(frozen=True)
class ActorCritic:
    learning_rate: float = 2e-3
    discount: float = 0.98
    entropy_bonus: float = 0.02

    def init(self, key, task):
        weights = NETWORK.init(key, jnp.zeros(task.observation_size))
        return weights, optax.adam(self.learning_rate).init(weights)

    def act(self, state, key, obs):
        return state, jax.random.categorical(key, NETWORK.apply(state[0], obs)[:, :-1])

    def update(self, state, key, experience):
        weights, adam_state = state
        later = NETWORK.apply(weights, experience.next_obs)[:, -1]
        target = 0.3 * experience.reward + self.discount * jnp.where(
            experience.terminated, 0, later
        )
        loss, gradient = jax.value_and_grad(self.loss)(weights, experience, target)
        change, adam_state = optax.adam(self.learning_rate).update(gradient, adam_state)
        return (optax.apply_updates(weights, change), adam_state), {"loss": loss}

    def loss(self, weights, experience, target):
        outputs = NETWORK.apply(weights, experience.obs)
        log_chances, surprise = jax.nn.log_softmax(outputs[:, :-1]), target - outputs[:, -1]
        taken = jnp.take_along_axis(log_chances, experience.action[:, None], axis=1)[:, 0]
        entropy = -jnp.sum(jnp.exp(log_chances) * log_chances, axis=1)
        gain = taken * jax.lax.stop_gradient(surprise) + self.entropy_bonus * entropy
        return jnp.mean(0.5 * surprise**2 - gain)

    def policy(self, state):
        return jax.tree_util.Partial(best_manoeuvre, state[0])


if __name__ == "__main__":
    env = jc.make("straight-v0", actions="manoeuvres")
    run = jc.train(ActorCritic(), env, seed=0, out="runs/actor-critic")
    again = jc.load("runs/actor-critic", agent=ActorCritic())
    print(jc.evaluate(again.policy, env))
