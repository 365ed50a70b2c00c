import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat._xla import blocks as batches
from jaxcombat._xla.hints import PROGRAMS_KEPT
from tests.helpers import FIGHTS, KEY, STEPS, circle, compilations, standard_rollout, types


def spread(shared, fights, rows):
    return {"first": shared * fights, "second": jnp.arange(rows)[:, None] + fights}


@pytest.mark.parametrize(("count", "cores"), [(1, 4), (255, 2), (257, 2), (1031, 1), (4099, 3)])
def test_every_fight_lands_in_its_place(count, cores, monkeypatch):
    monkeypatch.setattr(batches, "_cores", lambda: cores)
    fights = np.arange(count, dtype=np.int32)
    results = batches.in_blocks(spread, 2, fights, axes={"first": 0, "second": 1}, rows=3)
    np.testing.assert_array_equal(results["first"], 2 * fights)
    np.testing.assert_array_equal(results["second"], np.arange(3)[:, None] + fights)


def test_threads_keep_x64(monkeypatch):
    monkeypatch.setattr(batches, "_cores", lambda: 2)
    fights = 1 + 1e-12 * np.arange(2000)
    with jax.enable_x64():
        results = batches.in_blocks(spread, 2.0, fights, axes={"first": 0, "second": 1}, rows=3)
        np.testing.assert_array_equal(results["first"], 2 * fights)


def test_a_rollout_in_blocks_is_the_rollout_in_one_piece(monkeypatch):
    whole = standard_rollout()
    monkeypatch.setattr(batches, "_cores", lambda: 3)
    monkeypatch.setattr(batches, "MIN_BLOCK", 8)  # three blocks of 22, which overlap
    blocked = jc.rollout(circle(), "expert", KEY, FIGHTS, STEPS)
    assert types(jax.tree.leaves(blocked)) == types(jax.tree.leaves(whole))
    np.testing.assert_allclose(blocked.obs[:20], whole.obs[:20], atol=1e-3)
    assert np.mean(np.asarray(blocked.outcome) != np.asarray(whole.outcome)) < 1e-3


def test_totals_flown_in_tiles_are_those_of_the_record():
    env, key = jc.make("circle-v0"), jax.random.key(3)
    tiled, whole = (jc.rollout(env, "expert", key, 4096, 60, record) for record in (False, True))
    np.testing.assert_allclose(tiled.totals.reward, whole.reward.sum(0), atol=1e-2)
    np.testing.assert_allclose(tiled.last.obs, whole.obs[-1], atol=1e-3)


def test_old_programs_are_let_go():
    def marked(shared, fights):
        return fights + next(iter(shared.values()))

    def compile_for(name):
        with compilations() as compiled:
            batches.in_blocks(marked, {name: np.int32(1)}, np.arange(2, dtype=np.int32))
        return compiled

    def programs():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    assert compile_for(0) and not compile_for(0)
    counts = [
        programs()
        for name in range(1, PROGRAMS_KEPT + 4)
        if compile_for(name) and name >= PROGRAMS_KEPT
    ]
    assert counts[-1] <= counts[0]
