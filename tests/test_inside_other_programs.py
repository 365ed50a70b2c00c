"""JAX's settings and devices, as users' own programs set them."""

import types

import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.checks import require_memory
from tests.training.helpers import assert_identical, short, train
from tests.training.test_sharding import finish, start

_UNDER_A_MESH = """
import jax, numpy, jaxcombat as jc
from tests.training.helpers import short, train

def use(mesh):
    with jax.set_mesh(mesh):
        env, pilot = short(), jc.pretrained("circle-v0")
        fights = jc.rollout(env, pilot, jax.random.key(0), 3, 15)
        return (
            *(jc.evaluate(pilot, env, episodes).returns for episodes in (8, 1024)),
            fights.episode().opponent_terms["angle"],
            jc.tournament(["expert", pilot], env, 4).outcomes,
            env.step(env.reset(jax.random.key(0))[0], numpy.zeros(3))[1].obs,
            jc.adapters.GymnasiumEnv(env).reset(seed=0)[0],
            train(env, steps=160).metrics[-1]["return"],
        )

for plain, meshed in zip(use(None), use(jax.make_mesh((2,), ("mine",))), strict=True):
    numpy.testing.assert_allclose(plain, meshed, atol=1e-3)
"""


def test_a_users_mesh_changes_nothing():
    finish(start(_UNDER_A_MESH, 2))


class Keyed:
    def init(self, key):
        return key

    def score(self, key, t):
        key, draw = jax.random.split(key)
        return key, jax.random.uniform(draw)


def test_another_default_kind_of_key_trains_the_same_run_and_resumes_it(tmp_path):
    usual = train(short(reward=Keyed()), steps=320)
    train(short(reward=Keyed()), steps=160, out=tmp_path)
    with jax.default_prng_impl("rbg"):
        env = short(reward=Keyed())
        run = train(env, steps=320, out=tmp_path)
        fights = jc.rollout(env, run, jax.random.key(1), 4, 15)
        np.testing.assert_allclose(jc.evaluate(run, env, 4, 1).returns, fights.reward.sum(0), 1e-5)
        assert fights.episode(1).length == 15
    assert_identical(run.last_policy, usual.last_policy)


@pytest.mark.parametrize("statistics", [None, {}, {"bytes_limit": 0}, {"bytes_in_use": 5}])
def test_a_gpu_that_states_no_limit_refuses_nothing(statistics, monkeypatch):
    device = types.SimpleNamespace(memory_stats=lambda: statistics)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    require_memory("This", 10**9, "")
    statistics = {"bytes_limit": 10**8}
    with pytest.raises(MemoryError, match=r"has 0\.1 GB"):
        require_memory("This", 10**9, "")
