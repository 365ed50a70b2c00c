"""The HTML replay, in a real browser with no network."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import jaxcombat as jc
from tests.viz.helpers import NAMES, SHOWN

FLAGS = ["--disable-quic", "--disable-background-networking", "--enable-unsafe-swiftshader"]
PLOT = "document.getElementById('replay')"


@pytest.fixture(scope="module")
def page(episode, tmp_path_factory):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    path = jc.viz.save_replay(episode, tmp_path_factory.mktemp("page") / "a.html", names=NAMES)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 800, "height": 600})
        page.set_default_timeout(120_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function(f"{PLOT}._transitionData?._frames.length")
        yield page
        browser.close()
    assert faults == [path.as_uri()]


def positions(page):
    return 1000 * np.array(
        page.evaluate(f"{PLOT}.data.slice(0, 2).map(t => [t.x[0], t.y[0], t.z[0]])")
    )


def blue_marker(page):
    """Where own's solid blue is on the screen, to the right of and below the legend."""
    image = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    found = np.argwhere(np.abs(image[130:, 100:] - (31, 119, 180)).max(2) < 10)
    assert len(found) > 10
    return np.median(found, axis=0)


def test_the_slider_moves_the_aircraft_and_play_runs_on(page, episode):
    expected = np.array([episode.own[:3], episode.opponent[:3]])
    np.testing.assert_allclose(positions(page), expected[..., 0], atol=0.51)
    before = blue_marker(page)
    rail = page.locator(".slider-rail-touch-rect").bounding_box()
    page.mouse.click(rail["x"] + 0.9 * rail["width"], rail["y"] + rail["height"] / 2)
    page.wait_for_function(f"{PLOT}._fullLayout._currentFrame")
    seconds = float(page.locator(".slider-group > .slider-label").text_content().removesuffix(" s"))
    assert seconds / episode.time[-1] == pytest.approx(0.9, abs=0.04)
    np.testing.assert_allclose(positions(page), expected[..., round(4 * seconds)], atol=0.51)
    assert np.linalg.norm(blue_marker(page) - before) > 30
    page.locator(".updatemenu-button", has_text="play").click()
    page.wait_for_function(f"{PLOT}._fullLayout._currentFrame == '{episode.length}'")
    np.testing.assert_allclose(positions(page), expected[..., -1], atol=0.51)


def test_names_stay_plain_text(page):
    assert page.locator(".legendtext").all_text_contents() == [*SHOWN, "lock"]
    assert page.evaluate("window.ran") is None


def test_a_notebook_gets_small_frames_and_no_formula(episode):
    figure = jc.viz.replay(episode, names=NAMES)
    assert len(figure.frames) == episode.length + 1
    assert max(len(trace.x) for frame in figure.frames for trace in frame.data) < 10
    assert "$" not in figure.to_json()
