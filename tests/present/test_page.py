import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, orbit
from tests.present.screens import HIDE_NOTICES, gesture, screen, screenshot, wait_for, wait_until
from tests.splats.splat_samples import random_splats

pytest.importorskip("viser")
NAME = "<title> & `${scan}`"
FIREFOX_SETTINGS = {
    "webgl.force-enabled": True,  # in software
    "dom.w3c_touch_events.enabled": 1,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}
HEADING = "return (window.__viserMutable.cameraControl.getSpherical().theta * 180) / Math.PI"
DRAG_WITHIN_A_FRAME = """
const send = (type, clientX, buttons) => {
  const pointer = { pointerId: 1, pointerType: "mouse", clientX, clientY: 120, buttons, bubbles: true };
  window.__viserMutable.canvas.dispatchEvent(new PointerEvent(type, pointer));
};
send("pointerdown", 100, 1);
for (const x of [110, 120, 130]) send("pointermove", x, 1);
send("pointerup", 130, 0);
"""
HIDE_LABELS = """
const style = document.head.appendChild(document.createElement("style"));
style.textContent = "body * { visibility: hidden !important } canvas { visibility: visible !important }";
"""


@pytest.fixture(scope="module")
def firefox():
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("needs firefox and geckodriver on PATH")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("Firefox has WebGL only with a display: run the tests in xvfb-run")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    for name, value in FIREFOX_SETTINGS.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser


@pytest.fixture(
    params=["browser", pytest.param("firefox", marks=pytest.mark.slow)], ids=["chromium", "firefox"]
)
def any_browser(request):
    browser = request.getfixturevalue(request.param)
    yield browser
    browser.get("about:blank")


@pytest.fixture
def page(cli, tmp_path):
    """Export Gaussians, given in an upright world, from a tilted run."""

    def export(splats):
        (run := tmp_path / NAME).mkdir()
        write_ply(run / "splats.ply", replace(splats, means=splats.means @ TILT.T))
        write_cameras(run, orbit(TILT), np.zeros(3))
        assert cli("export", run, tmp_path / "scene.html")[0] == 0
        return (tmp_path / "scene.html").as_uri()

    return export


def test_it_opens_offline_shows_what_we_render_and_follows_a_quick_drag(any_browser, cli, page, tmp_path):
    browser = any_browser
    splats = replace(random_splats(150, degree=0), background=(230, 240, 255))
    splats.means *= 0.4
    splats.log_scales[:] = splats.log_scales / 3 - 1.2
    # A large Gaussian whose centre is off the screen, which viser by itself would skip.
    splats.means[0], splats.log_scales[0], splats.sh0[0], splats.opacity_logits[0] = [4.5, 1, 0], 0.2, -1.5, 4
    address = page(splats)
    cli("render", tmp_path / NAME, "--out", tmp_path / "ours", "--orbit", "--frames=1", "--size=240")
    ours = np.asarray(Image.open(tmp_path / "ours/frame_00000.png")) / 255
    with screen(browser, 240, 240):
        browser.get(address)
        wait_until(browser, lambda: browser.title == f"{NAME} · splat-densify")
        browser.execute_script(HIDE_LABELS)
        wait_until(browser, lambda: -10 * np.log10(np.mean((screenshot(browser) - ours) ** 2)) > 35)
        before = browser.execute_script(HEADING)
        browser.execute_script(DRAG_WITHIN_A_FRAME)
        assert before - browser.execute_script(HEADING) == pytest.approx(45)  # a turn for 240 pixels
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert [name for name in fetched if not name.startswith(("blob:", "data:"))] == []
    log = [] if browser.name == "firefox" else browser.get_log("browser")  # Only Chromium hands it out.
    errors = [line["message"] for line in log if line["level"] == "SEVERE"]
    assert [text for text in errors if "computeBoundingSphere" not in text] == []  # viser's, on any scene


@pytest.mark.slow
@pytest.mark.parametrize("pointer", ["mouse", "touch"])
def test_it_stands_upright_orbits_and_resets(any_browser, page, pointer):
    browser = any_browser
    with screen(browser, 360, 400, touch=pointer == "touch"):
        browser.get(page(balls([[0, 0, 0], [0, 0, 1], [-1, 0, 0], [1, 0, -1]], [RED, GREEN, BLUE, 0 * RED])))
        wait_until(browser, lambda: "Drag to orbit" in browser.find_element("tag name", "body").text)
        if browser.name != "firefox":
            assert ("Pinch" in browser.find_element("tag name", "body").text) == (pointer == "touch")
        browser.execute_script(HIDE_NOTICES)
        buttons = [button for button in browser.find_elements("tag name", "button") if button.is_displayed()]
        assert [button.text for button in buttons] == ["Reset view"]
        red, green, blue = wait_for(browser, RED, GREEN, BLUE)
        assert abs(green[0] - red[0]) < 5 and green[1] < red[1] - 40 and abs(blue[1] - red[1]) < 5

        before = browser.execute_script(HEADING)
        gesture(browser, pointer, [(150, 300), (200, 300)])
        wait_until(browser, lambda: wait_for(browser, BLUE)[0][1] > blue[1] + 10)
        assert before - browser.execute_script(HEADING) == pytest.approx(45, abs=1)  # a turn for 400 pixels
        buttons[0].click()
        wait_until(browser, lambda: np.abs(wait_for(browser, BLUE)[0] - blue).max() < 2)


@pytest.mark.slow
def test_a_phone_shows_the_subjects_sides_and_a_pinch_zooms_in_proportion(any_browser, page):
    browser = any_browser
    with screen(browser, 360, 740, touch=True):
        browser.get(page(balls([[-2, 0, 0], [2, 0, 0]], [RED, BLUE], radius=0.2)))
        browser.execute_script(HIDE_NOTICES)
        assert not browser.find_elements("id", "still")

        def apart(pixels):
            def holds():
                red, blue = wait_for(browser, RED, BLUE, least=3)
                return abs(blue[0] - red[0] - pixels) < 0.04 * pixels

            return wait_until(browser, holds)

        apart(0.8 * 360)  # as in the photo
        gesture(browser, "touch", [(30, 500), (130, 500)], [(330, 500), (230, 500)])
        apart(0.8 * 360 / 3)
    with screen(browser, 740, 360, touch=True):
        apart(0.8 * 360 / 3)


def test_without_scripts_it_shows_a_picture_and_says_what_to_do(browser, page):
    address = page(balls([[0, 0, 0], [0, 0, 1]], [RED, GREEN]))
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        with screen(browser, 360, 740, touch=True):
            browser.get(address)
            red, green = wait_for(browser, RED, GREEN)
            text = browser.find_element("tag name", "body").text
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    assert abs(red[0] - 180) < 3 and green[1] < red[1] - 40
    assert text.startswith(NAME) and "open it in a web browser" in text


def test_without_viser_nothing_is_written(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    status, _, err = cli("export", tiny_run, tmp_path / "scene.html")
    assert status == 1 and "`viewer` extra" in err
    assert list(tmp_path.iterdir()) == []
