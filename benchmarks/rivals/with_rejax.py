"""rejax, compiled whole: one program starts it, and one runs its iterations with no evaluation."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import rejax
from rejax.buffers import ReplayBuffer

from benchmarks.rivals.link import FOREVER, Link, flax_layers
from jaxcombat.adapters import GymnaxEnv


class ScaledRewards(GymnaxEnv):
    scale = 1.0

    def step(self, *arguments):
        obs, state, reward, done, info = super().step(*arguments)
        return obs, state, self.scale * reward, done, info


def sample_with_replacement(buffer, num, rng):
    """rejax's own draws without replacement, by ranking the whole buffer at every update."""
    index = jax.random.randint(rng, (num,), 0, buffer.num_entries)
    return jax.tree.map(lambda array: array[index], buffer.data)


def arguments(algorithm, s):
    shared = {"num_envs": s.num_envs, "learning_rate": s.learning_rate, "gamma": s.discount}
    if algorithm == "ppo":
        return shared | {
            "num_steps": s.horizon,
            "num_minibatches": s.minibatches,
            "num_epochs": s.epochs,
            "gae_lambda": s.trace_decay,
            "ent_coef": s.entropy_weight,
        }
    shared |= {
        "buffer_size": s.buffer_size,
        "fill_buffer": s.warmup_steps,
        "batch_size": s.batch_size,
        "num_epochs": s.updates_per_step,
        "polyak": 1 - s.target_rate,
    }
    if algorithm == "td3":
        return shared | {"exploration_noise": s.exploration_noise}
    return shared | {
        "total_timesteps": FOREVER,
        "exploration_fraction": s.epsilon_steps / FOREVER,
        "eps_start": 0.95,
        "eps_end": s.epsilon_end,
        "ddqn": s.double_q,
        "agent": "DuelingQNetwork" if getattr(s, "dueling", False) else "QNetwork",
    }


def create(link):
    env = ScaledRewards(link.scenario, legacy_step=True, actions=link.actions)
    env.scale = link.settings.reward_scale
    kind = getattr(rejax, link.algorithm.upper())
    learner = kind.create(env=env, **arguments(link.algorithm, link.settings))
    shape = {"hidden_layer_sizes": tuple(link.settings.hidden_sizes), "activation": nn.relu}
    names = ["agent"] if link.algorithm == "dqn" else ["actor", "critic"]
    return learner.replace(**{name: getattr(learner, name).clone(**shape) for name in names})


def start(learner, spread, seed):
    state = learner.init_state(jax.random.PRNGKey(seed))
    if spread is not None:  # rejax has no setting for it
        state.actor_ts.params["params"]["action_log_std"] += np.log(spread)
    # Strong types, or the first call of `advance` would compile apart from the later ones.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.asarray(leaf).dtype), state)


def advance(learner, state, iterations):
    return jax.lax.fori_loop(0, iterations, lambda _, state: learner.train_iteration(state), state)


def export(algorithm, state):
    if algorithm == "dqn":
        weights = state.q_ts.params["params"]
        if "MLP_0" in weights:  # dueling, where the advantages alone decide
            return {
                "layers": flax_layers(weights["MLP_0"], {"Dense": weights["Dense_1"]}),
                "ending": "argmax",
            }
        return {"layers": flax_layers(weights), "ending": "argmax"}
    weights = state.actor_ts.params["params"]
    if algorithm == "td3":
        return {"layers": flax_layers(weights), "ending": "tanh"}
    layers = flax_layers(weights["features"], {"Dense": weights["action_mean"]})
    return {"layers": layers, "ending": "clip"}


def predict(algorithm, learner, state, obs):
    """`make_act` would add exploration noise to two of these."""
    if algorithm == "dqn":
        return np.argmax(np.asarray(learner.agent.apply(state.q_ts.params, obs)), -1)
    if algorithm == "td3":
        return np.asarray(learner.actor.apply(state.actor_ts.params, obs))
    mean = learner.actor.apply(state.actor_ts.params, obs, method="_action_dist").loc
    return np.clip(np.asarray(mean), -1, 1)


def main():
    link = Link()
    if getattr(link.settings, "patch_sampling", False):
        ReplayBuffer.sample = sample_with_replacement
    algorithm, learner = link.algorithm, create(link)
    spread = getattr(link.settings, "initial_spread", None)
    state = jax.jit(functools.partial(start, learner, spread))(link.seed)
    compiled = jax.jit(functools.partial(advance, learner), donate_argnums=0)
    while True:
        state = compiled(state, 2 if algorithm == "ppo" else 32)
        link.show(
            state.global_step,
            int((state.q_ts if algorithm == "dqn" else state.critic_ts).step),
            functools.partial(export, algorithm, state),
            functools.partial(predict, algorithm, learner, state),
        )


if __name__ == "__main__":
    main()
