import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcombat._xla.hints import OutermostJit, as_one_kernel, is_plain, map_candidates, once

ODD_FLOATS = [0.0, -0.0, 1.5, np.inf, -np.inf, np.nan, 1e-40]


@pytest.mark.parametrize("x64", [False, True])
def test_once_keeps_every_bit_of_every_type(x64):
    floats = [np.float16, jnp.bfloat16, np.float32, np.complex64, *[np.float64] * x64]
    integers = [bool, np.int8, np.uint8, np.int32, np.uint32, *[np.int64] * x64]
    values = [np.array(ODD_FLOATS).astype(dtype) for dtype in floats]
    values += [np.array([0, 1, -1, 2**31]).astype(dtype) for dtype in integers]
    values.append(np.zeros((0, 3), np.float32))
    with jax.enable_x64(x64):
        for result, value in zip(jax.jit(once)(values), values, strict=True):
            assert (result.dtype, result.shape) == (value.dtype, value.shape)
            assert np.asarray(result).tobytes() == value.tobytes()


def test_once_keeps_keys():
    assert jax.jit(once)(jax.random.key(3)) == jax.random.key(3)


def test_once_is_the_identity_under_transformations():
    def cube(x):
        return once(x * x) * x

    derivatives = jax.vmap(lambda x: (jax.grad(cube)(x), jax.jacfwd(jax.grad(cube))(x)))
    np.testing.assert_array_equal(jax.jit(derivatives)(np.array([1.0, 2.0])), [[3, 12], [6, 12]])


def looped(body):
    return lambda x: jax.lax.scan(lambda x, _: (body(x), x[0]), x, length=3)


@pytest.mark.parametrize(
    ("body", "plain"),
    [
        (lambda x: jnp.sin(x) * 2, True),
        (lambda x: x.T + x.argmax(0) + (x > 0.5).any(1), True),
        (lambda x: x / x.sum(0), False),
        (lambda x: x.max(1) - x.min(0) * x, False),
        (lambda x: jnp.sort(x) * 2, False),
        (lambda x: jnp.tanh(x @ x), False),
        (lambda x: jax.lax.cond(x[0, 0] > 0, jnp.sort, jnp.sin, x), False),
    ],
)
def test_one_kernel_changes_no_result(body, plain):
    x = np.random.default_rng(0).uniform(size=(128, 128)).astype(np.float32)
    function = looped(body)
    assert is_plain(jax.make_jaxpr(function)(x).jaxpr) == plain
    fused = jax.jit(lambda x: as_one_kernel(function, x))(x)
    for actual, expected in zip(fused, jax.jit(function)(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("axes", [None, (0, 0), (None, 0), (0, None)])
def test_map_candidates_is_a_vmap(axes):
    def both(candidates, shift):
        mapped = map_candidates(lambda shift, x: (x + shift, x * x), candidates, shift)
        return mapped, (candidates + shift, candidates * candidates)

    candidates, shifts = np.arange(15.0).reshape(3, 5), np.array([10.0, 20.0, 30.0])
    pairs = zip((candidates, shifts), axes or (None, None), strict=True)
    arguments = [values if axis == 0 else values[0] for values, axis in pairs]
    np.testing.assert_array_equal(*jax.jit(jax.vmap(both, axes) if axes else both)(*arguments))


def test_a_kernel_may_have_an_argument_that_xla_finds_unused():
    def forgets(start, count):
        _, history = jax.lax.scan(lambda old, _: (jnp.full(64, 2.0), old), start, length=5)
        return history[-1] + count * 0

    result = jax.jit(lambda *inputs: as_one_kernel(forgets, *inputs))(jnp.ones(64), jnp.arange(64))
    np.testing.assert_array_equal(result, 2.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "names", ["arctan", "tanh exp expm1 log log1p sin cos tan arcsin arccos sinh cosh sqrt cbrt"]
)
def test_the_compiler_options_leave_the_maths_right(names, dtype):
    """With wide vectors XLA has got `arctan` wrong, though only for arrays as long as these."""

    def compute(library, x):
        return [getattr(library, name)(x) for name in names.split()]

    x = np.linspace(0.05, 0.95, 263, dtype=dtype)
    with jax.enable_x64(dtype == np.float64):
        results = OutermostJit(lambda x: compute(jnp, x))(x)
    np.testing.assert_allclose(results, compute(np, x), 1e-5)
