import json

import pytest

import jaxcombat as jc
from jaxcombat.training.api import SHIPPED, SHIPPED_HOME


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_pilot_wins_as_its_scores_say(name):
    facts = json.loads((SHIPPED_HOME / f"{name}.json").read_bytes())
    scores = facts["scores"]
    report = jc.evaluate(jc.pretrained(name), jc.make(facts["scenario"]), 128, seed=5)
    assert scores["win_rate"] >= 0.9
    assert report.win_rate == pytest.approx(scores["win_rate"], abs=0.06)


def test_the_shipped_pilots_are_small():
    assert sum(path.stat().st_size for path in SHIPPED_HOME.rglob("*.*")) < 5e6


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'expert-v0'"):
        jc.pretrained("expert")
