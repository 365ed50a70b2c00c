"""Tune a Kalman filter's four noise settings by differentiating through its training run.

python examples/tune_filter_noise.py
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxcombat.ekf import ekf

network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(1)])


def predict(params, x):
    return network.apply(params, x)[0]


def noisy_wave(seed, *shape):
    input_key, noise_key = jax.random.split(jax.random.key(seed))
    x = jax.random.uniform(input_key, (*shape, 2), minval=-2, maxval=2)
    return x, jnp.sin(2 * x[..., 0]) + 0.3 * x[..., 1] + 0.1 * jax.random.normal(noise_key, shape)


def train(optimiser):
    def step(carry, batch):
        params, state, _ = optimiser.update(*carry, predict, *batch)
        return (params, state), None

    params = network.init(jax.random.key(0), jnp.zeros(2))
    (params, _), _ = jax.lax.scan(step, (params, optimiser.init(params)), noisy_wave(1, 40, 16))
    return params


def to_filter(logarithms):
    """Any four real numbers give valid settings."""
    optimiser = jax.tree.map(jnp.exp, logarithms)
    return optimiser.replace(forgetting=jax.nn.sigmoid(logarithms.forgetting))


def held_out_loss(logarithms, inputs, targets):
    predictions = jax.vmap(predict, (None, 0))(train(to_filter(logarithms)), inputs)
    return jnp.mean((predictions - targets) ** 2)


def main():
    loss_and_gradient = jax.jit(jax.value_and_grad(held_out_loss))
    validation, test = noisy_wave(2, 512), noisy_wave(3, 512)

    # The filter is a pytree of its settings, so optax can treat it as parameters.
    logarithms = jax.tree.map(jnp.log, ekf(process_noise=1e-4))
    adam = optax.adam(0.1)
    adam_state = adam.init(logarithms)
    before, _ = loss_and_gradient(logarithms, *test)
    for _ in range(60):
        _, gradient = loss_and_gradient(logarithms, *validation)
        change, adam_state = adam.update(gradient, adam_state)
        logarithms = optax.apply_updates(logarithms, change)
    after, _ = loss_and_gradient(logarithms, *test)

    print(jax.tree.map(lambda value: float(f"{value:.2g}"), to_filter(logarithms)))
    print(f"Test loss: {before:.4f} before tuning, {after:.4f} after. The noise alone gives 0.01.")


if __name__ == "__main__":
    main()
