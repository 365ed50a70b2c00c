import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import spatial, stats

import jaxcombat as jc
from jaxcombat._xla.streams import Stream
from jaxcombat.uncertainty.deviations import SCALE
from tests.uncertainty.test_transport import lowest_mean

SAMPLES = np.random.default_rng(0).normal(size=(4, 6)) * SCALE
WEIGHTS = np.array([1, 1, 1, 3]) / 6
RADIUS = 2.0


def law(radius=RADIUS):
    return jc.Deviations.from_samples(SAMPLES[:3], SAMPLES[3:], 3.0, radius)


def worth(pair):
    """Own likes height and hates a fast opponent. Far below, the loss grows faster."""
    drop = jnp.maximum(-pair[0].z, 0)
    return pair[0].z - drop**2 - pair[1].speed


def chosen(adversary, count=20_000):
    def choose(key):
        return jnp.array(adversary.choose(Stream.of(key), worth))

    return np.asarray(jax.jit(jax.vmap(choose))(jax.random.split(jax.random.key(0), count)))


def distance_from_samples(drawn):
    support, counts = np.unique(np.round(drawn / SCALE, 4), axis=0, return_counts=True)
    return stats.wasserstein_distance_nd(SAMPLES / SCALE, support, WEIGHTS, counts)


def test_the_gradient_form_pushes_each_sample_downhill_by_the_radius():
    means = chosen(jc.worst_case(law())).mean(0)
    pushes = (means - WEIGHTS @ SAMPLES) / SCALE
    np.testing.assert_allclose(pushes, [[0, 0, -2, 0, 0, 0], [0, 0, 0, 2, 0, 0]], atol=0.03)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("radius", [0.0, RADIUS])
def test_the_law_spends_the_radius_and_no_more(exact, radius):
    for drawn in chosen(jc.worst_case(law(radius), exact=exact)).swapaxes(0, 1):
        # The allowance is for the sampling error of the frequencies.
        assert distance_from_samples(drawn) == pytest.approx(radius, abs=0.06)


def test_the_exact_form_is_worse_than_the_gradient_form_where_the_value_is_curved():
    cheap, exact = (
        np.mean(worth([jc.Aircraft(*side) for side in chosen(adversary).transpose(1, 2, 0)]))
        for adversary in (jc.worst_case(law()), jc.worst_case(law(), exact=True))
    )
    assert exact < cheap - 10


def test_in_a_fight_it_lowers_the_reward_plus_the_value():
    def climb(t):
        return t.own.z - t.before.own.z

    def slow(obs):
        return -1e5 * obs[jc.observations.RELATIVE.index("speed")]

    still = jc.Deviations.from_samples(np.zeros((1, 6)), radius=RADIUS)
    start = jc.Aircraft(0, 0, 5000, 250, 0, 0), jc.Aircraft(4000, 0, 5000, 250, 0, 0)
    for value, expected in ((None, (4996, 250)), (slow, (5000, 251))):
        adversary = jc.worst_case(still, value)
        env = jc.make("straight-v0", actions="controls", reward=climb, deviations=adversary)
        state, _ = env.step(env.reset(jax.random.key(0), start)[0], jnp.array([0.0, 1.0, 0.0]))
        assert (state.own.z, state.own.speed) == pytest.approx(expected, abs=0.03)


def test_with_many_samples_it_says_its_cost_and_draws_from_the_linear_programmes_law():
    samples = np.random.default_rng(1).normal(size=(49, 6)) * SCALE
    with pytest.warns(UserWarning, match="steps a second on a CPU core, with 49 samples"):
        adversary = jc.worst_case(jc.Deviations.from_samples(samples, radius=1.0), exact=True)

    def curved(pair):
        return -jnp.exp(pair[0].z / 4)

    def height(key):
        return adversary.choose(Stream.of(key), curved)[0].z

    heights = jax.jit(jax.vmap(height))(jax.random.split(jax.random.key(0), 8000))
    candidates = np.concatenate([samples + np.eye(6)[2] * up for up in (0, 2, 6)])
    cost = spatial.distance.cdist(samples / SCALE, candidates / SCALE)
    optimum = lowest_mean(-np.exp(candidates[:, 2] / 4), cost, np.full(49, 1 / 49), 1.0)
    assert -np.exp(heights / 4).mean() == pytest.approx(optimum, rel=0.04)


def test_bad_adversaries_are_refused():
    with pytest.raises(TypeError, match="needs a ball"):
        jc.worst_case(None)
    with pytest.raises(ValueError, match="at most 256 samples"):
        jc.worst_case(jc.Deviations.from_samples(np.zeros((257, 6))), exact=True)
    with pytest.raises(TypeError, match="must be a scalar"):
        jc.make("circle-v0", deviations=jc.worst_case(law(), lambda obs: obs))
