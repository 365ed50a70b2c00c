import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.arena.tournament import Tournament
from tests.viz.helpers import NAMES, SHOWN, shown_text


def test_the_table_is_ordered_by_rating():
    wins = np.array([[0, 1, 0], [3, 0, 2], [4, 2, 0]])  # of four starts, in either seat
    won = np.arange(4) < wins[..., None]
    outcomes = np.where(won, jc.Outcome.WIN, jc.Outcome.LOSS) * ~np.eye(3, dtype=bool)[..., None]
    tournament = Tournament(("weak", *NAMES), np.stack([outcomes] * 2, axis=2))
    axes = jc.viz.tournament_table(tournament)
    cells = {text.get_position()[::-1]: text.get_text() for text in axes.texts}
    expected = {(0, 1): "50%", (0, 2): "100%", (1, 0): "50%", (1, 2): "75%"}
    assert cells == expected | {(2, 0): "0%", (2, 1): "25%"}
    assert shown_text(axes)[:3] == [SHOWN[1], SHOWN[0], "weak"]
    assert (
        axes.get_yticklabels()[2].get_text().startswith(f"weak\n{tournament.ratings['weak']:.0f} (")
    )
    assert jc.viz.tournament_table(tournament, outcome="LOSS").texts[1].get_text() == "0%"
    with pytest.raises(ValueError, match="Unknown outcome"):
        jc.viz.tournament_table(tournament, outcome="DRAW")
