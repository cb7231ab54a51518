import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.cropping import Box
from splat_densify.present.viewer import Address, Viewer, serve
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, orbit, shifted
from tests.present.screens import HIDE_NOTICES, gesture, screen, screenshot, wait_for, wait_until

pytest.importorskip("viser")
ON_SCREEN = """
const { nodeRefFromName, camera, canvas } = window.__viserMutable, node = nodeRefFromName[arguments[0]];
const { x, y } = node.getWorldPosition(camera.position.clone()).project(camera);
return [((1 + x) * canvas.clientWidth) / 2, ((1 - y) * canvas.clientHeight) / 2];
"""
VISITOR = SimpleNamespace(client=True)


class Hands:
    """Works the tool as a browser's events do."""

    def __init__(self, tool):
        self.tool = tool

    def type(self, text):
        self.tool._text.value = text
        self.tool._typed(VISITOR)

    def toggle_level(self):
        self.tool._level.value = not self.tool._level.value
        self.tool._turned(VISITOR)

    def drag(self):
        handle = self.tool._handles[1, 0]
        handle.position = handle.position / 4
        self.tool._dragged(1, 0, SimpleNamespace(target=handle, phase="end"))


@pytest.fixture
def view(cli, tmp_path, monkeypatch):
    """Runs `view` on a tilted, georeferenced run. `use(hands, shown)` works the box. Gives its last line."""
    offset = np.array([4e6, 5e6, 100])
    splats = balls(np.random.default_rng(0).normal(0.5, 1, (500, 3)), radius=0.01, offset=offset)
    write_ply(tmp_path / "splats.ply", splats)
    write_cameras(tmp_path, shifted(orbit(TILT), offset + 0.3), offset)
    tools, shown, offer = [], [], Viewer.offer_tools
    monkeypatch.setattr(Viewer, "_show_rows", lambda _, rows, remark: shown.append(rows))
    monkeypatch.setattr(Viewer, "offer_tools", lambda *given: tools.extend(offer(*given)) or tools)
    monkeypatch.chdir(tmp_path)

    def run(use):
        def wait(_):
            tools[0]._on.value = True
            use(Hands(tools[0]), lambda: set(shown[-1]))

        monkeypatch.setattr(Viewer, "wait", wait)
        return cli("view", ".", "--port=0")[1].splitlines()[-1]

    return run


def test_the_picture_the_text_and_level_agree_with_export(view, cli, tmp_path):
    def use(hands, shown):
        def check(level):
            text = hands.tool._text.value
            assert hands.tool._level.value == ("--level" in text) == level
            for flags in text, hands.tool.flags:
                assert cli("export", ".", "kept.ply", "--overwrite", *shlex.split(flags))[0] == 0
                assert 50 < len(read_splats(tmp_path / "kept.ply")) == len(shown()) < 490

        hands.drag()
        check(level=True)
        hands.toggle_level()
        check(level=False)
        for text in (
            "--level --crop=-1,-1,-1,1,0.2,inf",
            "--crop '0,-1,-1,1,2,9'",
            "--crop=0,0,0,900,2,2.04 --level",
        ):
            hands.type(text)
            check(level="--level" in text)
        hands.type("--crop auto")
        hands.drag()
        check(level=False)

    view(use)


@pytest.mark.parametrize("dragged", [False, True])
def test_level_turns_the_users_box_and_turns_it_back(view, dragged):
    def use(hands, shown):
        assert len(shown()) > 400
        hands.type("--crop=-0.5,-0.5,0,0.5,inf,1")
        if dragged:
            hands.drag()
        kept = shown()
        hands.toggle_level()
        assert kept < shown() and len(shown()) < 400 / 2
        hands.toggle_level()
        assert shown() == kept

    view(use)


def test_bad_text_is_flagged_and_changes_nothing(view):
    def use(hands, shown):
        before = hands.tool.flags, shown()
        for text in "", "--level", "--crop=1,2,3", "--levl --crop=0,0,0,1,1,1", "--crop=0,0,0,1,1,nan", "<b>":
            hands.type(text)
            assert "has not changed" in hands.tool._fault.content and (hands.tool.flags, shown()) == before
        hands.type("0 0 0 1 1 1")
        assert (hands.tool._fault.content, hands.tool.flags) == ("", "--crop=0,0,0,1,1,1")
        hands.tool._cameras = ()
        hands.type("--level --crop=0,0,0,2,2,2")
        assert "needs cameras" in hands.tool._fault.content and hands.tool.flags == "--crop=0,0,0,1,1,1"

    view(use)


def test_the_suggested_command_runs_and_spares_an_earlier_crop(view, cli, tmp_path):
    (tmp_path / "cropped.spz").write_text("mine")
    counts = []
    words = shlex.split(view(lambda hands, shown: (hands.drag(), counts.append(len(shown())))))
    assert cli(*words[words.index("export") :])[0] == 0
    assert [len(read_splats(tmp_path / "cropped-2.spz"))] == counts
    assert (tmp_path / "cropped.spz").read_text() == "mine"


@pytest.mark.slow
def test_dragging_a_side_of_the_box_hides_what_it_passes(browser):
    from selenium.webdriver.common.by import By

    splats, cameras = balls([[-1, 0, 0], [0, 0, 0], [1, 0, 0]], [RED, GREEN, BLUE], 0.15), orbit(np.eye(3))
    with serve(Address(port=0)) as viewer, screen(browser, 1100, 500):
        viewer.start(splats, cameras, "scan")
        tool, *_ = viewer.offer_tools(splats, Path("scan"))
        browser.get(viewer.url)
        browser.execute_script(HIDE_NOTICES)
        wait_for(browser, RED, BLUE)
        browser.find_element(By.XPATH, "//label[.='Crop']").click()
        field = wait_until(browser, lambda: browser.find_element("tag name", "textarea"))
        wait_until(browser, lambda: field.get_attribute("value").startswith("--level --crop="))
        browser.find_element(By.XPATH, "//button[.='Reset view']").click()
        field.clear()
        field.send_keys("--crop=-1.5,-1,-2,1.5,1")
        wait_until(
            browser, lambda: "The box has not changed" in browser.find_element("tag name", "body").text
        )
        field.send_keys(",2")
        level = browser.find_elements(By.XPATH, "//input[@type='checkbox']")
        wait_until(
            browser, lambda: [box.is_selected() for box in level if box.is_displayed()][:2] == [True, False]
        )
        wait_until(browser, lambda: tool.flags == "--crop=-1.5,-1,-2,1.5,1,2")
        assert "The box has not changed" not in browser.find_element("tag name", "body").text
        wait_until(browser, lambda: abs(browser.execute_script(ON_SCREEN, "/crop/+x")[0] - 700) < 2)
        gesture(browser, "mouse", [(730, 250), (630, 250)])
        wait_until(browser, lambda: "2 in the box" in browser.find_element("tag name", "body").text)
        wait_until(browser, lambda: field.get_attribute("value") == tool.flags)
        assert Box.typed(tool.flags.partition("=")[2]).high == pytest.approx([0.5, 1, 2], abs=0.05)
        wait_until(browser, lambda: np.abs(screenshot(browser) - BLUE).max(axis=2).min() > 0.1)
        wait_for(browser, RED, GREEN)
