"""One judge for every library: the policy without noise, on the same fights, none trained on."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxcombat as jc

EPISODES, SEED = 512, 2**31
ENDINGS = {"tanh": jnp.tanh, "clip": lambda x: jnp.clip(x, -1, 1), "argmax": jnp.argmax}


class Exported(struct.PyTreeNode):
    """A peer's policy: ReLU layers, which may also see the output of one of PyTorch's LSTMs."""

    layers: list  # of (kernel, bias)
    ending: str = struct.field(pytree_node=False)
    lstm: list | None = None  # the input's kernel, the feedback's, and a bias for each

    def initial_memory(self):
        return jnp.zeros((2, len(self.lstm[1]))) if self.lstm else ()

    def step(self, memory, obs):
        features = obs
        if self.lstm:
            gates = obs @ self.lstm[0] + memory[0] @ self.lstm[1] + self.lstm[2] + self.lstm[3]
            admit, keep, candidate, emit = jnp.split(gates, 4)
            cell = jax.nn.sigmoid(keep) * memory[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
            memory = jnp.stack([jax.nn.sigmoid(emit) * jnp.tanh(cell), cell])
            features = jnp.concatenate([obs, memory[0]])
        for kernel, bias in self.layers[:-1]:
            features = jax.nn.relu(features @ kernel + bias)
        kernel, bias = self.layers[-1]
        return memory, ENDINGS[self.ending](features @ kernel + bias)


@functools.cache
def _env(scenario, actions):
    return jc.make(scenario, actions=actions)


def win_rate(shown, scenario, actions):
    env = _env(scenario, actions)
    controller = Exported(**shown) if isinstance(shown, dict) else shown
    pilot = jc.Policy(controller, env.observation, actions)
    return float(jc.evaluate(pilot, env, EPISODES, SEED).win_rate)


def probe(scenario, actions):
    """Observations on which a library and its export must agree."""
    shape = 16, len(_env(scenario, actions).observation_names)
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def require_faithful(shown, sequence, predicted):
    if isinstance(shown, dict):  # ours is judged as it is
        message = "The judged policy is not the library's."
        actions = _actions(Exported(**shown), sequence)
        np.testing.assert_allclose(actions, predicted, atol=1e-3, err_msg=message)


@jax.jit
def _actions(policy, sequence):
    return jax.lax.scan(policy.step, policy.initial_memory(), sequence)[1]
