"""Short fights as release 0.2.0 flew them. A change to any of them needs a new scenario version.

`fights.npz` holds what each of `CASES` returned in that release. Never regenerate it.
"""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcombat as jc

KEY = jax.random.key(11)
FIGHTS, STEPS = 4, 24
# Close enough for locks, and brief enough for several endings.
NEAR = {
    "start": jc.starts.RandomStart(min_distance=300, max_distance=900, height_difference=100),
    "cone": 1.2,
    "lock_steps": 3,
    "episode_steps": 10,
}
NOISY = {"sensor": jc.Sensor(20.0, 2.0, 0.01, 0.3)}
LIMITS = jc.RandomAirframe(jc.Airframe(max_nz=5.0), jc.Airframe(max_nz=9.0))


def actions(env, *batch):
    random = np.random.default_rng(0)
    if env.action_space.discrete:
        return random.integers(7, size=(STEPS, *batch))
    return random.uniform(-1, 1, (STEPS, *batch, 3)).astype(np.float32)


def flown(scenario, pilot, **settings):
    pilot = jc.pretrained(scenario) if pilot is None else pilot
    fights = jc.rollout(jc.make(scenario, **settings), pilot, KEY, FIGHTS, STEPS)
    names = "own", "opponent", "loads", "opponent_loads", "own_lock", "opponent_lock"
    return [getattr(fights, name) for name in (*names, "obs", "terms", "outcome")]


def stepped(space):
    env = jc.make("expert-v0", actions=space, **NEAR)
    state, timestep = env.reset(KEY)
    seen = [timestep.obs]
    for action in actions(env):
        state, timestep = env.step_and_reset(state, action)
        seen += [state.own, state.opponent_lock, timestep.obs, timestep.reward, timestep.outcome]
    return seen


def evaluated():
    report = jc.evaluate("expert", jc.make("circle-v0", **NEAR | NOISY), 16, 3)
    return report.outcomes, report.returns, report.opponent_returns, report.lengths


def tournament():
    env = jc.make("expert-v0", **NEAR | NOISY)
    return jc.tournament(["expert", "random", "circle"], env, 16).outcomes


def opponents_terms():
    env = jc.make("circle-v0", **NEAR)
    return jc.rollout(env, "expert", KEY, FIGHTS, STEPS).episode(1, 1).opponent_terms


def gymnasium():
    env = jc.make("expert-v0", **NEAR | NOISY)
    game = jc.adapters.GymnasiumEnv(env)
    seen = [game.reset(seed=5)]
    for action in actions(env):
        seen.append(game.step(action))
        if any(seen[-1][2:4]):
            seen.append(game.reset())
    return seen


def gymnasium_vector(mode):
    env = jc.make("expert-v0", **NEAR | NOISY)
    games = jc.adapters.GymnasiumVectorEnv(env, FIGHTS, mode)
    return games.reset(seed=5)[0], [games.step(action)[:4] for action in actions(env, FIGHTS)]


def stable_baselines():
    pytest.importorskip("stable_baselines3")
    env = jc.make("expert-v0", **NEAR | NOISY)
    games = jc.adapters.StableBaselinesVecEnv(env, FIGHTS)
    games.seed(5)
    return games.reset(), [games.step(action)[:3] for action in actions(env, FIGHTS)]


def pettingzoo():
    env = jc.make("expert-v0", **NEAR)
    duel = jc.adapters.PettingZooEnv(env)
    seen = [duel.reset(seed=5)]
    for pair in actions(env, 2):
        seen.append(duel.step(dict(zip(duel.agents, pair, strict=True))))
        if not duel.agents:
            seen.append(duel.reset())
    return seen


def gymnax():
    pytest.importorskip("gymnax")
    env = jc.make("expert-v0", **NEAR)
    pure = jc.adapters.GymnaxEnv(env)
    obs, state = pure.reset(KEY)
    seen = [obs]
    for key, action in zip(jax.random.split(KEY, STEPS), actions(env), strict=True):
        obs, state, *rest = pure.step(key, state, action)
        seen.append((obs, rest))
    return seen


def adversary():
    law = jc.make("circle-v0").deviations.replace(radius=2.0)
    return flown("circle-v0", "expert", deviations=jc.worst_case(law, lambda obs: -obs[4]), **NEAR)


case = functools.partial
CASES = {
    **{name: case(flown, name, None, episode_steps=16) for name in jc.SCENARIOS},
    **{name: case(flown, "circle-v0", name, **NEAR) for name in jc.pilots.PILOTS},
    **{name: case(stepped, name) for name in ("continuous", "manoeuvres", "controls")},
    **{name: case(gymnasium_vector, name) for name in ("NextStep", "SameStep")},
    "mix": case(flown, "circle-v0", "expert", opponent=["random", "circle"], **NEAR),
    "airframes": case(
        flown, "expert-v0", "expert", own_airframe=LIMITS, opponent_airframe=LIMITS, **NEAR | NOISY
    ),
    "rk4": case(flown, "circle-v0", "expert", integrator="rk4", reward="advantage", **NEAR),
    **{each.__name__: each for each in (evaluated, tournament, opponents_terms, adversary)},
    **{each.__name__: each for each in (gymnasium, stable_baselines, pettingzoo, gymnax)},
}


def numbers(name):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(CASES[name]())], dtype="f4")


with np.load(Path(__file__).parent / "fights.npz") as archive:
    PINNED = dict(archive)


@pytest.mark.parametrize("name", PINNED)
def test_fights_are_flown_as_they_were(name):
    np.testing.assert_allclose(numbers(name), PINNED[name], rtol=2e-4, atol=2e-3)
