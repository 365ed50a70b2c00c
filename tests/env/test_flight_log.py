import io

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from jaxcombat.uncertainty.deviations import SCALE

ENV = jc.make("straight-v0")
DISTURBANCE = np.random.default_rng(0).normal(size=(60, 6)) * SCALE


def turn(step):
    return 0.3, 4 + np.sin(step), 1.2


def logged(east=0.0, controls=turn, disturbances=DISTURBANCE, durations=0.25):
    """By default a climbing turn through south. Flown by the equations in NumPy, and disturbed."""
    state, time, rows = np.array([east, 0, 5000, 250, 2.5, 0]), 0, []
    durations = np.broadcast_to(durations, len(disturbances) + 1)
    for step, disturbance in enumerate([*disturbances, 0]):
        nx, nz, roll = controls(step)
        rows.append([time, *state, nx, nz, roll])
        speed, heading, pitch = state[3:]
        level = speed * np.cos(pitch)
        motion = [level * np.sin(heading), level * np.cos(heading), speed * np.sin(pitch)]
        turning = [nz * np.sin(roll) / level, (nz * np.cos(roll) - np.cos(pitch)) / speed]
        rates = np.r_[motion, 9.81 * np.r_[nx - np.sin(pitch), turning]]
        state, time = state + rates * durations[step] + disturbance, time + durations[step]
        state[4] = np.arctan2(np.sin(state[4]), np.cos(state[4]))
    return pd.DataFrame(rows, columns=["time", *jc.Aircraft._fields, *jc.Controls._fields])


@pytest.mark.parametrize("east", [0.0, 5e6])
def test_the_disturbance_is_recovered_across_the_heading_seam(east):
    log = logged(east)
    assert np.abs(np.diff(log.heading)).max() > 6
    recovered = jc.deviations_from_log(log, ENV)
    np.testing.assert_allclose(recovered / SCALE, DISTURBANCE / SCALE, atol=1e-3)


def test_a_log_as_users_save_it_gives_the_same():
    log = logged()
    saved = log.assign(heading=log.heading % (2 * np.pi), time=log.time + 1.7e9, note="ok")
    text = saved.iloc[:, ::-1].rename(columns=lambda name: f" {name.title()}").to_csv()
    recovered = jc.deviations_from_log(pd.read_csv(io.StringIO(text)), ENV)
    np.testing.assert_allclose(recovered / SCALE, DISTURBANCE / SCALE, atol=1e-3)


def assert_recovered(log, disturbances=DISTURBANCE, env=ENV):
    np.testing.assert_allclose(
        jc.deviations_from_log(log, env) / SCALE, disturbances / SCALE, atol=2e-3
    )


@pytest.mark.parametrize("disturbances", [np.zeros((120, 6)), np.tile(DISTURBANCE, (2, 1))])
@pytest.mark.parametrize("roll_turns_too", [True, False])
@pytest.mark.parametrize("roll", [0.0, np.pi])
def test_a_loop_logged_with_its_pitch_within_a_right_angle(disturbances, roll_turns_too, roll):
    log = logged(controls=lambda _: (0.1, 7.0, roll), disturbances=disturbances)
    inverted = np.cos(log.pitch) < 0
    assert np.count_nonzero(np.diff(inverted)) >= 2
    folded = log.assign(
        pitch=np.arcsin(np.sin(log.pitch)),
        heading=(log.heading + np.pi * inverted) % (2 * np.pi),
        roll=roll + np.pi * inverted * roll_turns_too,
    )
    assert_recovered(folded, disturbances, ENV.replace(own_airframe=jc.Airframe(min_speed=100.0)))


def test_a_rollouts_own_table_whose_controls_led_to_each_row():
    env = ENV.replace(deviations=None)
    table = pd.DataFrame(jc.rollout(env, "random", jax.random.key(0), 1, 40).columns())
    assert_recovered(
        table.rename(columns=lambda name: name.removeprefix("own_")), np.zeros((39, 6))
    )


def test_a_clock_that_is_fast_uneven_or_rounded():
    still, jitter = np.zeros((60, 6)), np.random.default_rng(0).uniform(-1e-3, 1e-3, 61)
    assert_recovered(logged(disturbances=still, durations=0.252), still)
    assert_recovered(logged(disturbances=still, durations=0.25 + jitter), still)
    assert_recovered(logged().assign(time=np.arange(61) / 4 + jitter))


@pytest.mark.parametrize(
    "disturbances", [15 * DISTURBANCE * [1, 1, 1, 0, 0, 0], np.eye(6)[[0] * 60] * 15]
)
def test_rough_positions_and_a_gale_are_still_deviations(disturbances):
    assert_recovered(logged(disturbances=disturbances), disturbances)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: log.drop(index=7), r"row 7 .*'time': 0.5 s after"),
        (lambda log: log.assign(time=log.time * 0.4), r"row 1 .* 0.1 s .* time_step is 0.25"),
        (lambda log: log.drop(columns="roll"), "column 'roll'"),
        (lambda log: log.assign(z=log.z.mask(log.index == 3)), r"row 3 .*'z': nan"),
        (lambda log: log.assign(heading=np.degrees(log.heading)), r"row 0 .*'heading'.*degrees"),
        (lambda log: log.assign(speed=60), r"row 0 .*'speed'.*min_speed"),
        (lambda log: log.assign(time=pd.to_timedelta(log.time, "s")), "'time' is not all numbers"),
        (lambda log: log.assign(nz=-1), r"row 0 .*'nz'.*negative.*roll \+ π"),
        (lambda log: log.assign(nz=9), r"row 0 .*'nz'.*max_nz=8"),
        (lambda log: log.assign(nx=-1.5), r"row 0 .*'nx'.*min_nx=-1"),
        (lambda log: log.assign(nx=2.5), r"row 0 .*'nx'.*max_nx=2"),
        (lambda log: log.assign(x=log.y, y=log.x), "x east"),
        (lambda log: log.assign(heading=np.pi / 2 - log.heading), "clockwise"),
        (lambda log: log.assign(roll=-log["roll"]), "'heading'.*positive roll"),
        (lambda log: log.assign(z=-log.z), "'z'.*z up"),
        (lambda log: log.assign(z=log.z / 0.3048), "'z'.* in m,"),
        (lambda log: log.assign(x=log.x / 111e3, y=log.y / 111e3), "'[xy]'.* in m,"),
        (lambda log: log.assign(x=log.x + 3000 * (log.index > 20)), "row 20 .*'x'.*one flight"),
        (lambda log: log[:1], "at least two rows"),
        (lambda log: log.to_numpy()[:, 1:], "need 10 columns"),
    ],
)
def test_a_bad_log_is_refused_by_row_or_column(spoil, message):
    with pytest.raises(ValueError, match=message):
        jc.deviations_from_log(spoil(logged()), ENV)
