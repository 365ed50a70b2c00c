import jax
import numpy as np

from jaxcombat._xla.numerics import angle_from, length, sin_cos, wrap
from tests.helpers import all_finite, angle_between

ANGLES = np.linspace(-20, 20, 100_001, dtype=np.float32)


def test_sines_match_numpy():
    exact = np.sin(ANGLES.astype(float)), np.cos(ANGLES.astype(float))
    np.testing.assert_allclose(sin_cos(ANGLES), exact, rtol=0, atol=1e-6)


def test_angles_match_numpy():
    along, across = np.cos(ANGLES), np.abs(np.sin(ANGLES))
    exact = np.arctan2(across.astype(float), along.astype(float))
    np.testing.assert_allclose(angle_from(along, across), exact, rtol=0, atol=1e-6)


def test_small_angles_keep_their_digits():
    small = np.geomspace(1e-9, 1e-2, len(ANGLES), dtype=np.float32)
    angles = angle_from(np.ones_like(small), small)
    np.testing.assert_allclose(angles, np.arctan(small), rtol=1e-6)


def test_wrapping_keeps_the_direction():
    wrapped = np.asarray(jax.jit(wrap)(ANGLES))
    assert np.abs(wrapped).max() <= np.pi + 1e-6
    assert angle_between(wrapped.astype(float), ANGLES).max() < 3e-6


def test_gradients_at_the_origin_are_finite():
    gradient = jax.jit(jax.grad(lambda v: length(*v) + angle_from(v[0], length(*v[1:]))))
    assert all_finite(gradient((0.0, 0.0, 0.0)))
