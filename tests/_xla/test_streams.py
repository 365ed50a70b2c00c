import jax
import numpy as np
import pytest
from scipy import stats

from jaxcombat._xla.streams import Stream, hashed_key

COUNT = 2**16
NUMBERS = np.arange(COUNT, dtype=np.uint32)
ZEROS = np.zeros_like(NUMBERS)


@jax.jit
def draws(low, high, child, draw):
    stream = Stream(low, high).child(child)
    return stream, stream.bits(draw), stream.uniform(draw)


# Each changes one input by counting, which is the hardest case for a hash.
COUNTING = {
    name: [NUMBERS if index == place else ZEROS for index in range(4)]
    for place, name in enumerate(("low word", "high word", "child", "draw"))
}


@pytest.mark.parametrize("name", COUNTING)
def test_draws_are_uniform_and_serially_independent(name):
    _, bits, uniform = jax.device_get(draws(*COUNTING[name]))
    assert uniform.min() >= 0 and uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    ones = ((bits[:, None] >> np.arange(32)) & 1).mean(0)
    assert np.abs(ones - 0.5).max() < 4.5 * 0.5 / COUNT**0.5
    for lag in (1, 2, 3, 8, 16):
        pairs, *_ = np.histogram2d(uniform[lag:], uniform[:-lag], 16, [(0, 1)] * 2)
        assert stats.chisquare(pairs.ravel()).pvalue > 1e-4


def test_the_draws_of_one_stream_are_independent_across_streams():
    table = np.array([draws(NUMBERS, ZEROS, ZEROS, ZEROS + draw)[2] for draw in range(16)])
    assert np.abs(np.corrcoef(table) - np.eye(16)).max() < 4.5 / COUNT**0.5


def test_every_input_bit_reaches_every_output_bit():
    words = np.random.default_rng(0).integers(0, 2**32, (2, COUNT), dtype=np.uint32)
    place = NUMBERS % 64
    flips = np.where(place // 32 == np.arange(2)[:, None], np.uint32(1) << place % 32, 0)
    changed = np.asarray(draws(*words, ZEROS, ZEROS)[1] ^ draws(*words ^ flips, ZEROS, ZEROS)[1])
    rates = ((changed[:, None] >> np.arange(32)) & 1).reshape(-1, 64, 32).mean(0)
    assert np.abs(rates - 0.5).max() < 0.075


def test_a_million_streams_stay_distinct():
    """With 32 bits of identity, about 128 pairs of these would collide."""
    streams = [draws(NUMBERS, ZEROS, ZEROS + child, ZEROS)[0] for child in range(16)]
    low, high = np.array(streams, np.uint64).swapaxes(0, 1)
    assert len(np.unique(high << 32 | low)) == 2**20


@pytest.mark.parametrize("count", [1, 7, 256, 65_535, 65_536])
def test_an_integer_is_the_top_half_of_the_product(count):
    stream = Stream(np.uint32(1), np.uint32(2))
    bits = np.asarray(jax.jit(Stream.bits)(stream, NUMBERS), np.uint64)
    integers = jax.jit(Stream.integer)(stream, NUMBERS, count)
    np.testing.assert_array_equal(integers, bits * np.uint64(count) >> 32)


@pytest.mark.parametrize("count", [65_537, 10**7])
def test_large_integers_are_uniform_too(count):
    integers = np.asarray(Stream(np.uint32(1), np.uint32(2)).integer(NUMBERS, count, most=count))
    assert integers.min() >= 0 and integers.max() < count
    assert stats.kstest(integers / count, "uniform").pvalue > 1e-3


def test_a_stream_and_its_key_are_the_same_64_bits():
    key = jax.random.fold_in(jax.random.key(3), 4)
    assert Stream.of(key).key == key
    assert Stream.of(jax.random.key_data(key)) == Stream.of(key)


def test_a_batch_of_keys_is_refused():
    with pytest.raises(ValueError, match=r"one key.*jax\.vmap"):
        Stream.of(jax.random.split(jax.random.key(0)))


def test_jax_random_draws_from_a_quick_key_by_the_right_laws():
    keys = jax.random.split(jax.random.fold_in(hashed_key(jax.random.key(0)), 1), 16)
    table = np.asarray(jax.vmap(lambda key: jax.random.normal(key, (64, 256)).ravel())(keys))
    assert stats.kstest(table.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(table) - np.eye(16)).max() < 4.5 / table.shape[1] ** 0.5


@pytest.mark.parametrize("width", [8, 16, 32, 64])
def test_a_quick_key_fills_every_bit(width):
    with jax.enable_x64():
        bits = np.asarray(jax.random.bits(hashed_key(jax.random.key(0)), (COUNT,), f"uint{width}"))
    ones = np.unpackbits(bits.view(np.uint8)).reshape(COUNT, width)
    assert np.abs(np.cov(ones.T) * 4 - np.eye(width)).max() < 4.5 / COUNT**0.5
