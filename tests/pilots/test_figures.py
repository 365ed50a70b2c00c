"""The opponents' strength: the short form of the benchmark."""

import numpy as np
import pytest

import jaxcombat as jc
from benchmarks import opponents
from jaxcombat.game.rules import mirror
from jaxcombat.pilots.mix import Switch
from tests.helpers import circle

MATCHES = [match for match in opponents.MATCHES if match[0] != "steady pursuer"]
# Compiling `genetic` takes long, so it always flies in own's seat, and the seats are alike.
OWN_SEAT, OTHER_SEAT = (
    ("expert", "genetic", "greedy", "pursuer"),
    ("circle", "expert", "pursuer", "straight"),
)


def seat(names, chosen):
    """A switch among pilots, so that all matches share one program."""
    pilots = (opponents.PURSUERS.get(name, name) for name in names)
    pilots = tuple(circle().replace(opponent=pilot).opponent for pilot in pilots)
    return Switch(pilots, np.int32(names.index(chosen)))


def evaluate(pilot, opponent, fights):
    if opponent == "genetic":
        other = evaluate(opponent, pilot, fights)
        outcomes = np.asarray(mirror(other.outcomes))
        return jc.Report(outcomes, other.opponent_returns, other.returns, other.lengths)
    env = circle().replace(opponent=seat(OTHER_SEAT, opponent))
    return jc.evaluate(seat(OWN_SEAT, pilot), env, fights)


@pytest.mark.optimised
def test_the_opponents_meet_their_figures():
    rows = opponents.match_rows(500, MATCHES, evaluate)
    assert len(rows) == 11
    assert [row for row in rows if not row["met"]] == []
