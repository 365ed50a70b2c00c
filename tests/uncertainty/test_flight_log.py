import io

import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from jaxcombat.uncertainty.deviations import SCALE

ENV = jc.make("straight-v0")
DISTURBANCE = np.random.default_rng(0).normal(size=(60, 6)) * SCALE


def logged(east=0.0):
    """A climbing turn through south, flown by the equations in NumPy and disturbed at each step."""
    state, rows = np.array([east, 0, 5000, 250, 2.5, 0]), []
    for step, disturbance in enumerate([*DISTURBANCE, 0]):
        nx, nz, roll = 0.3, 4 + np.sin(step), 1.2
        rows.append([step / 4, *state, nx, nz, roll])
        speed, heading, pitch = state[3:]
        level = speed * np.cos(pitch)
        motion = [level * np.sin(heading), level * np.cos(heading), speed * np.sin(pitch)]
        turn = [nz * np.sin(roll) / level, (nz * np.cos(roll) - np.cos(pitch)) / speed]
        state = state + np.r_[motion, 9.81 * np.r_[nx - np.sin(pitch), turn]] / 4 + disturbance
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
        (lambda log: log[:1], "at least two rows"),
        (lambda log: log.to_numpy()[:, 1:], "need 10 columns"),
    ],
)
def test_a_bad_log_is_refused_by_row_or_column(spoil, message):
    with pytest.raises(ValueError, match=message):
        jc.deviations_from_log(spoil(logged()), ENV)
