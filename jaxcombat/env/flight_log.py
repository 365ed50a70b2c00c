"""Deviations from a logged flight: what happened, less what the model predicts."""

import functools
from typing import cast

import jax
import numpy as np

from jaxcombat._xla.programs import jit
from jaxcombat.env.env import Env, require_env
from jaxcombat.game.flight import Aircraft, Airframe, Attitude, Controls, integrate, settle
from jaxcombat.uncertainty.deviations import SCALE
from jaxcombat.uncertainty.tables import as_table, refuse_cells

FIELDS = ("time", *Aircraft._fields, *Controls._fields)
_WHAT = "log's rows"
_CLOCK_TOLERANCE = 0.01  # the share by which a step may be off, since loggers round their clocks
_MOST_DRIFT = 40  # in scales a second: 80 m/s of wind, or 2 to 3 g
_LARGEST_JUMP = 100  # in scales


def deviations_from_log(log: object, env: Env) -> np.ndarray:
    """One deviation per step, [rows - 1, 6], of an aircraft with own's airframe.

    The log's columns are time, `Aircraft`'s fields, and the `Controls` held from that row on.
    """
    require_env(env)
    table = as_table(_WHAT, log, FIELDS)
    if len(table) < 2:
        raise ValueError(f"A log needs at least two rows, but has {len(table)}.")
    if not isinstance(env.own_airframe, Airframe):
        raise ValueError("A log is of one aircraft. Pass an env whose own_airframe is not random.")
    if env.own_flight is not None:
        raise ValueError("Log the loads that your flight returned, and pass an env without it.")
    time_step = float(env.physics.time_step)
    _require_flyable(table, env.own_airframe, time_step)
    time, states, controls = table[:, 0], table[:, 1:7], table[:, 7:]

    # Only the flight shows whether a logger that turns the heading round over the top turns the
    # roll too, whether it writes the controls a row late, and whether its uneven steps are true.
    turns = np.cumsum(np.cos(np.diff(states[:, 4], prepend=states[0, 4])) < 0)
    rolled = controls + np.outer(turns % 2, [0, 0, np.pi])
    readings = [
        _compare(states, held, steps, env)
        for held in (controls[:-1], rolled[:-1], controls[1:])
        for steps in (np.full(len(time) - 1, time_step), np.diff(time))
    ]
    misfits = [np.sum((deviations / SCALE) ** 2) for deviations, _ in readings]
    misfits[0] /= 1 + 3 / len(time)  # the documented reading stands unless chance is ruled out
    deviations, changes = readings[np.argmin(misfits)]
    _require_plausible(deviations, changes, time_step)
    return deviations


def _compare(states: np.ndarray, held: np.ndarray, steps: np.ndarray, env: Env) -> np.ndarray:
    """Each step's deviation, and the change that the model predicts: [2, steps, 6]."""
    # Each step is flown from the origin, since float32 cannot hold map coordinates to a metre.
    origin = states[:-1] * [1, 1, 1, 0, 0, 0]
    before, after = states[:-1] - origin, states[1:] - origin
    start, controls = Aircraft(*before.T), Controls(*held.T)
    predicted = np.array(_predict(start, controls, steps, env)).T
    # (heading + π, π - pitch) is the same direction, and keeps a logger's pitch within ±90°.
    folds = np.cos(after[:, 4] - predicted[:, 4]) < 0
    after[folds, 4:] = after[folds, 4:] * [1, -1] + np.pi
    differences = np.stack([after - predicted, predicted - before])
    differences[..., 4:] = (differences[..., 4:] + np.pi) % (2 * np.pi) - np.pi
    differences[..., 5] *= (-1) ** (np.cumsum(folds) - folds)  # as if it had never been folded
    return differences


def _require_flyable(table: np.ndarray, airframe: Airframe, time_step: float) -> None:
    steps = np.diff(table[:, :1], axis=0, prepend=table[0, 0] - time_step)
    uneven = np.abs(steps - time_step) > _CLOCK_TOLERANCE * time_step
    problem = f"s after the row before, but the scenario's time_step is {time_step:g} s"
    refuse_cells(_WHAT, steps, FIELDS, uneven, f"{problem}. Give one flight, at that time_step")
    beyond = np.isin(FIELDS, ("heading", "pitch", "roll")) & (np.abs(table) > 2 * np.pi + 1e-3)
    refuse_cells(_WHAT, table, FIELDS, beyond, "is beyond ±2π (degrees, or not wrapped?)")
    push = np.isin(FIELDS, "nz") & (table < -0.01)
    refuse_cells(_WHAT, table, FIELDS, push, "is negative. Log a push as -nz, with roll + π")
    # The model's clamps would count the whole gap to a limit as a deviation, at every step.
    for name, limit in vars(airframe).items():
        end, field = name.split("_")
        gap = (table - float(limit)) * (1 if end == "max" else -1)
        problem = f"is beyond {name}={float(limit):g}. Make the env's limits fit"
        refuse_cells(_WHAT, table, FIELDS, np.isin(FIELDS, field) & (gap > 0.01), problem)


def _require_plausible(deviations: np.ndarray, changes: np.ndarray, time_step: float) -> None:
    """Refuse what other units or axes, or the start of another flight, would pass for deviation."""
    sizes = deviations / SCALE
    # Each column's part that is in proportion to the predicted change.
    along = np.abs(np.sum(sizes * changes, 0)) / (np.linalg.norm(changes, axis=0) + 1e-12)
    most, chance = _MOST_DRIFT * time_step, 4 * np.sqrt(np.mean(sizes**2, 0))
    drifts = along > np.maximum(most * np.sqrt(len(sizes)), chance)
    bad = np.abs(sizes) > np.where(drifts, most, max(_LARGEST_JUMP, 10 * most))
    problem = (
        "is its error in the next step, too large for a deviation. Give one flight in m, m/s and "
        "radians: x east, y north, z up, heading clockwise from north, positive roll to the right"
    )
    refuse_cells(_WHAT, deviations, Aircraft._fields, bad, problem)


@jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, None))
def _predict(start: Aircraft, held: Controls, duration: np.ndarray, env: Env) -> Aircraft:
    physics, airframe = env.physics.replace(time_step=duration), cast(Airframe, env.own_airframe)
    return settle(integrate(start, Attitude.of(start), held.limited(airframe), physics), airframe)
