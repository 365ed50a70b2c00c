"""Stable-Baselines3, with PyTorch's fused Adam."""

import stable_baselines3
import torch

from benchmarks.rivals.baselines_api import learn
from benchmarks.rivals.link import Link, speed_up_torch, torch_layers


def export_ppo(model):
    policy = model.policy
    layers = torch_layers(policy.mlp_extractor.policy_net) + torch_layers(policy.action_net)
    return {"layers": layers, "ending": "clip"}


EXPORTS = {
    "td3": lambda model: {"layers": torch_layers(model.actor), "ending": "tanh"},
    "dqn": lambda model: {"layers": torch_layers(model.q_net), "ending": "argmax"},
    "ppo": export_ppo,
}


def main():
    link = Link()
    speed_up_torch()
    policy = {
        "net_arch": link.settings.hidden_sizes,
        "activation_fn": torch.nn.ReLU,
        "optimizer_kwargs": {"fused": True},
    }
    learn(link, stable_baselines3, policy, EXPORTS[link.algorithm])


if __name__ == "__main__":
    main()
