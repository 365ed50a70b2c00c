import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from tests.helpers import circle
from tests.viz.helpers import NAMES, SHOWN, shown_text


def places(axes):
    """Each cell's middle in metres: to the right, and ahead."""
    [image] = axes.images
    assert image.origin == "lower"
    edges = np.linspace(*image.get_extent()[:2], len(image.get_array()) + 1) * 1000
    return np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 2)


def test_the_map_is_the_paper_s_formula():
    env = circle().replace(reward="situation")
    axes = jc.viz.reward_map(env, term="angle", reach=3000, heading=1.0, above=300)
    right, ahead = places(axes)
    distance = np.sqrt(right**2 + ahead**2 + 300**2)
    ata = np.arccos(ahead / distance)
    aspect = np.arccos((right * np.sin(1.0) + ahead * np.cos(1.0)) / distance)
    falloff = np.exp(-(np.maximum(distance - 1000, 0) ** 2) / 2e6)
    expected = (1 - (ata + aspect) / (2 * np.pi)) * falloff
    np.testing.assert_allclose(axes.images[0].get_array(), expected, atol=1e-4)


def test_a_user_s_terms_are_summed_and_a_nan_shows():
    def reward(t):
        return {NAMES[1]: jnp.sqrt(t.opponent.x - t.own.x), "flown": t.own.y - t.before.own.y}

    env = circle().replace(reward=reward)
    axes = jc.viz.reward_map(env, speed=200)
    values, (right, _) = axes.images[0].get_array(), places(axes)
    np.testing.assert_array_equal(values.mask, right < 0)
    np.testing.assert_allclose(values[right > 0], np.sqrt(right[right > 0]) + 50, rtol=1e-4)
    assert f"{SHOWN[1]} (per step)" in shown_text(jc.viz.reward_map(env, term=NAMES[1]))
    with pytest.raises(ValueError, match="Did you mean 'flown'"):
        jc.viz.reward_map(env, term="flow")


def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"must come from jaxcombat\.make"):
        jc.viz.reward_map(jc.rewards.shaped)
    with pytest.raises(ValueError, match="reach must lie in"):
        jc.viz.reward_map(circle(), reach=0)
