import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxcombat as jc
from tests.helpers import standard_rollout
from tests.viz.helpers import NAMES, SHOWN, curves, shown_text


def test_the_picture_shows_the_whole_episode_in_kilometres(episode):
    figure = jc.viz.picture(episode, Figure())
    in_3d, from_above = figure.axes
    for side in ("own", "opponent"):
        np.testing.assert_allclose(
            curves(from_above)[side] * 1000, getattr(episode, side)[:2], atol=1e-2
        )
    spans = np.diff([in_3d.get_xlim(), in_3d.get_ylim(), in_3d.get_zlim()])
    np.testing.assert_allclose(spans, spans[0, 0], rtol=1e-5)
    assert episode.outcome.name in figure.get_suptitle()
    assert plt.get_fignums() == []


def test_start_end_and_locks_are_marked(episode):
    path, locks, start, end = (line.get_xydata() for line in jc.viz.from_above(episode).lines[:4])
    np.testing.assert_array_equal([*start, *end], path[[0, -1]])
    np.testing.assert_array_equal(locks[-8:], path[-8:])
    assert len(locks) == np.count_nonzero(episode.steps.own_lock)


@pytest.mark.parametrize("draw", ["from_above", "in_3d", "timeline", "reward"])
def test_names_stay_plain_text(episode, draw):
    assert set(SHOWN) <= set(shown_text(getattr(jc.viz, draw)(episode, names=NAMES)))


def test_the_title_names_what_differs_in_plain_text(episode):
    def pilot(key, fight):
        return jc.Loads(0.0, 0.0, 1.0)

    pilot.__name__ = NAMES[1]
    renamed = dataclasses.replace(episode, env=jc.make("circle-v0", opponent=pilot))
    title = f"circle-v0 (opponent={SHOWN[1]}): WIN after {episode.time[-1]:g} s"
    assert title in shown_text(jc.viz.picture(renamed).axes)


def test_bad_input_is_named(episode):
    with pytest.raises(TypeError, match=r"fights.episode\(0\), not a Fights"):
        jc.viz.picture(standard_rollout())
    with pytest.raises(ValueError, match="two names"):
        jc.viz.from_above(episode, names="me")
    with pytest.raises(TypeError, match="3-D axes"):
        jc.viz.in_3d(episode, Figure().add_subplot())
