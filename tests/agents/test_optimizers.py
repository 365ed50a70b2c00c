import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcombat.agents import PPO, TD3, Task
from jaxcombat.agents.optimizers import muon


def test_packed_muon_steps_as_optaxs_does_leaf_by_leaf():
    shapes = {"a": (16, 32), "b": (32,), "c": (16, 32), "d": (32, 3), "e": (40, 8), "f": (2, 9, 9)}
    axes = {
        name: optax.contrib.MuonDimensionNumbers() if name in "ace" else None for name in shapes
    }
    theirs = optax.contrib.muon(
        0.1, beta=0.9, consistent_rms=0.2, muon_weight_dimension_numbers=axes
    )
    random = np.random.default_rng(0)
    gradients = {k: random.normal(size=(3, *shape)).astype("f4") for k, shape in shapes.items()}
    weights = jax.tree.map(lambda leaf: leaf[0], gradients)

    def changes(optimizer):
        def step(state, gradient):
            return optimizer.update(gradient, state, weights)[::-1]

        return jax.lax.scan(step, optimizer.init(weights), gradients)[1]

    ours, expected = changes(muon(0.1)), changes(theirs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)


def test_muon_keeps_the_types_of_mixed_weights():
    weights = [jnp.ones(shape, kind) for shape in ((8, 8), (8,)) for kind in ("bfloat16", "f4")]
    optimizer = muon(jnp.float32(0.1))
    before = weights, optimizer.init(weights)
    after = jax.eval_shape(optimizer.update, *before, weights)
    assert [a.dtype for a in jax.tree.leaves(after)] == [a.dtype for a in jax.tree.leaves(before)]


def test_rates_fall_and_the_horizon_grows_as_the_manual_says():
    agent = TD3(discount=0.99, foresight_steps=2000, slowing_steps=1000, learning_rate=1.0)
    agent = agent.replace(target_rate=0.5)
    start, half, end, late = (agent.after(np.int32(n - 1), 1) for n in (0, 1000, 2000, 10**6))
    horizons = [1 / (1 - now.discount) for now in (start, half, end, late)]
    assert horizons == pytest.approx([12, 1200**0.5, 100, 100], rel=1e-4)
    assert [now.learning_rate for now in (start, half, end, late)] == pytest.approx(
        [1, 1 / 2, 1 / 3, 1 / 20]
    )
    assert half.target_rate == 0.25
    assert agent.replace(discount=0.5).after(np.int32(0), 1).discount == 0.5


@pytest.mark.parametrize("agent", [PPO(learning_rate=3e-4), TD3(target_rate=0.005)])
def test_a_rate_that_the_user_chose_never_falls(agent):
    agent = agent.configure(Task(256, 17, 3))
    late = agent.after(np.int32(10**6), 256)
    assert jax.tree.leaves(late) == pytest.approx(jax.tree.leaves(agent))
