import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat._xla import blocks
from tests.helpers import FIGHTS, KEY, STEPS, circle, compilations, standard_rollout, types


def spread(shared, keys, rows):
    return shared * keys[:, 0], jnp.arange(rows)[:, None] + keys[:, 1].astype(int)


def numbered(count):
    return np.arange(2 * count, dtype=np.uint32).reshape(count, 2)


@pytest.mark.parametrize(("count", "cores"), [(1, 4), (255, 2), (257, 2), (1031, 1), (4099, 3)])
def test_every_fight_lands_in_its_place(count, cores, monkeypatch):
    monkeypatch.setattr(blocks, "cores", lambda: cores)
    keys = numbered(count)
    first, second = blocks.in_blocks(spread, 2, keys, axes=(0, 1), rows=3)
    np.testing.assert_array_equal(first, 2 * keys[:, 0])
    np.testing.assert_array_equal(second, np.arange(3)[:, None] + keys[:, 1])


def test_threads_keep_the_callers_settings_and_trace_nothing(monkeypatch):
    monkeypatch.setattr(blocks, "cores", lambda: 2)
    keys = numbered(2000)
    with jax.enable_x64(), jax.default_matmul_precision("highest"), compilations() as compiled:
        first, _ = blocks.in_blocks(spread, 1 + 1e-12, keys, axes=(0, 1), rows=3)
        np.testing.assert_array_equal(first, (1 + 1e-12) * keys[:, 0])
    assert len(compiled) == 1


@pytest.mark.optimised
def test_a_rollout_in_blocks_is_the_rollout_in_one_piece(monkeypatch):
    whole = standard_rollout()
    monkeypatch.setattr(blocks, "cores", lambda: 3)
    monkeypatch.setattr(blocks, "MIN_BLOCK", 8)  # three blocks of 22, which overlap
    blocked = jc.rollout(circle(), "expert", KEY, FIGHTS, STEPS)
    assert types(jax.tree.leaves(blocked)) == types(jax.tree.leaves(whole))
    np.testing.assert_allclose(blocked.obs[:20], whole.obs[:20], atol=1e-3)
    assert np.mean(np.asarray(blocked.outcome) != np.asarray(whole.outcome)) < 1e-3


def test_totals_flown_in_tiles_are_those_of_the_record():
    env, key = jc.make("circle-v0"), jax.random.key(3)
    tiled, whole = (jc.rollout(env, "expert", key, 4096, 60, record) for record in (False, True))
    np.testing.assert_allclose(tiled.totals.reward, whole.reward.sum(0), atol=1e-2)
    np.testing.assert_allclose(tiled.last.obs, whole.obs[-1], atol=1e-3)
