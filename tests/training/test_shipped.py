import pytest

import jaxcombat as jc
from jaxcombat.training import shipped


@pytest.mark.parametrize("name", shipped.NAMES)
def test_a_shipped_pilot_wins_as_its_scores_say(name):
    facts = shipped.about(name)
    scores = facts["scores"]
    report = jc.evaluate(jc.pretrained(name), jc.make(facts["scenario"]), 128, seed=5)
    assert scores["win_rate"] >= 0.9
    assert report.win_rate == pytest.approx(scores["win_rate"], abs=0.06)


def test_the_shipped_pilots_are_small():
    assert sum(path.stat().st_size for path in shipped.HOME.rglob("*.*")) < 5e6


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'expert-v0'"):
        jc.pretrained("expert")
