"""State deviations (Zhou et al., Eq. 12 to 14): six numbers added to an aircraft each decision."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import Number
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.checks import require_count, require_known, require_range, require_scalar
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Aircraft
from jaxcombat.uncertainty.tables import as_table, refuse_cells

# Metres and radians cannot be added, so distances between deviations are in these units.
SCALE = Aircraft(x=2.0, y=2.0, z=2.0, speed=0.5, heading=0.003, pitch=0.003)


class Deviations(struct.PyTreeNode):
    """A law within Wasserstein-1 distance `radius` of the weighted samples.

    It draws a sample by weight and adds an offset u with E‖u‖ ≤ radius. That coupling of the
    two laws is the proof of the bound.
    """

    samples: Array  # [rows, 6] as in `Aircraft`: historical, then current, then room for more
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
        historical: object,
        current: object = None,
        current_weight: float = 2.0,
        radius: float = 0.5,
        offset: str = "step",
        scale: Aircraft = SCALE,
        room: int = 1024,
    ) -> "Deviations":
        """Samples are arrays [n, 6], or columns named as `Aircraft`'s fields in any case.

        `room` is how many more samples `add_current` can take before anything compiles again.
        """
        require_scalar("current_weight", current_weight)
        require_scalar("radius", radius)
        require_range("current_weight", current_weight, 0, ends="()")
        require_range("radius", radius, 0)
        require_known("offset", offset, ("step", "episode"))
        require_count("room", room, 0)
        old = as_samples("historical", historical)
        new = as_samples("current", [] if current is None else current)
        if len(old) == 0:
            raise ValueError("There are no historical samples. At least one is needed.")
        samples = jnp.asarray(np.concatenate([old, new, np.zeros((room, 6))]))
        return cls(
            samples, len(old), len(new), current_weight, radius, checked_scale(scale), offset
        )

    def add_current(self, samples: object) -> "Deviations":
        """The law with more current samples. A table that is full doubles, and nothing is lost."""
        new = as_samples("current", samples)
        table, end = self.samples, self.count + len(new)
        if end > len(table):
            table = jnp.pad(table, ((0, max(end, 2 * len(table)) - len(table)), (0, 0)))
        # In NumPy, since JAX would compile the assignment once for each number of new samples.
        filled = np.array(table)
        filled[self.count : end] = new
        return self.replace(
            samples=jnp.asarray(filled), current_count=self.current_count + len(new)
        )

    @property
    def count(self) -> int:
        return int(self.historical_count) + int(self.current_count)

    @property
    def weights(self) -> Array:
        """Eq. 12: each row's chance."""
        row = jnp.arange(len(self.samples))
        is_filled = row < self.historical_count + self.current_count
        mass = jnp.where(row < self.historical_count, 1.0, self.current_weight * is_filled)
        return mass / mass.sum()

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
        unchecked: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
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
    return Deviations.from_samples(*_synthetic_samples(), room=0)


def as_samples(what: str, table: object) -> np.ndarray:
    """A checked array [n, 6], from an array or from named columns."""
    what, fields = f"{what} samples", Aircraft._fields
    samples = as_table(what, table, fields)
    beyond = np.isin(fields, ("heading", "pitch")) & (np.abs(samples) > np.pi)
    refuse_cells(what, samples, fields, beyond, "is beyond ±π (degrees?)")
    return samples


def checked_scale(scale: object) -> Aircraft:
    rows = as_table("scale's numbers", [scale], Aircraft._fields)
    require_range("scale", rows, 0, ends="()")
    return Aircraft(*rows[0].tolist())
