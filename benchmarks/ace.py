"""How `ace` is trained: three stages of self-play, with the built-in opponents in the pool.

TD3 explores widely, and finds the dive towards the ground that shakes off a pursuer, which PPO
alone did not. PPO is the steadier of the two, and then makes the same network careful.
"""

from typing import Any

import jax.numpy as jnp
import optax

import jaxcombat as jc

OPPONENTS = ["straight", "circle", "expert", "greedy", "genetic"]
NETWORK = {"hidden_sizes": (128, 128), "memory_size": 16}
NUM_ENVS, MINIBATCHES = 2048, 32


def explore(out):
    env = jc.make("genetic-v0", opponent=OPPONENTS)
    pool = {"self_play": True, "pool_size": 4, "pool_share": 0.1, "snapshot_every": 4_000_000}
    sizes = {"num_envs": 256, "curriculum_steps": 4_096_000, "evaluation_episodes": 512}
    slow = {"optimizer": "adam", "learning_rate": 1.5e-3, "target_rate": 0.01, "discount": 0.98}
    slow |= {"trace_decay": 0.6, "exploration_noise": 0.3, "saturation_penalty": 3e-4}
    sizes |= {"window": 8, "buffer_size": 2**18}
    return jc.train("td3-lstm", env, 3, 30_000_000, out, **pool, **sizes, **slow, **NETWORK)


class WarmPPO(jc.agents.PPO):
    """Begins with given weights in its actor, which has the form of TD3's."""

    first_actor: Any = None

    def init(self, key, task):
        state = super().init(key, task)
        online = state.learner.online | {"actor": self.first_actor}
        return state.replace(learner=state.learner.replace(online=online, average=self.first_actor))


def optimizer(steps):
    """The actor waits until the new critic knows something. Then both slow down to a halt."""
    updates = steps // (NUM_ENVS * 32) * 2 * MINIBATCHES
    slowing = optax.linear_schedule(1.0, 0.02, updates)
    actor = optax.adam(lambda count: 5e-4 * slowing(count) * (count > updates // 40))
    critic = optax.adam(lambda count: 1.5e-3 * slowing(count))
    roles = {"actor": "actor", "log_spread": "actor", "critic": "critic"}
    both = optax.partition({"actor": actor, "critic": critic}, roles)
    return optax.chain(optax.clip_by_global_norm(1.0), both)


def refine(policy, out, steps, opponent, caution, **settings):
    """PPO on `shaped`, where a defeat costs `caution` more defeats."""

    def careful(t):
        is_beaten = (t.outcome == jc.Outcome.LOSS) | (t.outcome == jc.Outcome.CRASH)
        return jc.rewards.shaped(t) | {
            "caution": jnp.where(is_beaten, caution * jc.rewards.DEFEAT_VALUE, 0.0)
        }

    agent = WarmPPO(
        first_actor=policy.controller.weights,
        **NETWORK,
        horizon=32,
        epochs=2,
        minibatches=MINIBATCHES,
        clip=0.2,
        average_rate=0.03,
        trace_decay=0.92,
        initial_spread=0.35,
        entropy_weight=0.001,
        optimizer=optimizer(steps),
    )
    env = jc.make("genetic-v0", opponent=opponent, reward=careful)
    settings |= {"self_play": True, "snapshot_every": 8_000_000}
    sizes = {"num_envs": NUM_ENVS, "curriculum_steps": 0, "evaluation_episodes": 1024}
    return jc.train(agent, env, 100, steps, out, **settings, **sizes).last_policy


def harden(policy, folder):
    """The scripted pilots never follow a dive to the ground, and learned ones do.

    These are trained for the purpose, so that the shipped pilots stay unseen.
    """
    partners = [
        jc.train("ppo", jc.make(name), 100, out=folder / name).policy
        for name in ("circle-v0", "expert-v0")
    ]
    mix = jc.pilots.Mix((*OPPONENTS, *partners), weights=(0.5, 0.5, 1, 3, 8, 1, 1.5))
    narrow = {"discount": 0.995, "reward_scale": 0.012, "pool_size": 1, "pool_share": 0.05}
    return refine(policy, folder / "harden", 80_000_000, mix, 3, **narrow)


def train(folder):
    policy = explore(folder / "explore").policy
    broad = {"discount": 0.993, "reward_scale": 0.02, "pool_size": 3, "pool_share": 0.15}
    return harden(refine(policy, folder / "refine", 80_000_000, OPPONENTS, 1, **broad), folder)
