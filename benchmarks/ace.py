"""How `ace` is trained: two stages of self-play, with the built-in opponents in the pool.

TD3 explores widely, and finds the dive towards the ground that shakes off a pursuer, which PPO
alone did not. PPO is the steadier of the two, and then makes the same network careful.
"""

from typing import Any

import jax.numpy as jnp
import optax

import jaxcombat as jc

OPPONENTS = ["straight", "circle", "expert", "greedy", "genetic"]
NETWORK = {"hidden_sizes": (128, 128), "memory_size": 16}  # as TD3-LSTM has by default
NUM_ENVS, MINIBATCHES = 2048, 32
STEPS = 80_000_000


def explore(out):
    env = jc.make("genetic-v0", opponent=OPPONENTS)
    pool = {"self_play": True, "pool_size": 4, "pool_share": 0.1, "snapshot_every": 4_000_000}
    sizes = {"num_envs": 256, "curriculum_steps": 4_096_000, "evaluation_episodes": 512}
    return jc.train("td3-lstm", env, 3, 30_000_000, out, **pool, **sizes)


class WarmPPO(jc.agents.PPO):
    """Begins with given weights in its actor, which has the form of TD3's."""

    first_actor: Any = None

    def init(self, key, task):
        state = super().init(key, task)
        online = state.learner.online | {"actor": self.first_actor}
        return state.replace(learner=state.learner.replace(online=online, average=self.first_actor))


def optimizer():
    """The actor waits until the new critic knows something. Then both slow down to a halt."""
    updates = STEPS // (NUM_ENVS * 32) * 2 * MINIBATCHES
    slowing = optax.linear_schedule(1.0, 0.02, updates)
    actor = optax.adam(lambda count: 5e-4 * slowing(count) * (count > updates // 40))
    critic = optax.adam(lambda count: 1.5e-3 * slowing(count))
    roles = {"actor": "actor", "log_spread": "actor", "critic": "critic"}
    both = optax.partition({"actor": actor, "critic": critic}, roles)
    return optax.chain(optax.clip_by_global_norm(1.0), both)


def careful(t):
    """`shaped`, with defeat twice as dear."""
    is_beaten = (t.outcome == jc.Outcome.LOSS) | (t.outcome == jc.Outcome.CRASH)
    return jc.rewards.shaped(t) | {"caution": jnp.where(is_beaten, jc.rewards.DEFEAT_VALUE, 0.0)}


def refine(policy, out, callback=None):
    agent = WarmPPO(
        first_actor=policy.controller.weights,
        **NETWORK,
        minibatches=MINIBATCHES,
        discount=0.993,
        trace_decay=0.92,
        reward_scale=0.02,
        initial_spread=0.35,
        entropy_weight=0.001,
        optimizer=optimizer(),
    )
    env = jc.make("genetic-v0", opponent=OPPONENTS, reward=careful)
    pool = {"self_play": True, "pool_size": 3, "pool_share": 0.15, "snapshot_every": 8_000_000}
    sizes = {"num_envs": NUM_ENVS, "curriculum_steps": 0, "evaluation_episodes": 1024}
    return jc.train(agent, env, 100, STEPS, out, callback=callback, **pool, **sizes)


def train(folder):
    return refine(explore(folder / "explore").policy, folder / "refine").last_policy
