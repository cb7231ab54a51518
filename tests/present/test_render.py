import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_densify.data.splats.ply import write_ply
from splat_densify.present import camera_path
from splat_densify.present.cameras import write_cameras
from splat_densify.present.film_files import write_film
from splat_densify.present.framing import frame
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls, camera, facing, orbit, survey

DEVICE = f"--device={os.environ.get('SPLAT_DENSIFY_TEST_DEVICE', 'cpu')}"


@pytest.fixture
def run(tmp_path):
    """Red in the middle, green above it, and blue on the right and nearer, on white."""
    positions = np.array([[0, 0, 0], [0, 0, 1], [1, -1, 0], [-1, 1, -1]]) @ TILT.T
    splats = balls(positions, [RED, GREEN, BLUE, 0 * RED], 0.15, background=(255, 255, 255))
    write_ply(tmp_path / "splats.ply", splats)
    write_cameras(tmp_path, orbit(TILT), np.zeros(3))
    return tmp_path


def pictures(folder):
    return np.array([Image.open(path) for path in sorted(folder.glob("frame_*.png"))]) / 255


def spot(image, color):
    return np.argwhere(np.abs(image - color).max(axis=2) < 0.2).mean(axis=0).round().astype(int)


def named(cameras):
    return [replace(camera, name=f"{index}.jpg") for index, camera in enumerate(cameras)]


def steps(path):
    turns = Rotation.from_matrix(path.rotations[1:] @ path.rotations[:-1].transpose(0, 2, 1)).magnitude()
    return np.hypot(turns, np.linalg.norm(np.diff(path.eyes, axis=0), axis=1) / 5)


def test_an_orbit_stands_upright_on_the_files_background(cli, run):
    status, out, _ = cli("render", run, "--out", run / "film", "--orbit", "--frames=4", DEVICE)
    assert status == 0 and "frame 4/4" in out
    frames = pictures(run / "film")
    assert frames.shape == (4, 100, 100, 3) and (frames[:, 0] == 1).all()
    for image in frames[::2]:
        assert np.abs(spot(image, RED) - 50).max() <= 1 and np.abs(spot(image, GREEN) - [30, 50]).max() <= 2
    assert spot(frames[0], BLUE)[1] > 60 > 40 > spot(frames[2], BLUE)[1]


def test_depth_runs_from_red_to_blue(cli, run):
    for name, *flags in ("color",), ("depth", "--depth"):
        cli("render", run, "--out", run / name, "--orbit", "--frames=1", DEVICE, *flags)
    (color,), (depth,) = pictures(run / "color"), pictures(run / "depth")
    near, far = depth[tuple(spot(color, BLUE))], depth[tuple(spot(color, 0 * RED))]
    assert near.argmax() == 0 and far.argmax() == 2 and not depth[0].any()


def test_a_video_holds_the_frames_in_their_colours(cli, run):
    av = pytest.importorskip("av")
    for name in "film", "film.mp4", "film.webp":
        assert cli("render", run, "--out", run / name, "--frames=5", "--size=127", DEVICE)[0] == 0
    expected = pictures(run / "film")
    with av.open(run / "film.mp4") as video:
        assert video.streams.video[0].average_rate == 30
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]) / 255
    assert frames.shape == expected.shape == (5, 128, 128, 3)
    assert np.mean((frames - expected) ** 2) < 1e-3
    with Image.open(run / "film.webp") as animation:
        assert (animation.n_frames, animation.info["loop"]) == (5, 0)


@pytest.mark.parametrize(
    ("source", "route"), [("run", "past 8 cameras"), ("file", "in an orbit"), ("both", "past 10")]
)
def test_the_path_comes_from_the_cameras_at_hand(cli, tiny_run, tiny_dataset, tmp_path, source, route):
    cli("export", tiny_run, tmp_path / "alone.spz")
    given = {"run": [tiny_run], "file": [tmp_path / "alone.spz"]}
    given["both"] = [*given["file"], "--dataset", tiny_dataset]
    status, out, _ = cli("render", *given[source], "--out", tmp_path / "film", "--frames=2", "--size=32")
    assert status == 0 and route in out and pictures(tmp_path / "film").std() > 0.05


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_ring_of_cameras_gives_one_even_loop(shuffled):
    cameras = orbit(TILT)
    order = np.random.default_rng(0).permutation(12) if shuffled else range(12)
    path = camera_path.tour(named([cameras[index] for index in order]), np.zeros(3), 5, None)
    assert steps(path).max() < 1.1 * steps(path).min() and 6 < steps(path).sum() < 8.5
    assert np.linalg.norm(path.eyes[0] - path.eyes[-1]) < 0.15
    assert (
        np.einsum("fi,fi->f", path.rotations[:, 2], -path.eyes) > 0.99 * np.linalg.norm(path.eyes, axis=1)
    ).all()
    assert np.abs(path.rotations[:, 0] @ TILT[:, 2]).max() < 0.01


def test_shake_is_smoothed_away():
    cameras = [camera(np.eye(3), [x / 5, -5, 0.05 * (-1) ** x], 2 * (-1) ** x, 0) for x in range(60)]
    path = camera_path.tour(named(cameras), np.zeros(3), 5, 100)
    assert np.abs(path.eyes[10:-10, 2]).max() < 0.005 and (np.diff(path.eyes[:, 0]) > 0).all()
    assert path.eyes[0, 0] < 1 and path.eyes[-1, 0] > 11


@pytest.mark.parametrize("cameras", [survey(TILT), facing(TILT)[:2], facing(TILT)[:2] * 3, orbit(TILT)[::6]])
def test_any_cameras_give_a_path_without_jumps(cameras):
    path = camera_path.tour(named(cameras), np.zeros(3), 5, None)
    assert steps(path).max() < 0.05
    np.testing.assert_allclose(np.linalg.det(path.rotations), 1)


def test_cameras_in_one_place_give_no_tour_and_an_orbit_starts_at_the_first_view():
    cameras = orbit(TILT)[:1] * 3
    assert camera_path.tour(cameras, np.zeros(3), 5, None) is None
    path = camera_path.orbit(frame(balls([[0, 0, 0]]), cameras), 8)
    np.testing.assert_allclose(path.rotations[0], cameras[0].world_to_camera[:3, :3], atol=1e-6)


def test_only_old_frames_are_replaced_and_only_when_asked(cli, run):
    cli("render", run, "--out", run, "--frames=3")
    assert "--overwrite" in cli("render", run, "--out", run, "--frames=2")[2] and len(pictures(run)) == 3
    assert cli("render", run, "--out", run, "--frames=2", "--overwrite")[0] == 0
    names = {path.name for path in run.iterdir()}
    assert names == {"splats.ply", "cameras.json", "frame_00000.png", "frame_00001.png"}


@pytest.mark.parametrize("name", ["film", "film.mp4"])
def test_an_interruption_leaves_the_earlier_film(tmp_path, name):
    def frames():
        yield np.full((16, 16, 3), 200, np.uint8)
        raise KeyboardInterrupt

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    if name != "film":
        pytest.importorskip("av")
    write_film(tmp_path / name, np.zeros((2, 16, 16, 3), np.uint8))
    before = files()
    with pytest.raises(KeyboardInterrupt):
        write_film(tmp_path / name, frames())
    assert files() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out=film.mp4"], "`capture` extra"),
        (["--out=film.mov"], ".mp4, .webp"),
        (["--out=splats.ply", "--overwrite"], ".mp4, .webp"),
        (["--out=film", "--frames=0"], "--frames is 0"),
        (["--out=film", "--size=99999"], "--size is 99999"),
        (["--out=film", "--dataset=none"], "none"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, run, monkeypatch, flags, cause):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.chdir(run)
    status, _, err = cli("render", run, *flags)
    assert status == 1 and cause in err
    assert len(list(run.iterdir())) == 2
