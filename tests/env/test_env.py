import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from benchmarks import stress
from jaxcombat.game.step import Use, draws
from jaxcombat.pilots.base import Told
from jaxcombat.pilots.mix import Switch
from tests.helpers import (
    AHEAD,
    KEY,
    LEVEL,
    OWN,
    all_finite,
    calm,
    circle,
    compilations,
    fly,
    outcome_of,
    types,
)


@pytest.mark.parametrize(
    ("name", "x64"), [(name, x64) for name in jc.SCENARIOS for x64 in (False, True)]
)
def test_reset_and_step_agree_in_shape_dtype_and_weak_type(name, x64):
    with jax.enable_x64(x64):
        env = jc.make(name)
        action = 0 if env.action_space.discrete else np.zeros(3)
        first = jax.eval_shape(env.reset, KEY)
        assert jax.eval_shape(env.step_and_reset, first[0], action) == first
    assert first[1].obs.dtype == first[0].own.x.dtype == (np.float64 if x64 else np.float32)
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(first))


@pytest.mark.parametrize("x64", [False, True])
def test_a_given_start_has_the_same_types(x64):
    with jax.enable_x64(x64):
        given = calm().reset(KEY, start=(OWN, AHEAD))
        assert types(given) == types(calm().step(given[0], np.array(LEVEL)))
        assert jax.eval_shape(lambda: given) == jax.eval_shape(calm().reset, KEY)


@pytest.mark.parametrize("name", ["circle-v0", "head-on-v0"])
def test_a_float32_environment_stays_float32_under_x64(name):
    env = jc.make(name)
    with jax.enable_x64():
        action = 0 if env.action_space.discrete else np.zeros(3)
        first = jax.eval_shape(env.reset, KEY)
        assert jax.eval_shape(env.step_and_reset, first[0], action) == first
    assert first[1].obs.dtype == np.float32


def test_stepping_and_changing_numbers_trace_once():
    traces = []

    @jax.jit
    def step(env, state):
        traces.append(env)
        return env.step(state, jnp.zeros(3))[0]

    state, _ = circle().reset(KEY)
    changes = [
        {},
        {"range": 800},
        {"range": np.float64(900), "cone": jnp.asarray(0.4)},
        {"rule": "tail"},
        {"lock_steps": 4.0, "episode_steps": np.int64(9)},
        {"max_nz": 6, "time_step": 0.1},
        {"opponent": jc.pilots.Circle(load=5)},
        {"start": jc.starts.RandomStart(max_distance=3000)},
        {"deviations": circle().deviations.replace(radius=2)},
    ]
    for change in changes:
        state = step(circle().replace(**change), state)
    step(jc.make("circle-v0"), state)
    assert (len(traces), state.step) == (1, len(changes))


def test_built_in_parts_never_compile_twice():
    def use(env):
        env.step(env.reset(KEY)[0], np.zeros(3))

    use(circle().replace(range=700.0))
    with compilations() as compiled:
        use(jc.make("circle-v0", range=900.0))
    assert compiled == []


def test_replace_leaves_the_original_alone():
    assert (circle().replace(range=5.0).rule.range, circle().rule.range) == (5, 1000)
    with pytest.raises(AttributeError):
        circle().rule = None


def test_a_key_fixes_the_fight():
    def second_state(key):
        return circle().step(circle().reset(key)[0], np.zeros(3))[0].opponent

    assert second_state(jax.random.key(5)) == second_state(jax.random.key(5))
    assert second_state(jax.random.key(5)).x != second_state(jax.random.key(6)).x


def test_step_never_resets():
    state, timesteps = fly(calm(), OWN, AHEAD, [LEVEL] * 10)
    assert (state.step, state.own_lock, outcome_of(timesteps[-1])) == (10, 10, "WIN")


def test_step_and_reset_keeps_the_final_observation():
    before, _ = fly(calm(), OWN, AHEAD, [LEVEL] * 7)
    _, final = calm().step(before, np.array(LEVEL))
    state, timestep = calm().step_and_reset(before, np.array(LEVEL))
    assert outcome_of(timestep) == "WIN"
    np.testing.assert_allclose(timestep.obs, final.obs, atol=1e-6)
    assert (state.step, state.own_lock, state.own.y) == (0, 0, 0)


def test_no_two_fights_episodes_steps_seats_or_uses_share_a_key():
    env = circle()

    def keys(key):
        first = env.begin(key)
        return [
            draws(state.stream, use, seat, jnp.arange(-1, 50))
            for state in (first, env.restart(first, True))
            for use in Use
            for seat in ((0,) if use is Use.NEXT_EPISODE else (0, 1))
        ]

    # Consecutive seeds, which differ in a single bit or two.
    streams = jax.jit(jax.vmap(lambda seed: keys(jax.random.key(seed))))(np.arange(512))
    low, high = np.array(streams, np.uint64).swapaxes(0, 1)
    assert len(np.unique(high << 32 | low)) == low.size == 512 * 2 * (2 * len(Use) - 1) * 51


def test_numbers_can_be_vmapped():
    base = calm()

    def lock_after_one_step(reach, max_nz):
        env = base.replace(range=reach, max_nz=max_nz)
        state, _ = env.step(env.reset(KEY, start=(OWN, AHEAD))[0], jnp.array([0.0, 8.0, 0.0]))
        return state.own_lock, state.own.pitch

    locks, pitch = jax.jit(jax.vmap(lock_after_one_step))(
        np.array([500.0, 700]), np.array([2.0, 5])
    )
    np.testing.assert_array_equal(locks, [0, 1])
    np.testing.assert_allclose(pitch, 0.25 * 9.81 * np.array([1, 4]) / 250, rtol=1e-5)


UP = (0, 0, 5000, 250, 0, np.pi / 2)
SINGULAR = {
    "climbing vertically": (UP, AHEAD, (1, 0, 0)),
    "diving vertically": ((0, 0, 9000, 250, 0, -np.pi / 2), AHEAD, (0, 0, 0)),
    "banked at the vertical": (UP, (0, 0, 5600, 250, 0, np.pi / 2), (0, 8, 1)),
    "zero distance": (OWN, OWN, LEVEL),
    "exactly on the tail": (OWN, AHEAD, LEVEL),
    "exactly tailed": (AHEAD, OWN, LEVEL),
    "exactly head-on": (OWN, (0, 1000, 5000, 250, np.pi, 0), LEVEL),
    "ordinary": (OWN, (3000, 2000, 5500, 220, 1, 0.1), (0.5, 3, 0.8)),
}


def everything(env, start, controls):
    """A sum of all that 50 steps compute."""

    def step(state, _):
        state, ((t, _), _other) = env.play(state, [Told(jc.Controls(*controls))])
        rewards = [reward(t) for reward in jc.rewards.REWARDS.values()]
        return state, sum(jax.tree.leaves((rewards, env.features(state), t.controls)))

    state = env.begin(KEY, start=(jc.Aircraft(*start[0]), jc.Aircraft(*start[1])))
    return jax.lax.scan(step, state, length=50)[1].sum()


_value_and_gradient = jax.jit(jax.value_and_grad(everything, argnums=(1, 2)))


@pytest.mark.parametrize("opponent", ["straight", "expert"])
@pytest.mark.parametrize("pose", SINGULAR)
def test_gradients_through_50_steps_are_finite(pose, opponent):
    *start, controls = SINGULAR[pose]
    env = _both_opponents(opponent)
    _, gradient = _value_and_gradient(env, np.array(start, float), np.array(controls, float))
    assert all_finite(gradient)
    assert np.any(gradient[0]) and np.any(gradient[1])


@functools.cache
def _both_opponents(chosen):
    """One program for both."""
    pilots = tuple(calm(opponent=name).opponent for name in ("straight", "expert"))
    return calm(opponent=Switch(pilots, np.int32(chosen == "expert")))


def test_the_gradient_is_the_slope():
    *start, controls = (np.array(part, float) for part in SINGULAR["ordinary"])
    at = functools.partial(_value_and_gradient, _both_opponents("straight"), np.array(start))
    slopes = [(at(controls + h)[0] - at(controls - h)[0]) / 4e-3 for h in 2e-3 * np.eye(3)]
    np.testing.assert_allclose(at(controls)[1][1], slopes, rtol=0.03, atol=0.3)


def test_wild_controls_give_no_nan_or_infinity():
    row = stress.measure(stress.make(), fights=200)
    assert (row["fight-steps"], row["not finite"]) == (200_000, 0)
    assert min(row[ending] for ending in ("WIN", "LOSS", "CRASH", "OPPONENT_CRASH")) > 0


def test_the_stress_check_can_fail():
    env = stress.make()
    poisoned = env.deviations.replace(samples=env.deviations.samples.at[0, 0].set(np.inf))
    assert stress.measure(env.replace(deviations=poisoned), fights=200)["not finite"] > 0
