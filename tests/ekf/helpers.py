import jax
import jax.numpy as jnp
import numpy as np

NOISE = {"prior_variance": 0.3, "observation_noise": 0.5, "process_noise": 0.01, "forgetting": 0.05}


def network(params, x):
    (hidden, hidden_bias), (output, output_bias) = params
    return (jnp.tanh(x @ hidden + hidden_bias) @ output + output_bias)[0]


def linear(params, x):
    return x @ params["w"] + params["b"]


def problem(steps=3, batch=5):
    random = np.random.default_rng(0)

    def draw(*shape):
        return jnp.asarray(random.normal(size=shape))

    params = [(draw(3, 4), draw(4)), (draw(4, 1), draw(1))]
    return params, draw(steps, batch, 3), draw(steps, batch)


def run(optimiser, params, predict, inputs, targets, **extras):
    """Updates in a scan. Each of `extras`, a noise or a mask, has a leading axis of steps too."""

    def step(carry, batch):
        params, state, info = optimiser.update(*carry, predict, *batch[:2], **batch[2])
        return (params, state), info

    def scan(params):
        return jax.lax.scan(step, (params, optimiser.init(params)), (inputs, targets, extras))

    (params, state), info = jax.jit(scan)(params)
    return params, state, info


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def assert_gradient_is_right(loss, *arguments):
    """Against central differences, along random directions within each leaf."""
    both = jax.jit(jax.value_and_grad(lambda leaves: loss(*jax.tree.unflatten(tree, leaves))))
    leaves, tree = jax.tree.flatten(jax.tree.map(np.asarray, arguments))
    random = np.random.default_rng(0)
    for index, gradient in enumerate(both(leaves)[1]):
        direction = random.normal(size=gradient.shape)
        ahead, behind = (
            both([*leaves[:index], leaves[index] + nudge * direction, *leaves[index + 1 :]])[0]
            for nudge in (1e-6, -1e-6)
        )
        slope = np.sum(gradient * direction)
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)
