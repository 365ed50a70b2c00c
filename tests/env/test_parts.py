"""Users' own rewards, observations and pilots."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxcombat as jc
from tests.helpers import AHEAD, KEY, LEVEL, OWN, assert_close, calm, circle, fly


def test_a_reward_sees_the_whole_transition_and_names_its_terms():
    def stay_high(t):
        return {
            **jc.rewards.shaped(t),
            "climb": 0.002 * (t.own.z - t.before.own.z),
            "effort": -t.controls.nz,
            "held": t.own_lock - t.opponent_lock + t.step,
            "near": t.geometry.distance < t.rule.range,
            "won": t.outcome == jc.Outcome.WIN,
        }

    climbing = (0, 0, 5000, 250, 0, 0.1)
    _, [custom] = fly(calm(reward=stay_high), climbing, AHEAD, [(0.0, 20.0, 0.0)])
    _, [plain] = fly(calm(), climbing, AHEAD, [(0.0, 20.0, 0.0)])
    added = {"climb": 0.125 * math.sin(0.1), "effort": -8, "held": 2, "near": 1, "won": 0}
    assert_close(custom.terms, plain.terms | added, 1e-4)
    assert custom.reward == pytest.approx(plain.reward + sum(added.values()), abs=1e-4)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda t: jnp.stack([t.own.x, t.own.y]), r"shape \(2,\), but must be a scalar"),
        (lambda t: {"far": jnp.ones(1)}, "'far' has shape"),
        (lambda t: 1.0 if t.own.z > 0 else 0.0, "cannot be traced.*jnp.where"),
        (lambda t: math.cos(t.own.pitch), "cannot be traced"),
        (lambda t: np.cos(t.own.pitch), "cannot be traced"),
        (lambda t: t.own.altitude, "altitude"),
        (lambda t: None, "returned None"),
        (lambda t: {}, "empty"),
        (lambda t: {"shaped": jc.rewards.shaped(t)}, "flat dict"),
        (lambda state, action: 0.0, "missing 1 required"),
    ],
)
def test_a_bad_reward_is_refused_by_make(reward, message):
    with pytest.raises(TypeError, match=f"reward '<lambda>'.*{message}"):
        calm(reward=reward)


def two_features(fight):
    return {"z": fight.own.z / 1000, "gap": fight.geometry.distance}


@pytest.mark.parametrize(
    ("observation", "names", "obs"),
    [
        (["height", "y", "ata"], ("height", "y", "ata"), (-0.25, 0, -1)),
        (two_features, ("z", "gap"), (5, 600)),
        (jc.observations.Observation(("gap",), two_features), ("gap",), (600,)),
        (lambda fight: jnp.stack(fight.sight[:2]), ("feature_0", "feature_1"), (600, 0)),
        (lambda fight: [fight.own.z, fight.step], ("feature_0", "feature_1"), (5000, 0)),
    ],
)
def test_an_observation_keeps_its_order(observation, names, obs):
    env = calm(observation=observation)
    assert env.observation_names == names
    np.testing.assert_allclose(env.reset(KEY, start=(OWN, AHEAD))[1].obs, obs, atol=1e-5)


def test_a_function_sees_the_fight_from_its_own_seat():
    def climb_if_higher(key, fight):
        return jc.Controls(nx=0.0, nz=jnp.where(fight.own.z > fight.opponent.z, 2, 1), roll=0)

    env = calm(opponent=climb_if_higher)
    assert env.opponent.name == "climb_if_higher"
    assert fly(env, OWN, (0, 600, 6000, 250, 0, 0), [LEVEL])[0].opponent.pitch > 0
    assert fly(env, OWN, (0, 600, 4000, 250, 0, 0), [LEVEL])[0].opponent.pitch == 0


class Counter:
    """Shows its memory in its controls: a count of steps, and a draw made once a fight."""

    dtype = np.float32  # as networks have, which makes it no array

    def init(self, key):
        return {"count": 0, "key": key, "even": True}

    def act(self, memory, key, fight):
        controls = jc.Controls(jax.random.uniform(memory["key"]), memory["count"], 0.0)
        return {**memory, "count": memory["count"] + 1, "even": ~memory["even"]}, controls


def test_memory_lasts_for_one_fight_in_either_seat():
    fights = jc.rollout(calm(opponent=Counter(), episode_steps=3), Counter(), KEY, 4, 6)
    loads = np.array([fights.loads, fights.opponent_loads]).reshape(2, 3, 2, 3, 4)
    draws, counts = loads[:, 0], loads[:, 2]  # [seat, episode, step, fight]
    np.testing.assert_allclose(counts, np.broadcast_to(np.arange(3)[:, None], counts.shape))
    assert np.all(draws == draws[:, :, :1])
    assert len(np.unique(draws)) == 2 * 2 * 4


WEIGHTS = np.random.default_rng(0).normal(size=(48, 6)).astype(np.float32)


def hidden(aircraft):
    return jnp.stack(aircraft) / 5000


def needs_the_runtime(key, fight):
    on_host = jax.pure_callback(np.cos, fight.own.z, fight.own.z / 5000, vmap_method="expand_dims")
    return jc.Controls(
        jax.random.uniform(key), 4 + jnp.sort(WEIGHTS @ hidden(fight.own))[24], on_host
    )


def reduces(key, fight):
    layer = (WEIGHTS * hidden(fight.own)).sum(1)
    roll = jax.lax.cond(layer.argmax() < 99, jnp.cos, jnp.sin, fight.own.z / 5000)
    return jc.Controls(0.5, 4 + jnp.tanh(layer).max(), roll)


@pytest.mark.parametrize("pilot", [needs_the_runtime, reduces])
def test_a_pilot_may_use_any_operation(pilot):
    env = calm(opponent=pilot)
    fights = jax.device_get(jc.rollout(env, "straight", KEY, 128, 4))
    seen = np.stack(fights.opponent, -1)[:-1] / 5000
    layer = seen @ WEIGHTS.T
    nz = 4 + (np.tanh(layer).max(-1) if pilot is reduces else np.sort(layer)[..., 24])
    nx, sideways, upward = np.array(fights.opponent_loads)[:, 1:]
    roll = np.cos(seen[..., 2])
    np.testing.assert_allclose(
        (sideways, upward), (nz * np.sin(roll), nz * np.cos(roll)), atol=1e-4
    )
    assert len(np.unique(nx)) == (1 if pilot is reduces else nx.size)


class Forgetful:
    def __init__(self, act):
        self.act = act

    def init(self, key):
        return 0


CRUISE = jc.Controls(*LEVEL)


@pytest.mark.parametrize(
    ("pilot", "message"),
    [
        (lambda key, fight: jnp.zeros(3), "must return jaxcombat.Controls"),
        (lambda key, fight: jc.Controls(jnp.zeros(2), 1, 0), "'nx' has shape"),
        (lambda key, fight: CRUISE if fight.own.z > 0 else None, "cannot be traced"),
        (lambda fight: CRUISE, "takes 1 positional argument"),
        (Forgetful(lambda memory, key, fight: CRUISE), r"must return \(memory, "),
        (Forgetful(lambda memory, key, fight: (memory + 0.5, CRUISE)), "int32.*but act gave float"),
        (Forgetful(lambda memory, key, fight: (jnp.arange(2), CRUISE)), r"act gave int32\[2\]"),
        (Forgetful(lambda memory, key, fight: ((memory, 1), CRUISE)), "same structure"),
    ],
)
def test_a_bad_pilot_is_refused_by_make(pilot, message):
    with pytest.raises(TypeError, match=message):
        calm(opponent=pilot)


@pytest.mark.parametrize("controller", [Partial(jnp.tanh), lambda obs: jnp.tanh(obs)])
def test_a_policy_whose_inputs_are_withheld_is_refused(controller):
    policy = jc.Policy(controller, ["ata", "aspect", "speed"], "continuous")
    env = circle().replace(observation=["ata", "speed"])
    with pytest.raises(ValueError, match=r"needs the inputs \['aspect'\]"):
        jc.evaluate(policy, env)
    with pytest.raises(ValueError, match=r"needs the inputs \['aspect'\]"):
        jc.rollout(env, policy, KEY, 1, 1)
