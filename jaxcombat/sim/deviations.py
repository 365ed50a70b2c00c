"""State deviations (Zhou et al., Eq. 12 to 14): six numbers added to an aircraft each decision."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat.checks import require_known, require_range
from jaxcombat.fusion import once
from jaxcombat.sim.fight import Fight
from jaxcombat.sim.flight import Aircraft, Number
from jaxcombat.sim.streams import Key, Stream

# Metres and radians cannot be added, so distances between deviations are in these units.
SCALE = Aircraft(x=2.0, y=2.0, z=2.0, speed=0.5, heading=0.003, pitch=0.003)


class Deviations(struct.PyTreeNode):
    """A law within Wasserstein-1 distance `radius` of the weighted samples.

    It draws a sample by weight and adds an offset u with E‖u‖ ≤ radius. That coupling of the
    two laws is the proof of the bound.
    """

    samples: Array  # [historical_count + current_count, 6], in `Aircraft`'s order and units
    historical_count: Number  # N
    current_count: Number  # M
    current_weight: Number  # λ: a current sample counts as this many historical ones
    radius: Number  # η, in scales
    scale: Aircraft
    # "step" draws the offset anew at each decision. "episode" makes it a hidden bias.
    offset: str = struct.field(pytree_node=False, default="step")

    @classmethod
    def from_samples(
        cls,
        historical: Any,
        current: Any = None,
        current_weight: float = 2.0,
        radius: float = 0.5,
        offset: str = "step",
        scale: Aircraft = SCALE,
    ) -> "Deviations":
        """Samples are arrays [n, 6], or columns named as `Aircraft`'s fields in any case."""
        require_range("current_weight", current_weight, 0, ends="()")
        require_range("radius", radius, 0)
        require_known("offset", offset, ("step", "episode"))
        scale = Aircraft(*scale)
        require_range("scale", scale, 0, ends="()")
        old = as_samples("historical", historical)
        new = as_samples("current", [] if current is None else current)
        if len(old) == 0:
            raise ValueError("There are no historical samples. At least one is needed.")
        samples = jnp.asarray(np.concatenate([old, new]))
        return cls(samples, len(old), len(new), current_weight, radius, scale, offset)

    def draw(self, episode_key: Key, step_key: Key, fight: Fight) -> tuple[Aircraft, Aircraft]:
        """This step's deviations, own and the opponent's, drawn apart."""
        picks = Stream.of(step_key)
        offsets = picks if self.offset == "step" else Stream.of(episode_key)
        own, opponent = (
            self.nominal(picks, first).plus(self._offset(offsets, first + 2)) for first in (0, 8)
        )
        return own, opponent

    def nominal(self, stream: Stream, draw: int) -> Aircraft:
        """One sample by the weights of Eq. 12, in a time that does not grow with their number."""
        current_mass = self.current_weight * self.current_count
        is_current = stream.uniform(draw) < current_mass / (self.historical_count + current_mass)
        count = jnp.where(is_current, self.current_count, self.historical_count)
        first = jnp.where(is_current, self.historical_count, 0)
        row = first + stream.integer(draw + 1, count, most=len(self.samples))
        # These look-ups are a third of a step's time. A narrow index spares them a bounds check.
        row = once(row.astype(np.min_scalar_type(len(self.samples) - 1)))
        unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        return Aircraft(*(column.at[row].get(**unchecked) for column in self.samples.T))

    def _offset(self, stream: Stream, draw: int) -> Aircraft:
        # Six uniform parts of variance η²/6 give E‖u‖² = η², and so E‖u‖ ≤ η.
        reach = self.radius * math.sqrt(0.5)
        parts = (
            stream.uniform(draw + i, -reach, reach) * unit for i, unit in enumerate(self.scale)
        )
        return Aircraft(*parts)


@functools.cache
def _synthetic_samples() -> tuple[np.ndarray, np.ndarray]:
    # RandomState's stream is frozen across NumPy's versions, as a versioned scenario needs.
    normal = np.random.RandomState(0).standard_normal
    historical, current = normal((192, 6)), normal((64, 6))
    return tuple((part - part.mean(0)) / part.std(0) * SCALE for part in (historical, current))


def synthetic() -> Deviations:
    """The built-in law. Its samples are made up: centred, and spread by one scale."""
    return Deviations.from_samples(*_synthetic_samples())


def as_samples(what: str, table: Any) -> np.ndarray:
    """A checked array [n, 6], from an array or from named columns."""
    if isinstance(table, Aircraft):
        table = table._asdict()
    if isinstance(table, np.ndarray) and table.dtype.names:  # as np.genfromtxt(names=True) gives
        table = {name: table[name] for name in table.dtype.names}
    if hasattr(table, "keys"):
        table = _in_field_order(what, table)
    samples = np.asarray(table, dtype=float)
    if samples.size == 0:
        return samples.reshape(0, 6)
    if samples.ndim != 2 or samples.shape[1] != 6:
        raise ValueError(
            f"The {what} samples have shape {samples.shape}, but need six columns: "
            f"{', '.join(Aircraft._fields)}."
        )
    _refuse_cells(what, samples, ~np.isfinite(samples), "is not finite")
    is_angle = np.isin(Aircraft._fields, ("heading", "pitch"))
    _refuse_cells(what, samples, is_angle & (np.abs(samples) > np.pi), "is beyond ±π (degrees?)")
    return samples


def _in_field_order(what: str, table: Any) -> np.ndarray:
    columns = []
    for field in Aircraft._fields:
        matches = [name for name in table.keys() if str(name).strip().lower() == field]  # noqa: SIM118
        if len(matches) != 1:
            raise ValueError(
                f"The {what} samples need exactly one column {field!r}, "
                f"but their columns are {list(table.keys())}."
            )
        try:
            columns.append(np.asarray(table[matches[0]], dtype=float))
        except ValueError as error:
            raise ValueError(f"The {what} column {field!r} is not all numbers: {error}") from None
    if len({column.shape for column in columns}) > 1:
        sizes = {name: column.size for name, column in zip(Aircraft._fields, columns, strict=True)}
        raise ValueError(f"The {what} columns differ in length: {sizes}.")
    return np.column_stack(columns)


def _refuse_cells(what: str, samples: np.ndarray, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"In the {what} samples, row {row} (from 0), column {Aircraft._fields[column]!r}: "
            f"{samples[row, column]} {problem}."
        )
