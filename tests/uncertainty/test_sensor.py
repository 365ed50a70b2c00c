import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc

KEYS = jax.random.split(jax.random.key(0), 20_000)
OWN = jc.Aircraft(0, 0, 5000, 250, 0, 0)
OPPONENT = jc.Aircraft(900, 500, 5200, 260, 1, 0.2)


def first_observations(env, opponent=OPPONENT):
    return np.asarray(jax.vmap(lambda key: env.reset(key, (OWN, opponent))[1].obs)(KEYS))


def test_noise_has_the_stated_spread_and_drops_the_stated_rate():
    def measured(fight):
        return [*fight.opponent, jc.observations.features(fight)["seen"]]

    env = jc.make("circle-v0", sensor=jc.Sensor(20, 3, 0.05, 0.25), observation=measured)
    obs = first_observations(env)
    assert obs[:, 6].mean() == pytest.approx(0.75, abs=0.01)
    noise = (obs[obs[:, 6] == 1, :6] - OPPONENT) / [20, 20, 20, 3, 0.05, 0.05]
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(6), atol=0.04)


def test_fog_tells_nothing_of_the_opponents_velocity_nor_anything_when_it_drops():
    env = jc.make("fog-v0")
    obs, dropped = first_observations(env), env.observation_names.index("seen")
    turned = first_observations(env, OPPONENT._replace(speed=390, heading=-2, pitch=-1))
    elsewhere = first_observations(env, OPPONENT._replace(x=-3000))
    np.testing.assert_array_equal(obs, turned)
    np.testing.assert_array_equal((obs == elsewhere).all(1), obs[:, dropped] == 0)


def test_a_step_reports_what_the_next_decision_sees_and_the_fight_stays_exact():
    foggy = jc.make("fog-v0", sensor=jc.Sensor(50.0, drop_rate=0.5))
    clear = foggy.replace(sensor=jc.Sensor())
    state, _ = foggy.reset(KEYS[0])
    for _ in range(8):
        truth, plain = clear.step(state, jnp.ones(3))
        state, timestep = foggy.step(state, jnp.ones(3))
        np.testing.assert_allclose(timestep.obs, foggy.observe(state), atol=1e-5)
        assert (state.own, state.opponent, timestep.reward) == (
            truth.own,
            truth.opponent,
            plain.reward,
        )
        assert not np.allclose(timestep.obs, plain.obs)


def test_a_pilot_in_owns_seat_gets_only_the_measurement():
    blind = jc.make("straight-v0", sensor=jc.Sensor(drop_rate=1.0))
    assert jc.evaluate("expert", blind, 64).win_rate < 0.1
    assert jc.evaluate("expert", blind.replace(sensor=jc.Sensor()), 64).win_rate > 0.9


@pytest.mark.parametrize(
    "sensor", [jc.Sensor(-1.0), jc.Sensor(drop_rate=70), jc.Sensor(angle_noise=5), "radar"]
)
def test_a_bad_sensor_is_refused(sensor):
    with pytest.raises((TypeError, ValueError), match=r"noise|drop_rate|jaxcombat\.Sensor"):
        jc.make("circle-v0", sensor=sensor)
