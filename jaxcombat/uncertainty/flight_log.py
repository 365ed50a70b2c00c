"""Deviations from a logged flight: what happened, less what the model predicts."""

from typing import Any

import jax
import numpy as np

from jaxcombat.env.env import Env
from jaxcombat.game.flight import Aircraft, Airframe, Attitude, Controls, Physics, integrate, settle
from jaxcombat.uncertainty.tables import as_table, refuse_cells

FIELDS = ("time", *Aircraft._fields, *Controls._fields)
_WHAT = "log's rows"
# Loggers round their clocks, so a step may be off by this share.
_CLOCK_TOLERANCE = 0.01


def deviations_from_log(log: Any, env: Env) -> np.ndarray:
    """One deviation per step, [rows - 1, 6], of an aircraft with own's airframe.

    The log's columns are time, `Aircraft`'s fields, and the `Controls` held from that row on.
    """
    table = as_table(_WHAT, log, FIELDS)
    if len(table) < 2:
        raise ValueError(f"A log needs at least two rows, but has {len(table)}.")
    if not isinstance(env.own_airframe, Airframe):
        raise ValueError("A log is of one aircraft. Pass an env whose own_airframe is not random.")
    is_angle = np.isin(FIELDS, ("heading", "pitch", "roll"))
    beyond = is_angle & (np.abs(table) > 2 * np.pi + 1e-3)
    refuse_cells(_WHAT, table, FIELDS, beyond, "is beyond ±2π (degrees?)")
    # The model's clamp would count the whole gap to the limit as a deviation, at every step.
    slowest, fastest = float(env.own_airframe.min_speed), float(env.own_airframe.max_speed)
    outside = np.isin(FIELDS, "speed") & ((table < slowest - 0.01) | (table > fastest + 0.01))
    limits = f"is outside min_speed={slowest:g} to max_speed={fastest:g}. Make the env's limits fit"
    refuse_cells(_WHAT, table, FIELDS, outside, limits)
    time, states, controls = table[:, 0], table[:, 1:7], table[:, 7:]
    _require_step(time, float(env.physics.time_step))

    # Each step is flown from the origin, since float32 cannot hold map coordinates to a metre.
    origin = states[:-1] * [1, 1, 1, 0, 0, 0]
    predicted = _predict(states[:-1] - origin, controls[:-1], env.physics, env.own_airframe)
    deviations = states[1:] - origin - np.column_stack(predicted)
    deviations[:, 4:] = (deviations[:, 4:] + np.pi) % (2 * np.pi) - np.pi
    return deviations


def _require_step(time: np.ndarray, time_step: float) -> None:
    steps = np.diff(time)
    wrong = np.flatnonzero(np.abs(steps - time_step) > _CLOCK_TOLERANCE * time_step)
    if len(wrong):
        row = wrong[0] + 1
        raise ValueError(
            f"In the {_WHAT}, row {row} (from 0), column 'time': {steps[row - 1]:g} s after the "
            f"row before, but the scenario's time_step is {time_step:g} s. Give one flight at "
            "even steps, and an env with that time_step."
        )


@jax.jit
def _predict(states: Any, controls: Any, physics: Physics, airframe: Airframe) -> Aircraft:
    def step(aircraft: Aircraft, held: Controls) -> Aircraft:
        moved = integrate(aircraft, Attitude.of(aircraft), held.limited(airframe), physics)
        return settle(moved, airframe)

    return jax.vmap(step)(Aircraft(*states.T), Controls(*controls.T))
