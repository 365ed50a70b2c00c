import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxcombat as jc
from tests.helpers import KEY
from tests.own_parts import Health
from tests.viz.helpers import curves, direction


def test_the_timeline_agrees_with_the_paths(episode):
    given = Figure().subplots(3)
    angles, distance, locks = drawn = jc.viz.timeline(episode, given)
    assert list(drawn) == list(given)
    sight = np.subtract(episode.opponent[:3], episode.own[:3], dtype=float)
    length = np.linalg.norm(sight, axis=0)
    np.testing.assert_allclose(curves(distance)["distance"], [episode.time, length / 1e3], 1e-5)
    for label, aircraft, sign in [
        ("own: ata", episode.own, 1),
        ("own: aspect", episode.opponent, 1),
        ("opponent: ata", episode.opponent, -1),
        ("opponent: aspect", episode.own, -1),
    ]:
        cosine = sign * (direction(aircraft.heading, aircraft.pitch) * sight).sum(0) / length
        np.testing.assert_allclose(np.cos(np.radians(curves(angles)[label][1])), cosine, atol=1e-5)
    assert list(curves(locks)["own"][1, -9:]) == list(range(9))
    limits = curves(angles)["cone"], curves(distance)["range"], curves(locks)["wins"]
    assert [limit[1, 0] for limit in limits] == pytest.approx([30, 1, 8])
    labels = [axes.get_ylabel() for axes in drawn]
    assert labels == ["angle (°)", "distance (km)", "lock (steps)"]


def test_an_endless_range_is_left_out(episode):
    endless = dataclasses.replace(episode, env=episode.env.replace(range=np.inf))
    assert list(curves(jc.viz.distance(endless))) == ["distance"]


def test_each_term_of_both_sides_has_its_axes(episode):
    *terms, total = jc.viz.reward_terms(episode)
    panels = {axes.get_ylabel().split("\n")[0]: curves(axes) for axes in terms}
    assert list(panels) == ["angle", "distance", "lock", "outcome"]
    assert [panels["outcome"][side][1, -1] for side in ("own", "opponent")] == [70, -125]
    expected = [episode.time[1:], episode.steps.reward]
    np.testing.assert_allclose(curves(total)["own"], expected, atol=1e-5)
    assert total.get_yscale() == "symlog"
    assert [axes.get_xlabel() for axes in (terms[-1], total)] == ["", "time (s)"]


def test_the_sum_so_far_ends_at_the_return(episode):
    summed = curves(jc.viz.reward(episode, cumulative=True))["own"]
    assert summed[1, -1] == pytest.approx(episode.steps.reward.sum(), rel=1e-5)


def test_bad_input_is_named(episode):
    with pytest.raises(ValueError, match="Did you mean 'angle'"):
        jc.viz.reward(episode, term="angel")
    with pytest.raises(ValueError, match="needs 5 axes, but got 1"):
        jc.viz.reward_terms(episode, Figure().add_subplot())


def test_a_users_rule_shows_health_and_a_long_title_fits():
    changes = {"opponent": "straight", "rule": Health(), "range": 1200.5, "cone": 0.612345}
    env = jc.make("circle-v0", **changes)
    episode = jc.rollout(env, "expert", KEY, 1, 400).episode()
    axes = jc.viz.timeline(episode)[2]
    assert (axes.get_ylabel(), list(curves(axes))) == ("health", ["own", "opponent", "loses"])
    health = curves(axes)["opponent"][1]
    assert (health[0], health[-1], episode.outcome.name) == (1, 0, "WIN")
    [title] = axes.figure.texts
    title.set_fontsize(20)  # at which one line is far too wide
    axes.figure.draw_without_rendering()
    assert "opponent=straight" in title.get_text()
    assert 0 <= title.get_window_extent().x0 < title.get_window_extent().x1 <= axes.figure.bbox.x1
