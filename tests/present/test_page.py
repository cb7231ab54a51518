import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splat_densify.data.splats.ply import write_ply
from splat_densify.present.cameras import write_cameras
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, orbit
from tests.present.screens import screen, screenshot, wait_for, wait_until
from tests.splats.splat_samples import random_splats

pytest.importorskip("viser")
NAME = "<title> & `${scan}`"
HIDE_LABELS = """
const style = document.head.appendChild(document.createElement("style"));
style.textContent = "body * { visibility: hidden !important } canvas { visibility: visible !important }";
"""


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


def test_it_opens_offline_and_shows_what_we_render(browser, cli, page, tmp_path):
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
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert [name for name in fetched if not name.startswith(("blob:", "data:"))] == []
    errors = [line["message"] for line in browser.get_log("browser") if line["level"] == "SEVERE"]
    assert [text for text in errors if "computeBoundingSphere" not in text] == []  # viser's, on any scene


@pytest.mark.slow
@pytest.mark.parametrize("pointer", ["mouse", "touch"])
def test_it_stands_upright_and_orbits(browser, page, pointer):
    from selenium.webdriver.common.actions.action_builder import ActionBuilder
    from selenium.webdriver.common.actions.pointer_input import PointerInput

    with screen(browser, 360, 400, touch=pointer == "touch"):
        browser.get(page(balls([[0, 0, 0], [0, 0, 1], [-1, 0, 0], [1, 0, -1]], [RED, GREEN, BLUE, 0 * RED])))
        wait_until(browser, lambda: "Drag to orbit" in browser.find_element("tag name", "body").text)
        assert ("Pinch" in browser.find_element("tag name", "body").text) == (pointer == "touch")
        browser.execute_script(HIDE_LABELS)
        red, green, blue = wait_for(browser, RED, GREEN, BLUE)
        assert abs(green[0] - red[0]) < 5 and green[1] < red[1] - 40 and abs(blue[1] - red[1]) < 5
        drag = ActionBuilder(browser, PointerInput(pointer, pointer), duration=0)
        drag.pointer_action.move_to_location(150, 330).pointer_down().move_by(25, 0).move_by(
            25, 0
        ).pointer_up()
        drag.perform()
        wait_until(browser, lambda: wait_for(browser, BLUE)[0][1] > blue[1] + 10)


def test_without_viser_nothing_is_written(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    status, _, err = cli("export", tiny_run, tmp_path / "scene.html")
    assert status == 1 and "`viewer` extra" in err
    assert list(tmp_path.iterdir()) == []
