import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_densify.data.splats.ply import write_ply
from tests.present.rigs import BLUE, GREEN, RED, TILT, balls

OFFSET = np.array([4e6, 5e6, 100])
POINTS = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 1]])


def pose(eye, roll=0, origin=0):
    """From camera to world. Untilted, the camera looks down -z, with y up."""
    matrix = np.eye(4)
    matrix[:3, :3] = TILT @ Rotation.from_euler("z", roll, degrees=True).as_matrix()
    matrix[:3, 3] = TILT @ eye + origin
    return matrix


def nerfstudio(**changes):
    frames = [(pose([0, 0, 5]), 90), (pose([1, 0, 6], roll=90), 2 * np.degrees(np.arctan(0.5)))]
    path = [{"camera_to_world": matrix.ravel().tolist(), "fov": fov, "aspect": 1.5} for matrix, fov in frames]
    return {"render_width": 91, "render_height": 60, "fps": 24, "seconds": 1, "camera_path": path} | changes


def transforms(*frames, **shared):
    return {
        "frames": [{"transform_matrix": pose([0, 0, 5]).tolist(), **own} for own in frames or [{}]],
        **shared,
    }


@pytest.fixture
def render(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ply(Path("scene.ply"), balls(POINTS @ TILT.T, [RED, GREEN, BLUE], 0.15, offset=OFFSET))

    def run(contents, *flags, out="film", encoding="utf-8"):
        text = contents if isinstance(contents, str) else json.dumps(contents)
        Path("path.json").write_text(text, encoding=encoding)
        return cli("render", "scene.ply", "--path=path.json", "--out", out, "--device=cpu", *flags)

    return run


def pictures(folder="film"):
    return [np.asarray(Image.open(path)) for path in sorted(Path(folder).glob("frame_*.png"))]


def centres(image):
    """x and y of the red, the green and the blue ball."""
    y, x = np.indices(image.shape[:2]) + 0.5
    return [[np.average(axis, weights=image[..., channel]) for axis in (x, y)] for channel in range(3)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_nerfstudios_path_is_followed_exactly(render, encoding):
    assert render(nerfstudio(), encoding=encoding)[0] == 0
    first, second = pictures()
    assert first.shape == second.shape == (60, 91, 3)
    np.testing.assert_allclose(centres(first), [[45.5, 30], [45.5, 24], [53, 30]], atol=0.05)
    np.testing.assert_allclose(centres(second), [[45.5, 20], [55.5, 20], [45.5, 30]], atol=0.05)


def test_poses_without_photos_keep_their_order_their_lenses_and_the_datasets_frame(render):
    far = {"file_path": "z.jpg", "transform_matrix": pose([0, 0, 10], origin=OFFSET).tolist()}
    assert (
        render(transforms(far, {"file_path": "a.jpg", "w": 40, "cx": 10}, w=64, h=48, fl_x=50, fl_y=40))[0]
        == 0
    )
    first, second = pictures()
    assert (first.shape, second.shape) == ((48, 64, 3), (48, 40, 3))
    np.testing.assert_allclose(centres(first)[1:], [[32, 20], [32 + 50 / 9, 24]], atol=0.05)
    np.testing.assert_allclose(centres(second)[1:], [[10, 16], [22.5, 24]], atol=0.05)


def test_another_size_holds_the_whole_view(render):
    render(transforms(camera_angle_x=np.pi / 2), "--size=80x80")  # on 1280 by 720, for want of a size
    np.testing.assert_allclose(centres(pictures()[0]), [[40, 40], [40, 32], [50, 40]], atol=0.05)


@pytest.mark.parametrize(("changes", "rate"), [({}, 24), ({"fps": None, "seconds": 0.25}, 8)])
def test_a_video_has_the_rate_of_the_path(render, changes, rate):
    av = pytest.importorskip("av")
    assert render(nerfstudio(**changes), out="film.mp4")[0] == 0
    with av.open("film.mp4") as video:
        assert (video.streams.video[0].average_rate, video.streams.video[0].width) == (rate, 92)


def test_a_video_needs_frames_of_one_size(render):
    pytest.importorskip("av")
    mixed = transforms({"w": 32}, {"w": 48}, h=32, fl_x=30)
    assert "differ in size" in render(mixed, out="film.mp4")[2] and not Path("film.mp4").exists()
    assert render(mixed, "--size=32x32", out="film.mp4")[0] == 0


CROP = {"crop_center": (TILT @ [0, 0.5, 0]).tolist(), "crop_bg_color": {"r": 0, "g": 0, "b": 40}}


def test_the_crop_of_a_path_is_applied(render):
    turn = Rotation.from_matrix(TILT).as_euler("xyz").tolist()
    render(nerfstudio(crop=CROP | {"crop_scale": [0.1, 1.1, 0.1], "crop_rot": turn}))
    assert (pictures()[0].max(axis=(0, 1)) > [200, 200, 0]).all() and pictures()[0][..., 2].max() == 40


def test_distortion_is_left_out_and_said_to_be(render):
    status, _, err = render(transforms(w=32, h=32, fl_x=30, k1=0.1))
    assert status == 0 and "without it" in err


def frame(**changes):
    return [nerfstudio()["camera_path"][0], nerfstudio()["camera_path"][1] | changes]


@pytest.mark.parametrize(
    ("contents", "flags", "cause"),
    [
        ('{"camera_path": [', [], "not valid JSON"),
        ([], [], "no list of poses"),
        (nerfstudio(camera_path=[]), [], "has 0 poses"),
        (nerfstudio(camera_path=frame(camera_to_world=[1, 2])), [], 'frame 1: "camera_to_world" must be'),
        (nerfstudio(camera_path=frame(fov=180)), [], 'frame 1: "fov" is 180'),
        (nerfstudio(render_width="wide"), [], '"render_width" must be'),
        (nerfstudio(render_width=9000), [], "Give --size"),
        (nerfstudio(camera_type="equirectangular"), [], 'Only "perspective"'),
        (nerfstudio(fps=0), [], '"fps" must give'),
        (nerfstudio(crop=CROP), [], '"crop" needs'),
        (nerfstudio(crop=CROP | {"crop_scale": [0.1] * 3}), [], 'No Gaussian lies in the "crop"'),
        (transforms({"transform_matrix": pose([0, 0, -5]).tolist()}, x_fov=50), [], "sees a Gaussian"),
        (transforms(fl_x=50), [], 'Add "w" and "h"'),
        (transforms(x_fov=50, camera_model="OPENCV_FISHEYE"), [], "fisheye"),
        (nerfstudio(), ["--orbit"], "Leave out --orbit"),
        (nerfstudio(), ["--maps=depth,alpha"], "must be depth, normal"),
        (nerfstudio(), ["--path=missing.json"], "missing.json"),
        (nerfstudio(), ["--maps=depth", "--out=film.mp4"], "Give a folder"),
    ],
)
def test_a_broken_path_is_refused_before_anything_is_written(render, contents, flags, cause):
    status, _, err = render(contents, *flags)
    assert status == 1 and cause in err
    assert sorted(path.name for path in Path().iterdir()) == ["path.json", "scene.ply"]


@pytest.mark.parametrize(("size", "step"), [(1, 0.001), (12, 0.01), (0.001, 1e-5)])
def test_maps_hold_the_depth_and_the_normal_of_a_slanted_plane(render, size, step):
    """With a size of 12, the first frame would fit into thousandths, and the second does not."""
    plane = balls([[0, 0, 0], [size, 0, 0]], radius=size)
    plane.opacity_logits[1] = -20  # It only gives the scene a size.
    slant = Rotation.from_euler("xy", [-20, 30], degrees=True)
    plane.quats[0], plane.log_scales[0, 2] = np.roll((Rotation.from_matrix(TILT) * slant).as_quat(), 1), -20
    write_ply(Path("scene.ply"), plane)
    poses = [{"transform_matrix": pose([0, 0, size * away]).tolist()} for away in (3, 8)]
    assert render(transforms(*poses, w=41, h=41, fl_x=40), "--maps=depth,normal")[0] == 0
    assert json.loads(Path("film/maps.json").read_text())["depth_unit_scale_factor"] == step
    normal = slant.apply([0, 0, 1])
    for away, depth, colors in zip((3, 8), pictures("film/depth"), pictures("film/normal"), strict=True):
        assert depth.dtype.itemsize >= 2 and not depth[0].any() and not colors[0].any()
        rays = np.array([[0, 0, -1], [3 / 40, 0, -1], [0, 3 / 40, -1]])
        expected = size * away * normal[2] / -(rays @ normal)
        np.testing.assert_allclose(step * depth[[20, 20, 17], [20, 23, 20]], expected, rtol=3e-3)
        np.testing.assert_allclose(colors[20, 20] / 127.5 - 1, normal, atol=0.01)


def test_the_record_of_the_maps_repeats_the_film_and_leaves_out_its_location(render):
    render(nerfstudio(), "--maps=normal")
    record = json.loads(Path("film/maps.json").read_text())
    assert np.abs(record["frames"][0]["transform_matrix"]).max() < 9 and not Path("film/depth").exists()
    render(record, out="again")
    np.testing.assert_allclose(pictures("again"), pictures(), atol=1)


def test_old_maps_go_with_their_film_and_a_datasets_maps_stay(render):
    render(nerfstudio(), "--maps=depth,normal")
    assert render(transforms(w=16, h=16, fl_x=9), "--overwrite")[0] == 0
    assert [path.name for path in Path("film").iterdir()] == ["frame_00000.png"]
    Path("film/depth").mkdir()
    Path("film/depth/frame_00000.png").write_text("measured")
    assert "did not write it" in render(nerfstudio(), "--maps=depth", "--overwrite")[2]
    assert render(nerfstudio(), "--overwrite")[0] == 0
    assert Path("film/depth/frame_00000.png").read_text() == "measured"
