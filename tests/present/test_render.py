import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageSequence
from scipy.spatial.transform import Rotation

from splat_densify.data.run_cameras import write_cameras
from splat_densify.data.splats.ply import write_ply
from splat_densify.present import camera_path
from splat_densify.present.closeup import close_up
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


@pytest.mark.parametrize("mode", [[], ["--depth"]])
def test_a_transparent_frame_laid_on_a_colour_is_the_frame_on_that_colour(cli, run, mode):
    for name in "transparent", "#00b140":
        cli("render", run, "--out", run / name, "--frames=1", "--background", name, DEVICE, *mode)
    (clear,), (green,) = pictures(run / "transparent"), pictures(run / "#00b140")
    alpha = clear[..., 3:]
    assert alpha[0].max() == 0 and alpha.max() > 0.9
    laid = clear[..., :3] * alpha + (1 - alpha) * np.array([0, 177, 64]) / 255
    np.testing.assert_allclose(laid, green, atol=0.01)


def test_a_webp_keeps_the_transparency_of_each_frame(cli, run):
    pytest.importorskip("av")
    for name in "film", "film.webp":
        cli("render", run, "--out", run / name, "--frames=3", "--background=transparent", DEVICE)
    with Image.open(run / "film.webp") as animation:
        alphas = np.array([np.asarray(frame)[..., 3] for frame in ImageSequence.Iterator(animation)]) / 255
    np.testing.assert_allclose(alphas, pictures(run / "film")[..., 3], atol=0.05)


def test_a_frame_of_another_shape_holds_the_whole_view(cli, run):
    for size in "100", "100x200", "200X100":
        cli("render", run, "--out", run / size, "--frames=1", "--size", size, DEVICE)
    square, tall, wide = (pictures(run / size)[0] for size in ("100", "100x200", "200X100"))
    np.testing.assert_allclose(tall[50:150], square, atol=0.02)
    np.testing.assert_allclose(wide[:, 50:150], square, atol=0.02)


@pytest.mark.parametrize("flags", [[], ["--level"]])
def test_a_portrait_capture_stays_upright_away_from_its_run(cli, run, tmp_path_factory, flags):
    first, *others = orbit(TILT)
    write_cameras(run, [replace(first, height=60), *(replace(c, width=50) for c in others)], np.zeros(3))
    alone = tmp_path_factory.mktemp("away") / "scene.compressed.ply"
    cli("export", run, alone, *flags)
    for source in run, alone:
        _, out, _ = cli("render", source, "--out", run, "--frames=1", "--size=64", "--overwrite")
        assert "of 32 by 64" in out


@pytest.mark.parametrize("flags", [["--size=60x120"], ["--size=120x60", "--orbit"]])
@pytest.mark.parametrize("middle", [[0, 0, 0], [2, 1, 0]])
def test_a_small_subject_fills_every_frame_and_stays_whole(cli, run, middle, flags):
    points = np.random.default_rng(0).normal(size=(400, 3))
    points = 0.2 * points / np.linalg.norm(points, axis=1, keepdims=True) + middle
    write_ply(run / "splats.ply", balls(points @ TILT.T, radius=0.01))
    cli("render", run, "--out", run / "film", "--frames=4", DEVICE, *flags)
    for image in pictures(run / "film"):
        assert 48 <= np.ptp(np.argwhere(image[..., 0] > 0.5), axis=0).min() <= 57


def test_a_scene_around_the_cameras_keeps_the_photos_view():
    splats = balls(np.random.default_rng(0).normal(0, 3, (400, 3)))
    framing = frame(splats, orbit(TILT))
    assert close_up(splats, framing) is framing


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
        (["--out=film", "--size=1080x"], "--size is 1080x"),
        (["--out=film", "--size=640x0"], "--size is 640x0"),
        (["--out=film", "--background=auto"], "must be transparent, black"),
        (["--out=film.mp4", "--background=transparent"], "cannot be transparent"),
        (["--out=film", "--dataset=none"], "none"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, run, monkeypatch, flags, cause):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.chdir(run)
    status, _, err = cli("render", run, *flags)
    assert status == 1 and cause in err
    assert len(list(run.iterdir())) == 2
