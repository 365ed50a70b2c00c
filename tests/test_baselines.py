"""The benchmark's baselines must do the same work as the library."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from benchmarks.baselines import fused_kernel, scalar_loop, usual_jax, vector_loop
from benchmarks.throughput import deviation_law
from jaxcombat.game.step import step as game_step
from tests.helpers import KEY, circle, random_poses

STEPS, FIGHTS = 12, 512


def starts():
    poses = random_poses(256, spread=900.0)
    poses[:64, :, 2] = poses[:64, :, 2] / 10 - 400  # low enough to crash
    poses[64:128, :, 5] /= 30
    return poses.astype(np.float32)


@functools.cache
def flown_by_the_library():
    """Each step's inputs and results, [fights, steps, ...], so that errors cannot build up."""
    env, poses = circle(), starts()
    noise = np.random.default_rng(1).normal(size=(len(poses), STEPS, 2, 6))
    deviations = (noise * np.array(env.deviations.scale)).astype(np.float32)
    first_steps = np.where(np.arange(len(poses)) % 8, 0, 395).astype(np.int32)

    def one_fight(pose, deviations, first_step):
        def step(world, deviation):
            fight = env.view(world)
            _, own = jc.pilots.Expert().act((), KEY, fight)
            _, opponent = env.opponent.act(pose[1, 2], KEY, fight.swapped())
            sides = [jc.Aircraft(*side) for side in deviation]
            after, (t, _) = game_step(env, world, (own, opponent), sides)
            locks = jnp.array([fight.own_lock, fight.opponent_lock])
            aircraft = jnp.array([fight.own, fight.opponent])
            state = usual_jax.State(aircraft, locks, fight.step, pose[1, 2])
            return after, (state, (env.observation(t), sum(env.reward(t).values()), t.outcome))

        locks = {"own_lock": jnp.int32(7), "opponent_lock": jnp.int32(7), "step": first_step}
        return jax.lax.scan(step, env.reset(KEY, start=pose)[0].replace(**locks), deviations)[1]

    states, results = jax.jit(jax.vmap(one_fight))(poses, deviations, first_steps)
    flat = functools.partial(jax.tree.map, lambda array: np.concatenate(np.asarray(array)))
    return flat(states), flat(deviations), flat(results)


def usual_steps(states, deviations):
    return jax.jit(jax.vmap(usual_jax.step))(states, deviations)[1:]


def scalar_steps(states, deviations):
    obs, results = np.empty((len(deviations), 17), np.float32), []
    for index, (aircraft, locks, step, height) in enumerate(zip(*states, strict=True)):
        own, opponent = (scalar_loop.with_sines(*side) for side in aircraft)
        seen = scalar_loop.geometry(own, opponent)
        state = own, opponent, seen, *map(int, (*locks, step)), height
        # The Python original: compiling it apart from the loop would take many seconds.
        results.append(scalar_loop.step.py_func(state, deviations[index], obs[index])[1:])
    return obs, *zip(*results, strict=True)


def fused_steps(states, deviations):
    own, opponent = (fused_kernel.with_sines(*side) for side in states[0].transpose(1, 2, 0))
    state = own, opponent, fused_kernel.geometry(own, opponent), *states[1].T, *states[2:]
    _, obs, reward, outcome = jax.jit(fused_kernel.step)(state, deviations.transpose(1, 2, 0))
    return np.column_stack(obs), reward, outcome


@pytest.mark.parametrize("steps", [usual_steps, scalar_steps, fused_steps])
def test_a_baseline_takes_the_same_steps(steps):
    states, deviations, (obs, reward, outcome) = flown_by_the_library()
    assert set(outcome) == set(jc.Outcome)
    their_obs, their_reward, their_outcome = steps(states, deviations)
    np.testing.assert_array_equal(their_outcome, outcome)
    np.testing.assert_allclose(their_obs, obs, atol=2e-3)
    np.testing.assert_allclose(their_reward, reward, atol=2e-2)


def usual_rollout(law):
    return usual_jax.rollout(KEY, law, FIGHTS, 400)


def scalar_rollout(law):
    return scalar_loop.rollout(0, law, FIGHTS, 400)


def vector_rollout(law):
    if not shutil.which("gcc"):
        pytest.skip("needs GCC")
    return vector_loop.rollout(0, law, FIGHTS, 400)


def fused_rollout(law):
    return fused_kernel.rollout(fused_kernel.inputs(0, law, FIGHTS), 400)


def test_the_fused_kernel_lowers_to_one_call_for_a_gpu():
    pytest.importorskip("jax.experimental.pallas.triton", reason="jax 0.12 has no Triton backend")
    inputs = fused_kernel.inputs(0, deviation_law(circle()), FIGHTS)
    traced = fused_kernel.launch.trace(*inputs, num_steps=400, interpret=False)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call") == 1


@pytest.mark.parametrize("rollout", [usual_rollout, scalar_rollout, vector_rollout, fused_rollout])
def test_a_baseline_has_the_same_statistics(rollout):
    fights = jc.rollout(circle(), "expert", KEY, FIGHTS, 400, record=False)
    counts = [fights.totals.outcomes[ending.name] for ending in list(jc.Outcome)[1:]]
    ours = np.column_stack([fights.totals.reward, *counts, fights.last.obs])
    theirs = np.column_stack(rollout(deviation_law(circle())))
    error = np.sqrt((ours.var(0) + theirs.var(0)) / FIGHTS)
    assert ours[:, 1].mean() > 2  # wins, and so resets
    assert np.all(np.abs(ours.mean(0) - theirs.mean(0)) <= 4 * error)
    # The circle's pitch strays from level only by the deviations, so this tests their size.
    column = 7 + circle().observation_names.index("opponent_cos_pitch")
    pitches = (np.arccos(table[:, column].clip(max=1)).mean() for table in (theirs, ours))
    np.testing.assert_allclose(*pitches, rtol=0.25)
