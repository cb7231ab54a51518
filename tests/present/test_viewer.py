import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.data.splats.reading import read_splats
from splat_densify.present.cameras import find_cameras
from splat_densify.present.framing import frame
from splat_densify.present.viewer import Address, Viewer, serve
from splat_densify.present.viser_scene import for_viser
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, facing, orbit
from tests.present.screens import HIDE_NOTICES, screen, wait_for, wait_until

pytest.importorskip("viser")
TITLE_IS_CLEAR = """
const { left, right, top, bottom } = document.getElementById("splat-densify").getBoundingClientRect();
const corners = [[left, top], [right, top], [left, bottom], [right, bottom]];
return corners.every(([x, y]) => document.elementFromPoint(x, y)?.tagName === "CANVAS");
"""


def test_a_tilted_scene_stands_upright_follows_updates_and_orbits(browser):
    from selenium.webdriver import ActionChains

    cameras = orbit(TILT)
    up, right = TILT[:, 2], cameras[0].world_to_camera[0, :3]
    with serve(Address(port=0)) as viewer:
        viewer.start(balls([0 * up, up, -up], [RED, GREEN, 0 * RED]), cameras, "<b>my scan")
        browser.get(viewer.url)
        red, green = wait_for(browser, RED, GREEN)
        assert abs(green[0] - red[0]) < 5
        assert green[1] < red[1] - 50
        assert browser.title == "<b>my scan · splat-densify"
        assert "Drag to orbit" in browser.find_element("tag name", "body").text

        grown = balls([0 * up, up, -right], [RED, GREEN, BLUE])
        red, blue = wait_for(browser, RED, BLUE, meanwhile=lambda: viewer.follow(lambda: grown, ", step 7"))
        assert blue[0] < red[0] - 50
        assert abs(blue[1] - red[1]) < 5
        assert "3 Gaussians, step 7" in browser.find_element("tag name", "body").text

        canvas = browser.find_element("tag name", "canvas")
        ActionChains(browser, duration=0).drag_and_drop_by_offset(canvas, 60, 0).perform()
        assert any(abs(wait_for(browser, BLUE)[0][1] - blue[1]) > 5 for _ in range(30))
        viewer.remark(", stopped")
    assert "3 Gaussians, stopped" in browser.find_element("tag name", "body").text


@pytest.mark.slow
def test_on_a_phone_nothing_covers_the_title(browser):
    splats = balls([[-1, 0, 0], [0, 0, 0], [1, 0, 0]], [RED, GREEN, BLUE])
    with serve(Address(port=0)) as viewer:
        viewer.start(splats, orbit(np.eye(3)), "the scan of the old workshop, second attempt/splats.ply")
        viewer.offer_tools(splats, Path("scan"))[0]._on.value = True
        browser.get(viewer.url)
        browser.execute_script(HIDE_NOTICES)
        for size in (360, 740), (740, 360):
            with screen(browser, *size, touch=True):
                wait_until(browser, lambda: browser.find_element("tag name", "textarea").is_displayed())
                wait_until(browser, lambda: browser.execute_script(TITLE_IS_CLEAR))


def test_it_listens_on_loopback_and_steps_past_a_busy_port(capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with serve(Address(port=port)) as viewer:
            assert viewer._server.get_host() == "127.0.0.1"
            assert viewer.url != f"http://127.0.0.1:{port}"
            viewer.follow(lambda: pytest.fail("took a snapshot for nobody"), "")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_covariances_fit_float16_at_any_scale(size):
    splats = balls(np.random.default_rng(0).normal(size=(50, 3)) * size, [RED] * 50, radius=0.01 * size)
    splats.log_scales[0] = 80
    variances = np.einsum("nii->ni", for_viser(splats, frame(splats, []))[1])
    assert np.finfo(np.float16).smallest_normal < variances.min() < variances.max() < np.finfo(np.float16).max


def test_a_needle_turns_with_the_scene():
    turn = Rotation.from_rotvec([0.3, -1.1, 0.6])
    splats = balls([[0, 0, 0], turn.apply([1, 0, 0])], [RED, RED])
    splats.quats[:] = 3 * np.roll(turn.as_quat(), 1)
    splats.log_scales[:] = [0, -20, -20]
    centres, covariances, _, _ = for_viser(splats, frame(splats, orbit(TILT)))
    needle = centres[1] - centres[0]
    np.testing.assert_allclose(covariances[0], np.outer(needle, needle), atol=1e-4)


def test_view_takes_the_lens_of_the_runs_cameras(cli, tiny_run, monkeypatch):
    seen = SimpleNamespace()
    monkeypatch.setattr(
        Viewer, "wait", lambda viewer: setattr(seen, "fov", viewer._server.initial_camera.fov)
    )
    status, out, err = cli("view", tiny_run, "--port=0")
    assert (status, err) == (0, "")
    assert "http://127.0.0.1:" in out
    camera = find_cameras(tiny_run, balls([[0, 0, 0]]))[0]
    assert np.tan(seen.fov / 2) == pytest.approx(camera.height / 2 / camera.K[1, 1])


@pytest.mark.parametrize("ending", [".ply", ".compressed.ply", ".spz", ".sog"])
def test_an_export_opens_away_from_its_run_as_the_run_does(cli, tiny_run, tmp_path, ending):
    cli("export", tiny_run, tmp_path / f"alone{ending}")
    splats = read_splats(tiny_run)
    expected, found = (
        frame(splats, find_cameras(tiny_run, splats)),
        frame(read_splats(tmp_path / f"alone{ending}"), []),
    )
    for name, value in vars(expected).items():
        np.testing.assert_allclose(getattr(found, name), value, atol=1e-5)


def test_a_colour_is_the_one_that_the_cameras_saw():
    splats, cameras = balls([[0, 0, 0]], [0.5] * 3).with_sh_degree(1), facing(np.eye(3))[:1]
    along_y = higher_basis(np.array([[0.0, 1, 0]]), 1)[0]
    splats.shN[0, :, 0] = 0.3 * along_y / (along_y @ along_y)
    np.testing.assert_allclose(
        for_viser(splats, frame(splats, cameras), cameras)[2], [[0.8, 0.5, 0.5]], atol=1e-4
    )


def test_a_far_backdrop_comes_nearer_and_looks_the_same():
    splats = balls([[0, 0, 0], [0, 1e3, 0], [0, 1e6, 0]], radius=1)
    centers, covariances, _, _ = for_viser(splats, frame(splats.select([0]), facing(np.eye(3))[:1]))
    assert centers[1, 1] < centers[2, 1] <= 400
    assert covariances[1, 0, 0] ** 0.5 / centers[1, 1] == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize("flag", ["--port=9000", "--host=127.0.0.1"])
def test_an_address_without_the_viewer_is_refused(cli, tiny_dataset, tmp_path, flag):
    status, _, err = cli("train", tiny_dataset, "--out", tmp_path / "run", flag)
    assert status == 1 and "Add --view" in err
    assert not (tmp_path / "run").exists()


def test_the_viewer_is_told_of_a_stop(cli, tiny_dataset, tmp_path, monkeypatch):
    remarks = []
    monkeypatch.setattr(Viewer, "remark", lambda _, remark: remarks.append(remark))
    monkeypatch.setattr(Viewer, "follow", lambda *_: signal.raise_signal(signal.SIGINT))
    status, _, _ = cli("train", tiny_dataset, "--out", tmp_path, "--steps=50", "--view", "--port=0")
    assert (status, remarks[-1]) == (130, ", stopped at step 1 of 50")


@pytest.mark.parametrize("flag", ["--port=70000", "--host="])
def test_a_bad_address_is_refused(cli, tiny_run, flag):
    status, _, err = cli("view", tiny_run / "splats.ply", flag)
    assert status == 1
    assert flag.partition("=")[0] in err


def test_a_host_that_cannot_be_bound_is_refused(cli, tiny_run, monkeypatch):
    def refuse(*_):
        raise OSError(99, "Cannot assign requested address")

    monkeypatch.setattr(socket.socket, "bind", refuse)
    status, _, err = cli("view", tiny_run / "splats.ply")
    assert status == 1
    assert "Cannot listen on --host" in err


def test_without_viser_training_does_not_start(cli, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    status, _, err = cli("train", tiny_dataset, "--out", tmp_path / "run", "--view")
    assert status == 1
    assert "`viewer` extra" in err
    assert not (tmp_path / "run").exists()


def test_watching_a_run_does_not_change_it(cli, tiny_dataset, tiny_run, tmp_path, monkeypatch):
    counts = []
    monkeypatch.setattr(Viewer, "follow", lambda _, snapshot, remark: counts.append(len(snapshot())))
    flags = ["--steps=120", "--budget=600", "--device=cpu", "--view", "--port=0"]
    status, out, _ = cli("train", tiny_dataset, "--out", tmp_path, *flags)
    assert status == 0
    assert "Watch it at http://127.0.0.1:" in out
    assert counts[0] < counts[-1]
    assert (tmp_path / "splats.ply").read_bytes() == (tiny_run / "splats.ply").read_bytes()
