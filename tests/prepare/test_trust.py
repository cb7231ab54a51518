"""Wrong poses are never passed, and masks, zoom and depth maps shape the right ones."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_densify.cli.main import main
from splat_densify.data.capture.depth_maps import DepthMap, write_map
from splat_densify.data.capture.geometry import view_notes
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.optics import absurdity, field_of_view, focal_for
from splat_densify.data.dataset import load_dataset
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.judging import judge, sample_matches, support
from splat_densify.data.prepare.pipeline import prepare
from splat_densify.data.prepare.sfm import Solver
from tests.data.captures import save
from tests.prepare.room import depth, position_error, view, walk, write_photos, write_video

slow = pytest.mark.slow


@pytest.fixture
def synthetic(tmp_path):
    """A true model of nine photos, and their matches."""
    colmap = load_pycolmap()
    colmap.set_random_seed(0)
    options = colmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=9, num_points3D=150)
    with colmap.Database.open(tmp_path / "matches.db") as database:
        return colmap.synthesize_dataset(options, database), sample_matches(database)


def turn(image, degrees):
    colmap = load_pycolmap()
    by = colmap.Rotation3d(Rotation.from_euler("z", degrees, degrees=True).as_matrix())
    image.frame.rig_from_world = colmap.Rigid3d(by, np.zeros(3)) * image.cam_from_world()


def test_a_true_model_passes_whole(synthetic):
    verdict = judge(*synthetic, 9)
    assert not (verdict.fault or verdict.has_play or verdict.is_contradicted or verdict.loose)


def test_a_turned_camera_lowers_the_support_and_is_cut_off(synthetic):
    model, samples = synthetic
    whole = support(model, samples)
    turn(model.image(4), 20)
    assert support(model, samples) < 0.85 * whole
    verdict = judge(model, samples, 9)
    assert (verdict.fault, verdict.loose, verdict.model.num_reg_images()) == (None, {4}, 8)


def test_points_in_one_small_patch_fix_no_pose(synthetic):
    """Every match fits and every photo sees them all, so only the play tells."""
    model, samples = synthetic
    for point in model.points3D.values():
        point.xyz = 0.01 * point.xyz
        for seen in point.track.elements:
            image = model.image(seen.image_id)
            image.point2D(seen.point2D_idx).xy = image.project_point(point.xyz)
    assert "tied together firmly" in judge(model, samples, 9).fault


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda m: setattr(m.camera(1), "focal_length", 160), "field of view of 145 degrees"),
        (lambda m: [turn(m.image(i), 20 * i) for i in m.images], "photos are tied together firmly"),
        (lambda m: [setattr(p, "xyz", p.xyz + 0.02) for p in m.points3D.values()], "miss their features"),
    ],
)
def test_a_wrong_model_gets_its_fault(synthetic, spoil, fault):
    spoil(synthetic[0])
    assert fault in judge(*synthetic, 9).fault


def test_matches_that_the_model_did_not_use_count_against_it(synthetic):
    model, samples = synthetic
    mixed = {p: s if p[1] - p[0] < 3 else s._replace(second=s.second[::-1]) for p, s in samples.items()}
    assert "of the matches contradict it" in judge(model, mixed, 9).fault


@pytest.mark.parametrize(
    ("lens", "degrees", "is_absurd"),
    [
        (Lens("SIMPLE_RADIAL", 640, 480, (455, 320, 240, -0.02)), 70, False),
        (Lens("SIMPLE_RADIAL", 480, 640, (101, 240, 320, 0)), 145, True),
        (Lens("SIMPLE_RADIAL", 640, 480, (455, 320, 240, 1.2)), 70, True),
        (Lens("SIMPLE_FISHEYE", 640, 480, (204, 320, 240)), 180, False),
    ],
)
def test_lenses(lens, degrees, is_absurd):
    assert (round(field_of_view(lens)), bool(absurdity(lens))) == (degrees, is_absurd)
    assert 640 * focal_for(degrees, "FISHEYE" in lens.model) == pytest.approx(lens.focal[0], rel=0.01)
    notes = view_notes(["a.jpg"], [np.eye(4)], [lens], np.zeros((0, 3)))
    assert ["The poses are probably wrong: the lens of a.jpg" in note for note in notes] == [True] * is_absurd


def spoiling(monkeypatch, tries):
    """Make the mapper's first results absurd, with all photos placed."""
    place, left = Solver.place, iter(range(tries))

    def spoiled(*arguments):
        models = place(*arguments)
        if next(left, None) is not None:
            models[0].camera(1).params = [20, 128, 96, 0]
        return models

    monkeypatch.setattr(Solver, "place", spoiled)


@slow
def test_a_wrong_try_is_followed_by_another(tmp_path, monkeypatch):
    spoiling(monkeypatch, 1)
    prepared = prepare(write_photos(tmp_path / "in", walk(6)), tmp_path / "out")
    assert (prepared.tries, prepared.field_of_view) == (2, "64 degrees")
    assert position_error(load_dataset(tmp_path / "out"), [eye for eye, _ in walk(6)]) < 0.01


@slow
def test_only_wrong_tries_end_with_the_cause(tmp_path, monkeypatch, capsys):
    spoiling(monkeypatch, 99)
    assert main(["prepare", str(write_photos(tmp_path / "in", walk(5))), "--out", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    assert "field of view of 162 degrees" in message and "Overlap is not the cause" in message
    assert not (tmp_path / "out").exists()


@slow
def test_fov_settles_what_the_photos_leave_open(tmp_path):
    """A camera that slides past a wall fits any focal length."""
    cameras = [(np.array([x, 0, 1.8]), 0) for x in np.linspace(-0.6, 0.6, 7)]
    prepare(write_photos(tmp_path / "in", cameras, focal=0.5), tmp_path / "out", fov=90)
    assert field_of_view(load_dataset(tmp_path / "out").views[0].lens) == pytest.approx(90, abs=4)


@slow
@pytest.mark.parametrize("by_alpha", [False, True])
def test_masks_hide_a_room_that_stands_still(tmp_path, by_alpha):
    subject = np.zeros((288, 384), bool)
    subject[40:250, 70:310] = True
    room = np.asarray(view(np.zeros(3), size=(384, 288), seed=1))
    for i, camera in enumerate(walk(6)):
        photo = np.where(subject[..., None], view(*camera, size=(384, 288)), room)
        save(tmp_path / f"in/{i}.png", np.dstack([photo, np.uint8(255) * subject]) if by_alpha else photo)
        if not by_alpha:
            save(tmp_path / f"in/masks/{i}.png", subject[::2, ::2])
    prepare(tmp_path / "in", tmp_path / "out")
    model = load_pycolmap().Reconstruction(tmp_path / "out/sparse/0")
    column, row = np.array([f.xy for image in model.images.values() for f in image.points2D], int).T
    assert subject[row, column].all()
    assert position_error(load_dataset(tmp_path / "out"), [eye for eye, _ in walk(6)]) < 0.03


@slow
def test_a_video_that_zooms(tmp_path):
    cameras, focals = walk(10), [0.6] * 5 + [0.9] * 5
    frames = [view(*camera, size=(320, 240), focal=f) for camera, f in zip(cameras, focals, strict=True)]
    prepared = prepare(write_video(tmp_path / "a.mp4", frames), tmp_path / "out")
    dataset = load_dataset(tmp_path / "out")
    assert [camera.K[0, 0] / 320 for camera in dataset.cameras] == pytest.approx(focals, rel=0.03)
    assert position_error(dataset, [eye for eye, _ in cameras]) < 0.03 and "zoom" in prepared.notes[-1]


@slow
@pytest.mark.parametrize("turns", [0, 1])
def test_depth_maps_come_along_and_give_metres(tmp_path, turns):
    cameras = walk(6)
    write_video(tmp_path / "in/rgb.mp4", [view(*camera) for camera in cameras])
    (tmp_path / "in/depth").mkdir()
    sure = np.tile(np.arange(64) >= 40, (48, 1))
    for i, camera in enumerate(cameras):
        measured = np.where(sure, depth(*camera, (64, 48)), 9)
        write_map(tmp_path / f"in/depth/{i:06}.png", np.rot90(measured, turns))
        save(tmp_path / f"in/confidence/{i:06}.png", np.rot90(np.uint8(2) * sure, turns))
    prepare(tmp_path / "in/rgb.mp4", tmp_path / "out")
    first, *_, last = load_dataset(tmp_path / "out").cameras
    assert np.linalg.norm(first.center - last.center) == pytest.approx(
        np.linalg.norm(cameras[0][0] - cameras[-1][0]), rel=0.02
    )
    carried = DepthMap(tmp_path / "out/depth/frame_000002.png").read()
    assert carried == pytest.approx(sure * depth(*cameras[2], (64, 48)), abs=1e-3)


@slow
def test_maps_that_fit_no_scale_are_left_out(tmp_path):
    write_photos(tmp_path / "in/images", walk(5))
    (tmp_path / "in/depth").mkdir()
    for i, camera in enumerate(walk(5)):
        write_map(tmp_path / f"in/depth/{i:02}.png", 1.5**i * depth(*camera, (64, 48)))
    prepared = prepare(tmp_path / "in", tmp_path / "out")
    assert "at any scale" in prepared.notes[-1] and not (tmp_path / "out/depth").exists()


@slow
def test_inspect_finds_poses_that_belong_to_other_photos(tmp_path, capsys):
    prepare(write_photos(tmp_path / "in", walk(6), size=(400, 300)), tmp_path / "out")
    assert main(["inspect", str(tmp_path / "out")]) == 0
    shown = capsys.readouterr().out
    assert "64 degrees" in shown and "fresh matches by 0." in shown and "poses look wrong" not in shown
    for i in 1, 4:
        Image.open(tmp_path / f"in/{i:02}.jpg").rotate(4).save(tmp_path / f"out/images/{i:02}.jpg")
    assert main(["inspect", str(tmp_path / "out")]) == 0
    assert "The poses look wrong" in capsys.readouterr().out
