import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxcombat as jc
from jaxcombat._xla import hints
from jaxcombat._xla.hints import as_one_kernel, map_candidates, once, operations
from jaxcombat._xla.programs import program
from jaxcombat._xla.streams import hashed_key
from jaxcombat.arena import evaluation
from jaxcombat.training.batches import Programs
from jaxcombat.training.plan import make_plan
from tests.own_parts import TOGETHER

pytestmark = pytest.mark.optimised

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
    assert (operations(jax.make_jaxpr(function)(x).jaxpr) <= hints.PLAIN) == plain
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


on_a_tested_cpu = pytest.mark.skipif(
    jax.default_backend() != "cpu" or jax.__version__ not in hints.TESTED_RELEASES,
    reason="the hints are off",
)


def compiled_text(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    return traced.lower().compile(hints.compiler_options(traced.jaxpr.jaxpr)).as_text()


@on_a_tested_cpu
def test_once_stops_xla_from_repeating_work():
    def copies(keep):
        def fan_out(x):
            shared = keep(jnp.floor(x * x + 1))
            return shared + 1, shared * 3, shared - x

        return compiled_text(fan_out, jnp.ones(256)).count(" floor(")

    assert (copies(lambda value: value), copies(once)) == (3, 1)


def is_one_kernel(function, *arguments):
    """Whether the program's loop lies inside a call that XLA compiles to one native function."""
    entry = compiled_text(function, *arguments).partition("\nENTRY ")[2]
    return bool(re.search(r" call\(.*xla_cpu_small_call", entry)) and " while(" not in entry


@on_a_tested_cpu
def test_a_whole_evaluation_becomes_one_kernel_but_not_on_an_untested_release(monkeypatch):
    env = jc.make("circle-v0", deviations=None)
    inputs = (env, env.opponent), np.zeros((256, 2), np.uint32)
    assert is_one_kernel(lambda *inputs: as_one_kernel(evaluation._episodes, *inputs), *inputs)
    monkeypatch.setattr(jax, "__version__", "0.99.0")
    assert not is_one_kernel(lambda *inputs: as_one_kernel(evaluation._episodes, *inputs), *inputs)
    assert hints.compiler_options(jax.make_jaxpr(jnp.sin)(1.0).jaxpr) == {}


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))


def every_operation(x):
    """Of x [263, 48] in (0, 1): long enough for vectors, and with a remainder."""
    y, whole = x[::-1], (x * 1000).astype(jnp.int32)
    bits, index = lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}"), whole[:, 0] % 263
    keys = jax.random.split(jax.random.fold_in(hashed_key(jax.random.key(0)), whole[0, 0]))
    unary = "abs cos exp expm1 floor log log1p sign sin sqrt square tan tanh negative isfinite"
    binary = "add subtract multiply divide power maximum minimum equal not_equal less greater"
    binary += " less_equal greater_equal"
    return (
        [getattr(jnp, name)(3 * x) for name in unary.split()],
        [getattr(jnp, name)(x, y) for name in binary.split()],
        [f(x, 0) for f in (jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.cumsum)],
        [f(x, 1) for f in (jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.argmin)],
        [(x > 0.01).all(1), (x > 0.99).any(0), ~((bits >> 3 & bits << 2) | bits ^ 5), whole % 7],
        [lax.logistic(x), lax.rsqrt(x), lax.erf_inv(x), lax.clamp(y / 2, x, y), x**3, doubled(x)],
        [
            x.T @ y,
            jnp.concatenate([x, y]),
            jnp.stack([x, y]),
            jnp.unstack(x[:2]),
            jnp.split(x, 2, 1),
        ],
        [x[index], x.at[index].add(y), x.at[jnp.arange(263)[::-1]].set(x), jnp.pad(x, 1), x[0, 1]],
        [lax.dynamic_update_slice(x, lax.dynamic_slice(y, index[:2], (9, 9)), index[2:4])],
        [jax.grad(lambda x: jnp.tanh(x).sum())(x)],
        [jax.grad(lambda x: (jax.nn.relu(x - 0.5) * x + lax.stop_gradient(x)).sum())(x)],
        [
            lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
            lax.fori_loop(0, index[0], lambda _, v: v + 1, x),
        ],
        [lax.scan(lambda total, row: (total + row, total), x[0], x), once(x).reshape(-1)],
        [map_candidates(jnp.multiply, x[0], x[1, 0]), as_one_kernel(jnp.cos, x), jax.nn.relu(x)],
        [jax.random.bits(keys[0], x.shape, jnp.uint32), jax.random.key_data(keys), jnp.copy(x)],
    )


@on_a_tested_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_operation_that_may_be_wide_agrees_with_its_narrow_form(dtype):
    x = np.random.default_rng(0).uniform(0.005, 0.995, (263, 48)).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        traced = jax.jit(every_operation).trace(x)
        absent = {"one_minus_square"} if jax.__version__ == "0.10.2" else set()  # tanh's slope
        assert hints.RIGHT_WHEN_WIDE - operations(traced.jaxpr.jaxpr) == absent
        options = hints.compiler_options(jax.make_jaxpr(jnp.sin)(1.0).jaxpr)
        narrow = traced.lower().compile(options | {"xla_cpu_prefer_vector_width": 256})(x)
        wide = traced.lower().compile(options)(x)
    assert options["xla_cpu_prefer_vector_width"] == 512
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=2e-5), wide, narrow)


@pytest.mark.parametrize("name", ["arctan", "arcsin", "arccos", "sinh", "cosh", "cbrt"])
def test_any_other_operation_is_compiled_narrow(name):
    """With wide vectors XLA has got `arctan` wrong, though only for arrays as long as these."""
    function, x = getattr(jnp, name), np.linspace(0.05, 0.95, 263, dtype=np.float32)
    options = hints.compiler_options(jax.make_jaxpr(function)(x).jaxpr)
    assert "xla_cpu_prefer_vector_width" not in options
    np.testing.assert_allclose(program(function, x)(x), getattr(np, name)(x), 1e-5)


@pytest.mark.parametrize("learner", ["ppo", "td3-lstm", "dqn"])
def test_default_training_is_made_of_operations_that_may_be_wide(learner):
    env = jc.make("genetic-v0", actions="manoeuvres" if learner == "dqn" else "continuous")
    traced = Programs([make_plan(learner, env, 0, {})]).trace_chunk()
    assert operations(traced.jaxpr.jaxpr) - hints.RIGHT_WHEN_WIDE == set()


@pytest.mark.parametrize("parts", [TOGETHER, {"reward": jc.rewards.add("shaped", old="situation")}])
def test_users_parts_of_plain_arithmetic_keep_the_one_kernel(parts):
    env = jc.make("circle-v0", **parts)
    traced = jax.make_jaxpr(evaluation._episodes)((env, env.opponent), np.zeros((4, 2), np.uint32))
    assert operations(traced.jaxpr) - hints.PLAIN == set()
