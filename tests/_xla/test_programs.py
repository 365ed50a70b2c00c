"""Every caller's programs are let go, however they came to differ."""

import functools
import gc

import jax
import jax.extend
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxcombat as jc
from jaxcombat._xla import programs
from tests.helpers import KEY, calm, compilations

KEPT = 2


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(
        programs, "_cached", functools.lru_cache(KEPT)(programs._cached.__wrapped__)
    )
    gc.freeze()  # or each collection would search all that earlier tests have left
    yield
    gc.unfreeze()


def edited(number):
    return calm(reward=lambda t: number * t.own.z)


def doubled(x):
    return 2 * x


CALLERS = {
    "sizes": lambda n: programs.program(doubled, np.ones(n))(np.ones(n)),
    "sizes under a bare vmap": lambda n: jax.vmap(programs.jit(doubled))(np.ones(n)),
    "lengths of a rollout": lambda n: jc.rollout(calm(), "straight", KEY, 1, n, record=False),
    "maps of a reward": lambda n: jc.viz.reward_map(edited(n), Figure().add_subplot()),
    "adapters": lambda n: jc.adapters.GymnasiumEnv(edited(n)).reset(seed=0),
    "resets": lambda n: edited(n).reset(KEY),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_old_programs_are_let_go(caller):
    def alive_after(number):
        with compilations() as compiled:
            CALLERS[caller](number)
        assert compiled
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    counts = [alive_after(number) for number in range(2, KEPT + 4)]
    assert counts[-1] <= counts[-2] <= counts[-3]


def test_a_program_is_found_again_but_not_under_other_settings():
    def find():
        return programs.program(doubled, np.ones(3, np.float32))

    assert find() is find()
    first = find()
    with jax.default_matmul_precision("highest"):
        assert find() is not first
