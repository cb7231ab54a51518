from dataclasses import replace

import numpy as np
import pytest

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.present import camera_path
from splat_densify.present.cameras import find_cameras
from splat_densify.present.closeup import close_up, showing_all
from splat_densify.present.framing import frame
from splat_densify.present.viewer import Viewer
from tests.present.rigs import TILT, balls, orbit, shifted


def bench():
    """Close-ups have crowded its middle, and its ends have a Gaussian each."""
    middle = np.random.default_rng(0).normal(0, 0.1, (2000, 3))
    return balls(np.vstack([middle, [[-1.5, 0, 0], [1.5, 0.5, 0.2]]]) @ TILT.T, radius=0.01)


def close_ups():
    return [shifted([camera], -0.8 * camera.center)[0] for camera in orbit(TILT)]


def reach(splats, framing):
    """How near to the picture's edge the Gaussians come during an orbit. Beyond 1 they are out of it."""
    path = camera_path.orbit(framing, 72)
    local = np.einsum("fij,fnj->fni", path.rotations, splats.means - path.eyes[:, None])
    edges = np.tan(framing.field_of_view / 2) * np.array([framing.aspect, 1])
    return (np.abs(local[..., :2]) / edges / local[..., 2:].clip(1e-9)).max()


@pytest.mark.parametrize("shape", [(100, 100), (40, 100), (100, 40)])
@pytest.mark.parametrize("cameras", [close_ups(), orbit(TILT), []], ids=["close-ups", "afar", "no cameras"])
def test_all_that_was_kept_just_fits_into_the_first_view(cameras, shape):
    splats = showing_all(replace(bench(), photo_size=shape), cameras)
    assert 0.85 < reach(splats, close_up(splats, frame(splats, cameras))) < 0.93


def test_a_view_that_was_recorded_without_cameras_gives_way_to_them():
    framing = frame(showing_all(bench(), []), orbit(TILT))
    assert framing.up @ TILT[:, 2] > 0.999


@pytest.mark.parametrize("flags", [["--crop=auto"], ["--crop=auto", "--level"], ["--crop=-9,-9,-9,9,9,9"]])
def test_a_cropped_page_and_file_open_on_all_that_was_kept(cli, tmp_path, monkeypatch, flags):
    pytest.importorskip("viser")
    write_ply(tmp_path / "splats.ply", balls(np.random.default_rng(0).uniform(-1, 1, (3000, 3)), radius=0.01))
    write_cameras(tmp_path, close_ups(), np.zeros(3))
    views = []
    monkeypatch.setattr(Viewer, "show", lambda viewer, splats: views.append((splats, viewer._framing)))
    for name in "scene.html", "scene.spz":
        assert cli("export", tmp_path, tmp_path / name, *flags)[0] == 0
    splats = read_splats(tmp_path / "scene.spz")
    page, file = views[0], (splats, frame(splats, find_cameras(tmp_path / "scene.spz", splats)))
    assert 0.85 < reach(*page) < 0.93 and 0.85 < reach(*file) < 0.93
