"""skrl's recurrent TD3, with networks like ours: an LSTM beside the observation, then an MLP."""

import itertools

import numpy as np
import torch
from skrl.agents.torch.td3 import TD3_RNN
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, Model
from skrl.resources.noises.torch import GaussianNoise
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from torch import nn

from benchmarks.rivals.link import FOREVER, Link, speed_up_torch, torch_layers
from jaxcombat.adapters import GymnasiumVectorEnv


class Network(DeterministicMixin, Model):
    def __init__(self, env, settings, is_critic):
        Model.__init__(self, observation_space=env.observation_space, action_space=env.action_space)
        DeterministicMixin.__init__(self)
        self.settings, self.is_critic = settings, is_critic
        self.lstm = nn.LSTM(self.num_observations, settings.memory_size, batch_first=True)
        first = self.num_observations + settings.memory_size + is_critic * self.num_actions
        sizes = [first, *settings.hidden_sizes]
        hidden = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes)]
        last = nn.Linear(sizes[-1], 1 if is_critic else self.num_actions)
        self.head = nn.Sequential(*itertools.chain(*hidden), last)

    def get_specification(self):
        size = 1, self.settings.num_envs, self.settings.memory_size
        return {"rnn": {"sequence_length": self.settings.window, "sizes": [size, size]}}

    def compute(self, inputs, role=""):
        # Only training's batches say where episodes end. The few windows that cross an end are
        # not cut there, since that would split PyTorch's fused LSTM into many calls.
        obs, length = inputs["observations"], self.settings.window if "terminated" in inputs else 1
        state = [part[:, ::length].contiguous() for part in inputs["rnn"]]
        memory, state = self.lstm(obs.view(-1, length, obs.shape[-1]), state)
        features = [obs, memory.flatten(0, 1)]
        if self.is_critic:
            return self.head(torch.cat([*features, inputs["taken_actions"]], -1)), {}
        return torch.tanh(self.head(torch.cat(features, -1))), {"rnn": list(state)}


class Shown(TD3_RNN):
    link: Link

    def post_interaction(self, *, timestep, timesteps):
        super().post_interaction(timestep=timestep, timesteps=timesteps)
        steps = (timestep + 1) * self.link.settings.num_envs
        self.link.show(steps, self._update_counter, self.export, self.predict)

    def export(self):
        lstm = [weight.detach().numpy().T for weight in self.policy.lstm.parameters()]
        return {"layers": torch_layers(self.policy.head), "ending": "tanh", "lstm": lstm}

    @torch.no_grad()
    def predict(self, sequence):
        outputs, actions = {"rnn": torch.zeros(2, 1, 1, self.link.settings.memory_size)}, []
        for obs in torch.tensor(sequence):
            action, outputs = self.policy.act({"observations": obs[None], **outputs})
            actions.append(action[0].numpy())
        return np.stack(actions)


def configuration(s):
    return {
        "gradient_steps": s.updates_per_step,
        "batch_size": s.batch_size // s.window,  # skrl counts windows
        "discount_factor": s.discount,
        "polyak": s.target_rate,
        "learning_rate": s.learning_rate,
        "learning_starts": s.warmup_steps // s.num_envs,
        "exploration_noise": GaussianNoise,
        "exploration_noise_kwargs": {"mean": 0.0, "std": s.exploration_noise},
        "smooth_regularization_noise": GaussianNoise,
        "smooth_regularization_noise_kwargs": {"mean": 0.0, "std": 0.2},
        "rewards_shaper": lambda rewards, *_: s.reward_scale * rewards,
        "experiment": {"write_interval": 0, "checkpoint_interval": 0},
    }


def main():
    link = Link()
    s = link.settings
    speed_up_torch()
    set_seed(link.seed)
    env = wrap_env(GymnasiumVectorEnv(link.scenario, s.num_envs, "SameStep"), "gymnasium")
    roles = [f"{t}{role}" for t in ("", "target_") for role in ("policy", "critic_1", "critic_2")]
    rows = s.buffer_size // s.num_envs
    agent = Shown(
        models={role: Network(env, s, is_critic="critic" in role) for role in roles},
        memory=RandomMemory(memory_size=rows, num_envs=s.num_envs, replacement=True),
        observation_space=env.observation_space,
        action_space=env.action_space,
        cfg=configuration(s),
    )
    agent.link = link
    for optimizer in (agent.policy_optimizer, agent.critic_optimizer):
        optimizer.param_groups[0]["fused"] = True
    loop = {"timesteps": FOREVER, "headless": True, "disable_progressbar": True}
    SequentialTrainer(env=env, agents=agent, cfg=loop).train()


if __name__ == "__main__":
    main()
