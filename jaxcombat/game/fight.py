"""A fight as one seat sees it, and the step that moves both sides at once."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat.game.flight import (
    Aircraft,
    Airframe,
    Attitude,
    Command,
    Controls,
    Loads,
    Physics,
    integrate,
    settle,
)
from jaxcombat.game.geometry import Geometry, line_of_sight, measure
from jaxcombat.game.rules import Rule, mirror, terminates


class Fight(struct.PyTreeNode):
    """All that a pilot may look at. `swapped` gives the other seat's view."""

    own: Aircraft
    opponent: Aircraft
    own_attitude: Attitude
    opponent_attitude: Attitude
    geometry: Geometry
    own_lock: Array  # [] int32, steps in a row for which own has held its lock
    opponent_lock: Array  # [] int32
    step: Array  # [] int32, decisions taken so far
    rule: Rule
    physics: Physics
    own_airframe: Airframe
    opponent_airframe: Airframe

    @property
    def sight(self) -> tuple[Array, Array, Array]:
        """Where the opponent is, in metres: forward, sideways (right) and upward."""
        return self.own_attitude.into_frame(*line_of_sight(self.own, self.opponent))

    def swapped(self) -> Self:
        return self.replace(
            own=self.opponent,
            opponent=self.own,
            own_attitude=self.opponent_attitude,
            opponent_attitude=self.own_attitude,
            geometry=self.geometry.swapped(),
            own_lock=self.opponent_lock,
            opponent_lock=self.own_lock,
            own_airframe=self.opponent_airframe,
            opponent_airframe=self.own_airframe,
        )

    def moved_to(self, own: Aircraft, opponent: Aircraft) -> "Fight":
        """The same fight with the aircraft elsewhere."""
        return self.replace(**placement(own, opponent))


def placement(own: Aircraft, opponent: Aircraft) -> dict:
    """The fields of a `Fight` that follow from where the two aircraft are."""
    own_attitude, opponent_attitude = Attitude.of(own), Attitude.of(opponent)
    return {
        "own": own,
        "opponent": opponent,
        "own_attitude": own_attitude,
        "opponent_attitude": opponent_attitude,
        "geometry": measure(own, own_attitude, opponent, opponent_attitude),
    }


class Transition(Fight):
    """The fight after a step, and how it got there. A reward is a function of this."""

    before: Fight
    loads: Loads  # what own flew, within its limits
    opponent_loads: Loads
    outcome: Array  # [] int32, an `Outcome`

    @property
    def after(self) -> Fight:
        """The fight alone, as pilots and observations take it."""
        return Fight(**{name: getattr(self, name) for name in Fight.__dataclass_fields__})

    @property
    def controls(self) -> Controls:
        return Controls(self.loads.nx, self.loads.nz, self.loads.roll)

    @property
    def terminated(self) -> Array:
        return terminates(self.outcome)

    def swapped(self) -> Self:
        after = super().swapped()
        return after.replace(
            before=self.before.swapped(),
            loads=self.opponent_loads,
            opponent_loads=self.loads,
            outcome=mirror(self.outcome),
        )


def _fly(
    fight: Fight, command: Command, deviation: Aircraft | None
) -> tuple[Aircraft, Loads, Array]:
    """Move own. Also returns the loads flown, and whether the aircraft is down."""
    limited = command.limited(fight.own_airframe)
    asked = once(Loads(*(jnp.asarray(load, fight.own.z.dtype) for load in limited)))
    # A NaN command counts as a crash. It can never win, and the state stays finite.
    broken = once(jnp.isnan(asked.nx + asked.sideways + asked.upward))
    loads = Loads(*(jnp.where(broken, 0.0, load) for load in asked))
    moved = integrate(fight.own, fight.own_attitude, loads, fight.physics)
    moved = settle(moved if deviation is None else moved.plus(deviation), fight.own_airframe)
    return moved, loads, broken | ~(moved.z > 0)


def advance(
    fight: Fight,
    command: Command,
    opponent_command: Command,
    deviations: tuple[Aircraft | None, Aircraft | None] = (None, None),
) -> Transition:
    """One decision. Both sides go through the same code, so neither seat has an edge."""
    own, loads, own_down = _fly(fight, command, deviations[0])
    opponent, opponent_loads, opponent_down = _fly(fight.swapped(), opponent_command, deviations[1])
    after = fight.moved_to(own, opponent)
    after = after.replace(
        own_lock=once(fight.rule.count(fight.own_lock, after.geometry)),
        opponent_lock=once(fight.rule.count(fight.opponent_lock, after.geometry.swapped())),
        step=fight.step + 1,
    )
    outcome = fight.rule.judge(
        after.own_lock, after.opponent_lock, own_down, opponent_down, after.step
    )
    return Transition(
        **vars(after),
        before=fight,
        loads=loads,
        opponent_loads=opponent_loads,
        outcome=once(outcome),
    )
