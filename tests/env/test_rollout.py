import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.training.api import shipped_run
from tests.helpers import (
    FAR,
    FIGHTS,
    KEY,
    OWN,
    STEPS,
    assert_close,
    calm,
    circle,
    compilations,
    holding,
    standard_rollout,
)


def test_arrays_are_steps_by_fights():
    fights = standard_rollout()
    assert fights.obs.shape == (STEPS, FIGHTS, len(circle().observation_names))
    for array in (fights.reward, fights.outcome, fights.terminated, fights.truncated, fights.own.z):
        assert array.shape == (STEPS, FIGHTS)


def test_it_is_a_plain_vmapped_scan_of_reset_and_step():
    """With short episodes, since rounding errors grow without bound in a long fight."""
    env, action = circle().replace(episode_steps=7), jnp.array([0.3, 0.5, 0.25])

    def one_fight(key):
        state, _ = env.reset(key)
        return jax.lax.scan(lambda s, _: env.step_and_reset(s, action), state, length=20)[1]

    plain = jax.jit(jax.vmap(one_fight, out_axes=1))(jax.random.split(KEY, 5))
    fights = jc.rollout(env, lambda key, fight: jc.Loads(0.95, 4.0, 2.0), KEY, 5, 20)
    assert np.count_nonzero(fights.truncated) == 2 * 5
    assert_close({name: getattr(fights, name) for name in vars(plain)}, vars(plain), 2e-4)


def test_totals_and_the_last_timestep_need_no_record():
    recorded = standard_rollout()
    brief = jc.rollout(circle(), "expert", KEY, FIGHTS, STEPS, record=False)
    counts = {
        name: (np.asarray(recorded.outcome) == jc.Outcome[name]).sum(0)
        for name in brief.totals.outcomes
    }
    assert counts["WIN"].sum() > FIGHTS / 2
    for fights in (recorded, brief):
        assert_close(fights.totals.outcomes, counts, 0)
        assert_close(fights.totals.reward, np.sum(recorded.reward, 0), 1e-2)
        assert_close(fights.last.obs, np.asarray(recorded.obs)[-1], 1e-2)
    with pytest.raises(AttributeError, match="record=True"):
        _ = brief.reward


def test_without_a_record_memory_does_not_grow_with_the_steps():
    def size(num_steps):
        program = jax.jit(lambda key: jc.rollout(env, "straight", key, 16, num_steps, False).totals)
        used = program.lower(KEY).compile().memory_analysis()
        return used.temp_size_in_bytes + used.output_size_in_bytes

    env = calm()
    assert size(10**8) < 100_000


def test_each_reset_draws_a_new_start_and_no_two_fights_share_draws():
    fights = jc.rollout(circle().replace(episode_steps=1), "expert", KEY, FIGHTS, STEPS)
    starts = np.stack([fights.own.z, fights.opponent.x], -1).reshape(-1, 2)
    assert len(np.unique(starts, axis=0)) == STEPS * FIGHTS


def test_fights_at_one_height_part_by_their_own_deviations():
    start = jc.starts.RandomStart(5000, 5000, 3000, 3000, 0, 250, 250)
    heights = np.asarray(
        jc.rollout(circle().replace(start=start), "expert", KEY, FIGHTS, STEPS).opponent.z
    )
    jolts = np.diff(heights[:40], axis=0)
    assert len(np.unique(jolts, axis=1).T) == FIGHTS
    assert abs(np.corrcoef(jolts.T)[np.triu_indices(FIGHTS, 1)].mean()) < 0.02


def test_it_compiles_once_for_a_set_of_shapes():
    standard_rollout()
    env, key = jc.make("circle-v0", range=800.0), jax.random.key(1)
    with compilations() as compiled:
        fights = jc.rollout(env, jc.pilots.Expert(floor=2000.0), key, FIGHTS, STEPS)
    assert compiled == []
    assert not np.array_equal(fights.reward, standard_rollout().reward)


def test_jit_vmap_and_grad_work_around_it():
    base = calm(reward=lambda t: t.own.speed - t.before.own.speed)

    def gain(nx, time_step):
        def pilot(key, fight):
            return jc.Controls(nx, 1.0, 0.0)

        return jc.rollout(base.replace(time_step=time_step), pilot, KEY, 3, 4).reward.sum()

    nx, time_step = np.array([0.5, -0.25]), np.array([0.25, 0.1])
    gains, slopes = jax.jit(jax.vmap(jax.value_and_grad(gain)))(nx, time_step)
    np.testing.assert_allclose(slopes, 3 * 4 * 9.81 * time_step, rtol=1e-5)
    np.testing.assert_allclose(gains, nx * slopes, rtol=1e-4)


@pytest.mark.parametrize("opponent", ["greedy", jc.pilots.Genetic(population=4, generations=2)])
def test_searching_opponents_can_be_vmapped_and_differentiated(opponent):
    base = calm(opponent=opponent)

    def total(max_nz):
        fights = jc.rollout(base.replace(max_nz=max_nz), holding((0, 9, 0)), KEY, 3, 2, False)
        return fights.totals.reward.sum()

    assert jax.eval_shape(jax.vmap(jax.grad(total)), np.array([4.0, 8.0])).shape == (2,)


def test_an_old_style_key_gives_the_same_fights():
    fights = jc.rollout(circle(), "expert", jax.random.PRNGKey(0), FIGHTS, STEPS)
    np.testing.assert_array_equal(fights.reward, standard_rollout().reward)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"num_envs": 0}, ValueError, "num_envs"),
        ({"num_steps": 1e3}, TypeError, "num_steps must be a whole number"),
        ({"key": 0}, TypeError, r"jax\.random\.key"),
        ({"pilot": "expret"}, ValueError, "Did you mean 'expert'"),
        ({"env": "circle-v0"}, TypeError, "make"),
        ({"num_envs": 10**6, "num_steps": 10**6}, MemoryError, r"about [\d,.]+ GB.*record=False"),
    ],
)
def test_a_bad_request_is_refused_before_anything_compiles(change, error, message):
    request = {"env": circle(), "pilot": "expert", "key": KEY, "num_envs": 1, "num_steps": 1}
    standard_rollout()
    with compilations() as compiled, pytest.raises(error, match=message):
        jc.rollout(**request | change)
    assert compiled == []


@pytest.mark.optimised
def test_long_sums_do_not_drift():
    steps = 2_000_000  # a plain sum in float32 is 4% off by then
    env = calm(reward=lambda t: 0.1, episode_steps=steps, start=(OWN, FAR))
    total = jc.rollout(env, "straight", KEY, 1, steps, record=False).totals.reward[0]
    report = jc.evaluate("straight", env, 1)
    np.testing.assert_allclose([total, *report.returns, *report.opponent_returns], steps / 10, 1e-6)


def test_a_run_stands_for_its_policy():
    run = shipped_run("circle-v0")
    env = circle().replace(opponent=run, episode_steps=3)
    assert_close(env.opponent, run.policy, 0)
    assert_close(*(jc.rollout(env, pilot, KEY, 2, 3).obs for pilot in (run, run.policy)), 0)
    assert jc.tournament([run, [run, "circle"]], env, 2).names == ("policy", "policy,circle")
    with pytest.raises(ValueError, match="needs the inputs"):
        jc.evaluate(run, jc.make("fog-v0"))
