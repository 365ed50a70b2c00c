"""Frames, GIFs and ACMI, each read back."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from pyacmi import Acmi
from scipy.spatial.transform import Rotation

import jaxcombat as jc
from tests.helpers import KEY, calm, holding
from tests.viz.helpers import NAMES, SHOWN, direction

BLUE, RED, GOLD = (31, 119, 180), (214, 39, 40), (240, 160, 0)


def pixels(image, colour):
    """Rows and columns in this colour, below the names."""
    return np.argwhere(np.abs(np.asarray(image, int) - colour).max(2)[50:] < 30)


@pytest.fixture(scope="module")
def loop():
    """A banked loop: it turns, passes the vertical and flies inverted."""
    env = calm(start=((0, 0, 5000, 250, 0.5, 0), (50_000, 0, 5000, 250, 0, 0)), episode_steps=320)
    return jc.rollout(env, holding((1.0, 8.0, 0.1)), KEY, 1, 320).episode()


def test_a_frame_puts_north_and_height_up_at_one_scale():
    own, opponent = np.array([[0, 0, 5000, 250, 0, 0], [4000, 2000, 4000, 250, 0, 0]])[..., None]
    frame = jc.viz.frame(jc.Aircraft(*own), jc.Aircraft(*opponent))
    assert (frame.shape, frame.dtype, plt.get_fignums()) == ((416, 768, 3), np.uint8, [])
    above, side = (
        pixels(view, RED).mean(0) - pixels(view, BLUE).mean(0) for view in np.split(frame, 2, 1)
    )
    np.testing.assert_allclose(
        np.array([above, side]) / above[1], [[-0.5, 1], [0.25, 1]], atol=0.01
    )


def test_a_gif_has_every_step_and_ends_on_the_whole_fight(episode, tmp_path):
    with Image.open(jc.viz.save_replay(episode, tmp_path / "new" / "a.GIF", names=NAMES)) as gif:
        assert gif.n_frames == episode.length + 1
        first = gif.convert("RGB")
        gif.seek(episode.length)
        last = gif.convert("RGB")
    assert len(pixels(first, GOLD)) == 0 < len(pixels(last, GOLD))
    whole = jc.viz.frame(episode.own, episode.opponent)
    for colour in (BLUE, RED):
        assert len(pixels(first, colour)) < len(pixels(last, colour)) / 2
        np.testing.assert_allclose(
            pixels(last, colour).min(0), pixels(whole, colour).min(0), atol=3
        )
        np.testing.assert_allclose(
            pixels(last, colour).max(0), pixels(whole, colour).max(0), atol=3
        )


def test_a_long_gif_stays_small(loop, tmp_path):
    with Image.open(path := jc.viz.save_replay(loop, tmp_path / "a.gif")) as gif:
        assert 75 < gif.n_frames <= 151
    assert path.stat().st_size < 300_000


def read_acmi(episode, folder, **settings):
    acmi = Acmi()
    acmi.load_acmi(str(jc.viz.save_replay(episode, folder / "a.acmi", **settings)))
    return acmi


def track(acmi, number, *fields):
    values = acmi.objects[number].get_value
    return np.array([[values(field, time) for time in acmi.timeframes] for field in fields])


def test_pyacmi_reads_positions_colours_and_locks(episode, tmp_path, capsys):
    acmi = read_acmi(episode, tmp_path)
    assert capsys.readouterr().out == ""  # where it reports properties that it does not know
    assert (acmi.file_version, acmi.timeframes) == (2.2, episode.time.tolist())
    for number, path, colour in (("1", episode.own, "Blue"), ("2", episode.opponent, "Red")):
        assert acmi.objects[number].get_value("Color") == colour
        np.testing.assert_allclose(
            track(acmi, number, "U", "V", "Altitude", "TAS"), path[:4], atol=0.06
        )
        # WGS 84's radii of curvature at the equator.
        metres = np.radians(track(acmi, number, "Longitude", "Latitude")).T * (6378137, 6335439)
        np.testing.assert_allclose(metres.T, path[:2], atol=0.05)
    [mode] = track(acmi, "1", "LockedTargetMode")
    np.testing.assert_array_equal(mode[1:] == "1", episode.steps.own_lock > 0)
    assert acmi.objects["1"].get_value("LockedTarget") == "2"


def test_attitudes_point_the_nose_along_the_path_and_the_lift_into_the_turn(loop, tmp_path):
    yaw, pitch, roll = angles = track(read_acmi(loop, tmp_path), "1", "Yaw", "Pitch", "Roll")
    assert np.abs(pitch).max() <= 90 < np.abs(roll).max() <= 180
    assert 0 <= yaw.min() < yaw.max() <= 360
    body = Rotation.from_euler("ZYX", angles.T, degrees=True)  # into north, east and down
    nose, up = (body.apply(axis)[:, [1, 0, 2]] * (1, 1, -1) for axis in ([1, 0, 0], [0, 0, -1]))
    flown = direction(loop.own.heading, loop.own.pitch).T
    np.testing.assert_allclose(nose, flown, atol=1e-3)
    # What an accelerometer would feel across the path, in g. Euler's step errs near the vertical.
    felt = loop.own.speed[:-1, None] * np.diff(flown, axis=0) / (0.25 * 9.81) + (0, 0, 1)
    felt -= (felt * flown[:-1]).sum(1, keepdims=True) * flown[:-1]
    away = np.abs(pitch[:-1]) < 60
    assert np.any(away & (np.cos(loop.own.pitch[:-1]) < 0))
    np.testing.assert_allclose(felt[away], 8 * up[:-1][away], atol=0.15)


def test_names_cannot_add_fields_or_lines_to_acmi(episode, tmp_path):
    acmi = read_acmi(episode, tmp_path, names=NAMES)
    read = [each.get_value("Name").replace("\\,", ",") for each in acmi.objects.values()]
    assert read == [name.replace("\\", "\N{SET MINUS}") for name in SHOWN]
    assert acmi.timeframes == episode.time.tolist()


def test_an_error_leaves_an_older_file_alone(episode, tmp_path, monkeypatch):
    (path := tmp_path / "a.html").write_text("mine")
    with pytest.raises(FileExistsError):
        jc.viz.save_replay(episode, path, overwrite=False)
    monkeypatch.setitem(sys.modules, "plotly.graph_objects", None)
    with pytest.raises(ModuleNotFoundError, match="pip install plotly"):
        jc.viz.save_replay(episode, path)
    with pytest.raises(ValueError, match=r"Choose from: \.gif, \.html, \.acmi"):
        jc.viz.save_replay(episode, tmp_path / "a.mp4")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "mine")
