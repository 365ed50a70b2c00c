import jax
import numpy as np
from matplotlib.figure import Figure

import jaxcombat as jc


def test_the_picture_shows_the_whole_episode_in_kilometres():
    episode = jc.rollout(jc.make("circle-v0"), "expert", jax.random.key(0), 1, 400).episode()
    figure = jc.viz.picture(episode, Figure())
    in_3d, from_above = figure.axes
    lines = {line.get_label(): line.get_xydata() for line in from_above.lines}
    for side in ("own", "opponent"):
        np.testing.assert_allclose(lines[side].T * 1000, getattr(episode, side)[:2], atol=1e-2)
    spans = np.diff([in_3d.get_xlim(), in_3d.get_ylim(), in_3d.get_zlim()])
    np.testing.assert_allclose(spans, spans[0, 0], rtol=1e-5)
    assert episode.outcome.name in figure.get_suptitle()
