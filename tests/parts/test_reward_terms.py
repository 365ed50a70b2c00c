import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.rewards import add, potential, shaping, weighted
from tests.helpers import AHEAD, FAR, KEY, LEVEL, OWN, calm, compilations, fly
from tests.training.helpers import assert_identical, contents, short, train


def height(t):
    return t.own.z / 1000


def nearness(fight):
    return -fight.geometry.distance / 100


def terms(reward):
    """Of one level step, 600 m behind the opponent, at 5,000 m and with the lock just begun."""
    _, (timestep,) = fly(calm(reward=reward), OWN, AHEAD, [LEVEL])
    assert timestep.reward == pytest.approx(sum(timestep.terms.values()))
    return pytest.approx(jax.tree.map(float, timestep.terms), abs=1e-4)


def test_weights_multiply_and_sums_keep_every_term():
    reward = add(
        weighted("situation", 2, zone=-0.1),
        weighted(height, 3),
        height_again=height,
        old=weighted("shaped", lock=4),
    )
    assert terms(reward) == {
        **{"angle": 2, "zone": -1, "safety": 0, "height": 15, "height_again": 5},
        **{"old.angle": 0, "old.distance": 0, "old.lock": 8, "old.outcome": 0},
    }


def test_an_environments_reward_can_be_weighted_again():
    assert terms(weighted(calm(reward=weighted(height, 3)).reward, 0.5)) == {"height": 7.5}


@pytest.mark.parametrize(("opponent", "ending"), [(AHEAD, "WIN"), (FAR, "TIMEOUT")])
def test_shaping_adds_up_to_the_potentials_at_the_ends(opponent, ending):
    env = calm(reward=shaping(nearness, 0.9), episode_steps=20)
    state, timesteps = fly(env, OWN, opponent, [(1.0, 1.0, 0.0)] * 20, until_done=True)
    assert timesteps[-1].outcome == jc.Outcome[ending]
    first = -np.linalg.norm(np.subtract(OWN, opponent)[:3]) / 100
    last = -np.linalg.norm(np.subtract(state.own, state.opponent)[:3]) / 100
    expected = (0.9**20 * last if ending == "TIMEOUT" else 0) - first
    total = sum(0.9**step * timestep.reward for step, timestep in enumerate(timesteps))
    assert total == pytest.approx(expected, rel=1e-5)


def test_all_weightings_have_one_structure_and_compile_once():
    def env(discount, *overall, **weights):
        parts = weighted("situation", *overall, **weights), shaping(potential, discount)
        return calm(reward=add(parts[0], guide=parts[1]))

    def zone(env):
        return fly(env, OWN, AHEAD, [LEVEL])[1][0].terms["zone"]

    envs = env(0.9), env(1, zone=2), env(0.5, 3, angle=0.0), env(0.9, zone=np.float64(-1))
    assert len({jax.tree.structure(each) for each in envs}) == 1
    zone(envs[0])
    with compilations() as compiled:
        assert [zone(each) for each in (*envs, env(0.7, zone=4))] == [5, 10, 15, -5, 20]
    assert compiled == []


def test_weights_sweep_under_vmap_and_grad():
    def reward(weight):
        env = calm().replace(reward=add(weighted("situation", zone=weight), height))
        return env.step(env.reset(KEY, start=(OWN, AHEAD))[0], jnp.array(LEVEL))[1].reward

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(reward)))(jnp.array([0.0, 1.0, -2.0]))
    np.testing.assert_allclose(values, [6, 11, -4], atol=1e-4)
    np.testing.assert_allclose(slopes, 5)


def test_an_edited_global_takes_effect_inside_a_combination():
    values = {"first": 1.0}
    reward = weighted(lambda t: dict(values), 2)
    values["first"] = 4.0
    assert terms(reward) == {"first": 8}
    values["second"] = 1.0
    with pytest.raises(TypeError, match="Call weighted again"):
        calm(reward=reward)


def test_a_run_saves_resumes_and_notices_a_changed_weight(tmp_path):
    def reward(weight=0.002):
        return add(weighted("shaped", lock=2), weighted(height, weight))

    train(short(reward=reward()), out=tmp_path, steps=160)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="reward gives other values"):
        train(short(reward=reward(0.003)), out=tmp_path, steps=320)
    assert contents(tmp_path) == before
    resumed = jc.load(tmp_path, reward=reward()).resume(320, progress=False)
    whole = train(short(reward=reward()), steps=320)
    assert_identical(resumed.last_policy, whole.last_policy)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: weighted("shaped", angel=2), ValueError, "Did you mean 'angle'"),
        (lambda: weighted("shapd"), ValueError, "Did you mean 'shaped'"),
        (lambda: weighted(2.0, height), TypeError, "name or a function"),
        (lambda: weighted(height, np.nan), ValueError, "weight must lie"),
        (lambda: weighted("shaped", lock=[1, 2]), ValueError, "jax.vmap"),
        (lambda: add(), TypeError, "at least one"),
        (lambda: calm(reward=add("shaped", "situation")), TypeError, "a term 'angle'.*keyword"),
        (lambda: shaping(nearness, 1.5), ValueError, "discount"),
        (lambda: shaping("shaped", 0.9), TypeError, "function of a fight"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
