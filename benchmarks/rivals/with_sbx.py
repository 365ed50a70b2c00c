"""SBX: Stable-Baselines3's loop, with networks and updates in JAX."""

import flax.linen as nn
import sbx

from benchmarks.rivals.baselines_api import learn
from benchmarks.rivals.link import Link, flax_layers

# Where the policy's weights are, and what follows its last layer.
POLICIES = {
    "td3": ("actor_state", "tanh"),
    "dqn": ("qf_state", "argmax"),
    "ppo": ("actor_state", "clip"),
}


def main():
    link = Link()
    (state, ending), sizes = POLICIES[link.algorithm], link.settings.hidden_sizes

    def export(model):
        weights = getattr(model.policy, state).params["params"]
        return {"layers": flax_layers(weights), "ending": ending}

    learn(link, sbx, {"net_arch": sizes, "activation_fn": nn.relu}, export)


if __name__ == "__main__":
    main()
