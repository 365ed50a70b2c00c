import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxcombat as jc
from jaxcombat.game.flight import Attitude, integrate
from tests.helpers import FAR, KEY, OWN, angle_between, calm, fly

G = 9.81


@jax.jit
def flown(start, controls, physics, steps):
    loads = jc.Controls(*controls).limited(jc.Airframe())

    def step(_, aircraft):
        return integrate(aircraft, Attitude.of(aircraft), loads, physics)

    return jnp.stack(jax.lax.fori_loop(0, steps, step, jc.Aircraft(*start)))


def fly_for(seconds, start, controls, time_step=0.25, **physics):
    with jax.enable_x64():
        arguments = np.array(start, float), np.array(controls, float)
        return np.array(
            flown(*arguments, jc.Physics(time_step, **physics), round(seconds / time_step))
        )


def equations(_, state, nx, nz, roll):
    speed, heading, pitch = state[3:]
    return [
        speed * np.cos(pitch) * np.sin(heading),
        speed * np.cos(pitch) * np.cos(heading),
        speed * np.sin(pitch),
        G * (nx - np.sin(pitch)),
        G * nz * np.sin(roll) / (speed * np.cos(pitch)),
        G * (nz * np.cos(roll) - np.cos(pitch)) / speed,
    ]


@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("rk4", 4)])
def test_converges_on_scipys_solution_at_the_right_order(integrator, order):
    start, controls = (0, 0, 5000, 250, 0.3, -0.2), (0.7, 6.0, 1.1)
    solved = solve_ivp(equations, (0, 8), start, "DOP853", args=controls, rtol=1e-13, atol=1e-12)
    ends = [fly_for(8, start, controls, step, integrator=integrator) for step in (0.5, 0.25, 0.125)]
    errors = np.linalg.norm(np.array(ends) - solved.y[:, -1], axis=1)
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), order, atol=0.2)
    assert errors[1] < (50 if order == 1 else 1e-3)


@pytest.mark.parametrize("integrator", ["euler", "rk4"])
def test_substeps_are_shorter_steps(integrator):
    flight = 4, (0, 0, 5000, 250, 0.3, -0.2), (0.7, 6.0, 1.1)
    divided = fly_for(*flight, integrator=integrator, substeps=4)
    shorter = fly_for(*flight, time_step=0.0625, integrator=integrator)
    np.testing.assert_allclose(divided, shorter, rtol=1e-12)


@pytest.mark.parametrize("load", [1.5, 3.0, 8.0])
def test_a_level_turn_is_the_closed_form_circle(load):
    rate = G * math.sqrt(load**2 - 1) / 250
    radius, angle = 250 / rate, rate * 10
    circle = radius * (1 - math.cos(angle)), radius * math.sin(angle), 5000, 250, angle, 0
    end = fly_for(10, OWN, (0, load, math.acos(1 / load)), integrator="rk4")
    np.testing.assert_allclose(end, circle, atol=1e-4)


@pytest.mark.parametrize("controls", [(0, 8, 0), (0, 4, 1.3), (0, 0, 0), (0, 2, -2.5)])
def test_energy_is_constant_without_thrust(controls):
    end = fly_for(10, (0, 0, 5000, 330, 0, 0.1), controls, integrator="rk4")
    assert abs(end[2] - 5000) > 50
    assert end[2] + end[3] ** 2 / (2 * G) == pytest.approx(5000 + 330**2 / (2 * G), abs=1e-3)


def test_a_held_pull_flies_a_whole_loop():
    state, timesteps = fly(calm(), (0, 0, 5000, 300, 1, 0), FAR, [(1.0, 8.0, 0.0)] * 120)
    columns = [calm().observation_names.index(name) for name in ("sin_pitch", "cos_pitch")]
    pitch = np.unwrap([np.arctan2(*timestep.obs[columns]) for timestep in timesteps])
    assert np.all(np.diff(pitch) > 0)
    assert pitch[-1] > 2 * np.pi
    assert abs(state.own.pitch) <= np.pi
    assert angle_between(state.own.heading, 1.0) < 1e-6


@pytest.mark.parametrize(
    ("asked", "allowed"),
    [((9.0, 20.0, 0.5), (2.0, 8.0, 0.5)), ((-9.0, -3.0, 0.5), (-1.0, 0.0, 0.5))],
)
def test_controls_are_clamped(asked, allowed):
    assert fly(calm(), OWN, FAR, [asked])[0].own == fly(calm(), OWN, FAR, [allowed])[0].own


@pytest.mark.parametrize(("nx", "limit"), [(2.0, 400), (-1.0, 180)])
def test_speed_stops_at_its_limits(nx, limit):
    assert fly(calm(), OWN, FAR, [(nx, 1.0, 0.0)] * 40)[0].own.speed == limit


def test_each_side_has_its_own_airframe():
    env = calm(opponent_airframe=jc.Airframe(max_speed=220.0))
    state, _ = env.reset(KEY, start=(OWN, FAR))
    assert (state.own.speed, state.opponent.speed) == (250, 220)


@pytest.mark.parametrize("size", [10.0, 1e6, 1e17])
def test_loads_are_limited_along_their_direction(size):
    loads = jax.jit(jc.Loads.limited)(jc.Loads(0.0, 0.6 * size, -0.8 * size), jc.Airframe())
    np.testing.assert_allclose(loads, (0.0, 4.8, -6.4), rtol=1e-5)


@pytest.mark.parametrize("size", [1e25, np.inf])
def test_a_load_whose_square_overflows_is_still_the_hardest_pull(size):
    loads = jax.jit(jc.Loads.limited)(jc.Loads(0.0, 1.0, -size), jc.Airframe())
    np.testing.assert_allclose(loads, (0.0, 0.0, -8.0), atol=1e-5)


def test_a_roll_of_any_size_keeps_the_load():
    controls = jc.Controls(0.0, 5.0, np.geomspace(1, 3e38, 1000, dtype=np.float32))
    _, sideways, upward = jax.jit(jc.Controls.limited)(controls, jc.Airframe())
    np.testing.assert_allclose(np.hypot(sideways, upward), 5, atol=1e-4)


def test_loads_give_back_the_controls():
    roll = np.linspace(-3.1, 3.1, 63, dtype=np.float32)

    @jax.jit
    def there_and_back(nz):
        loads = jc.Controls(0.0, nz, roll).limited(jc.Airframe())
        return loads.nz, loads.roll

    np.testing.assert_allclose(there_and_back(5.0), (np.full(63, 5.0), roll), atol=1e-5)
    np.testing.assert_array_equal(there_and_back(0.0), np.zeros((2, 63)))
