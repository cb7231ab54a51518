import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.path_tool import between
from splat_densify.present.ruler import metres, surface_point
from splat_densify.present.viewer import Viewer
from splat_densify.present.viser_scene import to_viewer
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, orbit, shifted
from tests.present.screens import (
    HIDE_NOTICES,
    field,
    gesture,
    press,
    screen,
    screenshot,
    wait_for,
    wait_for_text,
    wait_until,
)

pytest.importorskip("viser")
POINTS = np.array([[-1, 0, 0], [0, 0.5, 0.6], [1, 0, 0]]) @ TILT.T
SCREENS = {"mouse": (900, 360), "touch": (300, 600)}
EYE = "return window.__viserMutable.camera.position.toArray()"


@pytest.fixture
def view(cli, tmp_path, monkeypatch):
    """Runs `view` on a tilted, georeferenced run, and `use(viewer, *tools)` in it. Gives what it printed."""
    offset = np.array([4e6, 5e6, 100])
    write_ply(tmp_path / "splats.ply", balls(POINTS, [RED, GREEN, BLUE], 0.15, offset=offset))
    write_cameras(tmp_path, shifted(orbit(TILT), offset), offset)
    tools, offer = [], Viewer.offer_tools
    monkeypatch.setattr(Viewer, "offer_tools", lambda *given: tools.extend(offer(*given)) or tools)
    monkeypatch.chdir(tmp_path)

    def run(use):
        monkeypatch.setattr(Viewer, "wait", lambda viewer: use(viewer, *tools))
        status, out, err = cli("view", ".", "--port=0")
        assert (status, err) == (0, "")
        return out

    return run


def visitor(position):
    return SimpleNamespace(
        camera=SimpleNamespace(position=position, look_at=(0, 0, 0), aspect=1, image_height=400)
    )


def film(cli, command, *flags):
    """The frames of a suggested command."""
    words = shlex.split(command)
    assert cli(*words[words.index("render") : -1], "frames", *flags)[0] == 0
    return [np.asarray(Image.open(path)) / 255 for path in sorted(Path("frames").iterdir())]


def spots(image, *colors):
    return [np.argwhere(np.abs(image - color).max(axis=2) < 0.1).mean(axis=0)[::-1] for color in colors]


def test_a_click_passes_haze_and_stops_on_a_slanted_surface():
    splats = balls([[0, 0, 9], [0, 0, 5], [0, 0, 1], [0, 0, -1]], radius=1)
    splats.opacity_logits[2], splats.log_scales[1, 2] = -1, -9
    splats.quats[1] = np.roll(Rotation.from_euler("y", -45, degrees=True).as_quat(), 1)
    found = surface_point(splats, np.array([0.3, 0, 0]), np.array([0, 0, 2]), near=0.01, blur=0)
    np.testing.assert_allclose(found, [0.3, 0, 5.3], atol=1e-4)
    assert surface_point(splats, np.array([2.5, 0, 0]), np.array([0, 0, 1]), near=0.01, blur=0) is None


def test_lengths_are_read_as_people_type_them():
    for text in "1.5", " 1,5 M", "150cm", "1500 mm", ".0015 km":
        assert metres(text) == pytest.approx(1.5)
    assert (metres("0,125"), metres("10 ft")) == pytest.approx((0.125, 3.048))
    assert not any(map(metres, ["", "0", "-1", "1,500", "1,500 mm", "nan", "2 furlongs", "9" * 400]))


def test_the_ruler_passes_what_is_cropped_away_and_its_command_gives_metres(view, cli):
    def use(viewer, crop, ruler, _):
        def click(eye, point):
            eye, point = to_viewer(np.array([eye, point]), viewer._framing)
            ruler._clicked(SimpleNamespace(client=visitor(eye), ray_origin=eye, ray_direction=point - eye))

        ruler._real.value = "50 cm"
        click(3 * POINTS[0], POINTS[0])
        click(3 * POINTS[2], 9 * POINTS[2])
        assert "nothing solid" in ruler._note.content and not ruler.flag
        click(3 * POINTS[2], POINTS[2])
        assert ruler.flag == "--scale=0.25"
        crop._on.value, crop._text.value = True, "--level --crop=-9,-0.3,-9,9,9,9"
        crop._typed(SimpleNamespace(client=True))
        click(3 * POINTS[2], POINTS[2])
        assert not ruler.flag
        click(2 * POINTS[1] - POINTS[0], POINTS[0])  # through the green ball

    words = shlex.split(view(use).splitlines()[-1])
    assert cli(*words[words.index("export") :])[0] == 0
    red, blue = read_splats(Path("cropped.spz")).means
    assert np.linalg.norm(red - blue) == pytest.approx(0.5, abs=1e-4)


def test_a_path_meets_each_key_and_swings_around_its_subject():
    angles = np.radians([170, -170, -90, -90])
    keys = np.stack([np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), np.zeros((4, 3))], axis=1)
    frames = between(keys, 60)
    assert len(frames) == 60 and all(np.abs(frames - key).max(axis=(1, 2)).min() < 1e-9 for key in keys)
    np.testing.assert_allclose(np.linalg.norm(frames[:, 0], axis=1), 1)
    assert frames[:, 0, 0].max() < 1e-9 and np.linalg.norm(np.diff(frames, axis=0), axis=2).max() < 0.06
    np.testing.assert_allclose(between(keys, 2), keys, atol=1e-9)


def test_leaving_saves_the_path_with_its_crop_and_without_its_location(view, cli):
    def use(viewer, crop, _, path):
        crop._on.value, crop._text.value = True, "--level --crop=-inf,-0.3,-inf,inf,inf,inf"
        crop._typed(SimpleNamespace(client=True))
        path._seconds.value = 0.5
        for eye in (0, -10, 1), (3, -10, 5):
            path._add(visitor(eye))

    Path("camera_path.json").write_text("mine")
    frames = film(cli, view(use).split("saved path:\n")[1].splitlines()[0], "--size=64")
    assert len(frames) == 15 and (np.max(frames, axis=(0, 1, 2)) > 0.9).tolist() == [True, False, True]
    assert Path("camera_path.json").read_text() == "mine"
    assert (
        np.abs(json.loads(Path("camera_path-2.json").read_text())["camera_path"][0]["camera_to_world"]).max()
        < 9
    )


def opened(browser, viewer, kind, tool):
    browser.get(viewer.url)
    browser.execute_script(HIDE_NOTICES)
    press(browser, kind, f"//label[.='{tool}']")


def panel(browser, kind):
    """Fold or unfold it on a phone, where it covers the scene."""
    if kind == "touch":
        press(browser, kind, "//*[.='splat-densify'][not(*)][not(self::title)]")


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCREENS)
def test_two_points_and_their_length_give_the_scale(view, browser, kind):
    def use(viewer, *_):
        opened(browser, viewer, kind, "Ruler")
        wait_for_text(browser, "Pick two points")
        red, green, blue = wait_for(browser, RED, GREEN, BLUE)
        press(browser, kind, red)
        wait_for_text(browser, "Pick the second point")
        press(browser, kind, blue)
        wait_for_text(browser, "units apart")
        wait_for(browser, [0.9, 0.8, 0.3])  # the ruler's yellow
        field(browser, "Real length").send_keys("50 cm")
        flag = field(browser, "Scale flag")
        wait_until(browser, lambda: abs(float(flag.get_attribute("value")[8:] or 0) - 0.25) < 0.005)
        gesture(browser, kind, (red, np.add(red, [0, -40])))  # It still orbits, and picks nothing.
        wait_until(browser, lambda: abs(wait_for(browser, GREEN)[0][1] - green[1]) > 3)
        assert flag.get_attribute("value").startswith("--scale=0.2")

    with screen(browser, *SCREENS[kind], touch=kind == "touch"):
        assert "--scale=0.2" in view(use)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCREENS)
def test_a_path_films_what_the_viewer_showed(view, browser, cli, kind):
    shown, commands = [], []

    def settled():
        before = browser.execute_script(EYE)
        screenshot(browser)
        return np.allclose(before, after := browser.execute_script(EYE), atol=1e-4) and after

    def use(viewer, *_):
        opened(browser, viewer, kind, "Path")
        press(browser, kind, "//button[.='Save']")
        wait_for_text(browser, "needs two views")
        eyes = []
        for order, drag in ("[1]", 0), ("1 → [2]", 25), ("1 → 2 → [3]", 25):
            if drag:
                gesture(browser, kind, [(60, 120), (60 + drag, 130)])
            eyes.append(wait_until(browser, settled))
            panel(browser, kind)
            shown.append(wait_for(browser, RED, GREEN, BLUE))
            panel(browser, kind)
            press(browser, kind, "//button[.='Add this view']")
            wait_for_text(browser, f"Views {order}")
        press(browser, kind, "//button[.='Earlier']")
        wait_for_text(browser, "Views 1 → [3] → 2")
        press(browser, kind, "//button[.='Previous']")
        wait_until(browser, lambda: np.allclose(browser.execute_script(EYE), eyes[0], atol=1e-2))
        press(browser, kind, "//button[.='Remove']")
        wait_for_text(browser, "Views [3] → 2")
        field(browser, "Seconds").send_keys("\ue009a\ue0001")  # Ctrl-A, then 1
        press(browser, kind, "//button[.='Preview']")
        wait_until(browser, lambda: np.allclose(browser.execute_script(EYE), eyes[1], atol=1e-2))
        press(browser, kind, "//button[.='Save']")
        commands.append(wait_until(browser, lambda: field(browser, "Command").get_attribute("value")))

    with screen(browser, *SCREENS[kind], touch=kind == "touch"):
        assert view(use).endswith(f"  {commands[0]}\n")
    frames = film(cli, commands[0], "--size", max(SCREENS[kind]))
    assert len(frames) == 30 and frames[0].shape[1::-1] == SCREENS[kind]
    assert np.abs(np.subtract(shown[1], shown[2])).max() > 10
    for frame, expected in (frames[0], shown[2]), (frames[-1], shown[1]):
        np.testing.assert_allclose(spots(frame, RED, GREEN, BLUE), expected, atol=1)
