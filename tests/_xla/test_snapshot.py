"""No stale code: an edit takes effect, and an unchanged function compiles nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxcombat as jc
from jaxcombat._xla.snapshot import snapshot
from tests.helpers import AHEAD, LEVEL, OWN, calm, compilations, fly

BONUS = 1.0
TABLE = np.ones(64, np.float32)


def bonus(t):
    return BONUS


def first_reward(env):
    return fly(env, OWN, AHEAD, [LEVEL])[1][0].reward


def test_an_edited_global_reaches_the_next_make_and_no_earlier_one(monkeypatch):
    before = calm(reward=bonus)
    assert first_reward(before) == 1
    with compilations() as compiled:
        assert first_reward(calm(reward=bonus)) == 1
    assert compiled == []
    monkeypatch.setitem(globals(), "BONUS", 2.0)
    with compilations() as compiled:
        assert (first_reward(calm(reward=bonus)), first_reward(before)) == (2, 1)
    assert compiled


def frozen(function):
    return snapshot("reward", function, lambda function, x: function(x), np.float32(1))


call = jax.jit(lambda function: function(np.float32(1)))


def test_the_least_change_of_a_number_counts(monkeypatch):
    def scaled(x):
        return BONUS * x

    for value in (1.0, float(np.nextafter(np.float32(1), 2))):
        monkeypatch.setitem(globals(), "BONUS", value)
        assert call(frozen(scaled)) == value


def summed(x):
    return jnp.sum(TABLE * x)


READERS = {
    "directly": summed,
    "in an inner jit": lambda x: jax.jit(lambda x: summed(x))(x),
    "in a branch": lambda x: jax.lax.cond(x > 0, lambda: summed(x), lambda: x),
    "in a jit in a loop": lambda x: jax.lax.fori_loop(
        0, 1, lambda _, x: jax.jit(lambda x: summed(x))(x), x
    ),
}


@pytest.mark.parametrize("where", READERS)
def test_an_edited_array_takes_effect(where, monkeypatch):
    for value in (1, 2):
        monkeypatch.setitem(globals(), "TABLE", np.full(64, value, np.float32))
        assert call(frozen(READERS[where])) == 64 * value
    with compilations() as compiled:
        call(frozen(READERS[where]))
    assert compiled == []


def test_writing_to_an_array_changes_no_earlier_snapshot(monkeypatch):
    room = np.ones(128, np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :][:64]  # which JAX would take without a copy
    monkeypatch.setitem(globals(), "TABLE", aligned)
    before = frozen(summed)
    aligned[:] = 2
    assert (call(before), call(frozen(summed))) == (64, 128)


def test_numbers_in_a_partial_compile_nothing():
    def scaled(factor, x):
        return factor * x

    assert call(frozen(Partial(scaled, 2.0))) == 2
    with compilations() as compiled:
        assert call(frozen(Partial(scaled, 3.0))) == 3
    assert compiled == []


@pytest.mark.parametrize(
    ("role", "part"),
    [
        ("opponent", lambda key, fight: jc.Controls(0.0, BONUS, 0.0)),
        ("start", lambda key: ((BONUS, *OWN[1:]), AHEAD)),
        ("observation", lambda fight: {"bonus": BONUS}),
        ("opponent", jc.Policy(lambda obs: BONUS * obs, ["ata", "aspect", "speed"], "continuous")),
    ],
)
def test_every_kind_of_part_is_traced_anew(role, part, monkeypatch):
    def program():
        return jax.tree.structure(calm(**{role: part}))

    before = program()
    assert program() == before
    monkeypatch.setitem(globals(), "BONUS", 2.0)
    assert program() != before
