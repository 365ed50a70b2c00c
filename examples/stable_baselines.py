"""Train Stable-Baselines3's TD3 through the adapter, then evaluate and replay its policy here.

pip install stable-baselines3
python examples/stable_baselines.py --steps 100000 --replay fight.gif
"""

from pathlib import Path

import jax
import numpy as np
import tyro
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecMonitor

import jaxcombat as jc
from jaxcombat.adapters import StableBaselinesVecEnv, host_pilot


def main(steps: int = 100_000, seed: int = 0, replay: Path = Path("stable_baselines.gif")) -> None:
    """The replay's suffix may be .gif, .html or .acmi."""
    env = jc.make("circle-v0")
    model = TD3(
        "MlpPolicy",
        VecMonitor(StableBaselinesVecEnv(env, num_envs=16)),
        learning_starts=5000,
        action_noise=NormalActionNoise(np.zeros(3), np.full(3, 0.2)),
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
        verbose=1,
    )
    model.learn(steps, log_interval=100)

    pilot = host_pilot(model.predict, env, deterministic=True)
    print(jc.evaluate(pilot, env, episodes=1024, seed=1))

    fights = jc.rollout(env, pilot, jax.random.key(2), num_envs=1, num_steps=400)
    jc.viz.save_replay(fights.episode(0), replay)
    print(f"{fights.episode(0)} is in {replay}.")


if __name__ == "__main__":
    tyro.cli(main)
