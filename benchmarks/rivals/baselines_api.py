"""What Stable-Baselines3 and SBX share, since the second has the first's interface."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import VectorizedActionNoise

from benchmarks.rivals.link import FOREVER
from jaxcombat.adapters import StableBaselinesVecEnv


class ScaledRewards(StableBaselinesVecEnv):
    scale = 1.0

    def step_wait(self):
        obs, reward, done, infos = super().step_wait()
        return obs, self.scale * reward, done, infos


class BatchNoise(VectorizedActionNoise):
    """One draw for all fights. The library's own loops over them in Python."""

    def __init__(self, spread, shape, seed):
        self.spread, self.shape, self.generator = spread, shape, np.random.default_rng(seed)

    def __call__(self):
        return self.spread * self.generator.standard_normal(self.shape, np.float32)

    def reset(self, indices=None):
        pass


class Shower(BaseCallback):
    def __init__(self, link, export):
        super().__init__()
        self.link, self.export = link, export

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        model, settings = self.model, self.link.settings
        # PPO counts its epochs.
        updates = model._n_updates * getattr(settings, "minibatches", 1)
        self.link.show(model.num_timesteps, updates, self._export, self._predict)

    def _export(self):
        return self.export(self.model)

    def _predict(self, obs):
        return self.model.predict(obs, deterministic=True)[0]


def arguments(link):
    """The constructor's, from settings with this project's names."""
    s = link.settings
    shared = {"learning_rate": s.learning_rate, "gamma": s.discount, "seed": link.seed}
    if link.algorithm == "ppo":
        return shared | {
            "n_steps": s.horizon,
            "batch_size": s.num_envs * s.horizon // s.minibatches,
            "n_epochs": s.epochs,
            "gae_lambda": s.trace_decay,
            "ent_coef": s.entropy_weight,
            "max_grad_norm": 1.0,
        }
    shared |= {
        "buffer_size": s.buffer_size,
        "learning_starts": s.warmup_steps,
        "batch_size": s.batch_size,
        "tau": s.target_rate,
        "n_steps": s.n_step,
        # Several steps and then their updates, which spreads the cost of a call.
        "train_freq": s.steps_per_round,
        "gradient_steps": s.steps_per_round * s.updates_per_step,
    }
    if link.algorithm == "td3":
        return shared | {
            "action_noise": BatchNoise(s.exploration_noise, (s.num_envs, 3), link.seed)
        }
    return shared | {
        "target_update_interval": s.num_envs * s.steps_per_round,
        "exploration_fraction": s.epsilon_steps / FOREVER,
        "exploration_initial_eps": 0.95,
        "exploration_final_eps": s.epsilon_end,
    }


def learn(link, library, policy_arguments, export):
    env = ScaledRewards(link.scenario, link.settings.num_envs, actions=link.actions)
    env.scale = link.settings.reward_scale
    if link.algorithm == "ppo":
        policy_arguments |= {"log_std_init": float(np.log(link.settings.initial_spread))}
    learner = getattr(library, link.algorithm.upper())
    model = learner("MlpPolicy", env, policy_kwargs=policy_arguments, **arguments(link))
    model.learn(FOREVER, Shower(link, export), log_interval=None)
