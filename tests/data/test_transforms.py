import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.posed import write_posed_model
from splat_densify.errors import InputError
from tests.data.captures import NAMES, as_transforms, noise, save, small_model, write_capture, write_cloud

STILL = np.eye(4).tolist()
LEFT = np.tile(np.arange(64) < 32, (48, 1))


def write(root, frames=None, file="transforms.json", **shared):
    """Three photos in images/, and a file whose frames are those with the given settings."""
    for i, name in enumerate(NAMES):
        save(root / "images" / name, noise(i))
    frames = [{}] * 3 if frames is None else frames
    entries = [
        {"file_path": f"images/{name}", "transform_matrix": STILL} | frame
        for name, frame in zip(NAMES, frames, strict=False)
    ]
    (root / file).write_text(json.dumps({"camera_angle_x": 1.0, "frames": entries} | shared))
    return root


def names_of(dataset, indices):
    return [dataset.cameras[index].name for index in indices]


@pytest.mark.parametrize(
    "lens",
    [
        Lens("PINHOLE", 64, 48, (60, 62, 30.5, 25)),
        Lens("SIMPLE_RADIAL", 64, 48, (60, 32, 24, -0.1)),
        Lens("OPENCV", 64, 48, (60, 62, 30.5, 25, 0.1, -0.05, 0.01, -0.02)),
        Lens("FULL_OPENCV", 64, 48, (60, 62, 30.5, 25, 0.1, -0.05, 0.01, -0.02, 0.1, 0.2, 0.03, 0.04)),
        Lens("OPENCV_FISHEYE", 64, 48, (40, 42, 30.5, 25, 0.1, -0.05, 0.03, -0.02)),
    ],
    ids=lambda lens: lens.model,
)
def test_the_same_capture_loads_as_it_does_from_colmap(tmp_path, lens):
    model = small_model(lens=lens)
    lenses = {1: lens, 2: Lens("PINHOLE", 40, 60, (50, 51, 20, 31))}
    model = replace(model, lenses=lenses, shots=(*model.shots[:2], replace(model.shots[2], lens_id=2)))
    expected = load_dataset(write_capture(tmp_path, model))
    shutil.rmtree(tmp_path / "sparse")
    write_cloud(tmp_path / "cloud.ply", model.points, model.colors)
    (tmp_path / "transforms.json").write_text(
        json.dumps(as_transforms(model) | {"ply_file_path": "cloud.ply"})
    )
    for path in tmp_path, tmp_path / "transforms.json":
        dataset = load_dataset(path)
        assert (dataset.root, dataset.train, dataset.notes) == (tmp_path, expected.train, ())
        np.testing.assert_array_equal(dataset.points, expected.points)
        np.testing.assert_array_equal(dataset.colors, expected.colors)
        for i, (ours, theirs) in enumerate(zip(dataset.cameras, expected.cameras, strict=True)):
            assert ours.name == theirs.name
            np.testing.assert_allclose(ours.world_to_camera, theirs.world_to_camera, atol=1e-12)
            np.testing.assert_array_equal(ours.K, theirs.K)
            np.testing.assert_array_equal(dataset.photo(i).rgb, expected.photo(i).rgb)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_camera_looks_along_minus_z_with_y_up(tmp_path, scale):
    pose = [[scale, 0, 0, 1], [0, scale, 0, 2], [0, 0, scale, 3]]
    camera = load_dataset(write(tmp_path, [{"transform_matrix": pose}], fl_x=10)).cameras[0]
    right_and_up = camera.K @ (camera.world_to_camera @ [1 + 1, 2 + 0.5, 3 - 1, 1])[:3]
    np.testing.assert_allclose(right_and_up, [32 + 10, 24 - 5, 1])


@pytest.mark.parametrize(
    ("shared", "own", "model", "params"),
    [
        ({"camera_angle_x": math.pi / 2}, {}, "PINHOLE", (32, 32, 32, 24)),
        ({"camera_angle_x": None, "camera_angle_y": math.pi / 2}, {}, "PINHOLE", (24, 24, 32, 24)),
        ({"x_fov": 90, "y_fov": 90}, {}, "PINHOLE", (32, 24, 32, 24)),
        ({"fl_x": 50, "w": 128.0, "h": 96.0, "cx": "60"}, {}, "PINHOLE", (50, 50, 60, 48)),
        ({"fl_x": 50, "fl_y": 51, "cy": 9}, {"x_fov": 90, "cy": 20}, "PINHOLE", (32, 32, 32, 20)),
        (
            {"fl_x": 50, "k1": 0.1, "k3": 0, "k4": 0},
            {"p2": 0.01},
            "OPENCV",
            (50, 50, 32, 24, 0.1, 0, 0, 0.01),
        ),
        ({"fl_y": 51}, {"fl_x": 60}, "PINHOLE", (60, 51, 32, 24)),
        ({"fl_x": 50, "fl_y": 51}, {"fl_x": 60}, "PINHOLE", (60, 51, 32, 24)),
        ({"fl_x": 50, "fl_y": 51}, {"fl_y": 60}, "PINHOLE", (50, 60, 32, 24)),
        ({"fl_x": 50, "fl_y": 50}, {"fl_x": 60}, "PINHOLE", (60, 60, 32, 24)),
        ({"fl_x": 50}, {"fl_x": 60}, "PINHOLE", (60, 60, 32, 24)),
        ({"fl_x": 50, "is_fisheye": "false", "k1": 0.1}, {}, "OPENCV", (50, 50, 32, 24, 0.1, 0, 0, 0)),
        ({"fl_x": 50, "is_fisheye": "True", "k1": 0.1}, {}, "OPENCV_FISHEYE", (50, 50, 32, 24, 0.1, 0, 0, 0)),
        ({"fl_x": 50, "is_fisheye": True, "k1": 0}, {}, "PINHOLE", (50, 50, 32, 24)),
        ({"fl_x": 50, "camera_model": "OPENCV_FISHEYE"}, {}, "OPENCV_FISHEYE", (50, 50, 32, 24, 0, 0, 0, 0)),
        ({"fl_x": 50, "latlong": "false", "orthographic": 0}, {}, "PINHOLE", (50, 50, 32, 24)),
        ({"fl_x": 50, "is_fisheye": True, "k4": 0.1}, {}, "OPENCV_FISHEYE", (50, 50, 32, 24, 0, 0, 0, 0.1)),
        (
            {"fl_x": 50, "distortion_params": [0.01, 0.02, 0.03, 0, 0.005, 0.006]},
            {},
            "FULL_OPENCV",
            (50, 50, 32, 24, 0.01, 0.02, 0.005, 0.006, 0.03, 0, 0, 0),
        ),
        (
            {"fl_x": 50, "camera_model": "FISHEYE624"},
            {"distortion_params": [0.001] * 12},
            "RAD_TAN_THIN_PRISM_FISHEYE",
            (50, 50, 32, 24, *[0.001] * 12),
        ),
    ],
)
def test_intrinsics(tmp_path, shared, own, model, params):
    lens = load_dataset(write(tmp_path, [own], **shared)).views[0].lens
    assert (lens.model, lens.params) == (model, pytest.approx(params))


@pytest.mark.parametrize(
    "path",
    ["./images/b", "images\\b.png", "Images/B.PNG", "images/b.jpg", "C:\\scan\\images\\b.png", "/gone/b.png"],
)
def test_paths_find_their_photos(tmp_path, path):
    np.testing.assert_array_equal(load_dataset(write(tmp_path, [{"file_path": path}])).photo(0).rgb, noise(1))


def test_photos_outside_the_files_folder_and_reduced_copies(tmp_path, monkeypatch):
    write(tmp_path, [{"file_path": f"../images/{name}"} for name in NAMES], w=64, h=48)
    (tmp_path / "poses").mkdir()
    (tmp_path / "transforms.json").rename(tmp_path / "poses/transforms.json")
    monkeypatch.chdir(tmp_path / "poses")
    assert names_of(load_dataset("."), range(3)) == list(NAMES)
    write(tmp_path / "small", w=128, h=96, fl_x=100)
    (tmp_path / "small/images").rename(tmp_path / "small/images_2")
    assert load_dataset(tmp_path / "small").cameras[0].K[0].tolist() == [50, 0, 32]


def test_missing_photos_can_be_skipped(tmp_path):
    (write(tmp_path) / "images/a.png").unlink()
    with pytest.raises(InputError, match="lacks 1 of the model's 3 photos"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, DatasetOptions(skip_missing=True)).train == (0, 1)


def blender(root, *splits):
    for split in splits:
        for i in range(2):
            save(root / split / f"r_{i}.png", np.dstack([noise(i), 255 * LEFT.astype(np.uint8)]))
        frames = [{"file_path": f"./{split}/r_{i}"} for i in range(2)]
        write(root, frames, f"transforms_{split}.json")
    shutil.rmtree(root / "images")
    return root


def test_blenders_split_and_alpha(tmp_path):
    dataset = load_dataset(blender(tmp_path, "train", "val", "test"))
    assert names_of(dataset, dataset.train) == ["train/r_0.png", "train/r_1.png"]
    assert names_of(dataset, dataset.test) == ["test/r_0.png", "test/r_1.png"]
    assert "transforms_val.json is not used" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.photo(0).alpha, 255 * LEFT)
    np.testing.assert_array_equal(dataset.photo(0).rgb, noise(0) * LEFT[..., None])
    assert load_dataset(tmp_path, DatasetOptions(test_every=0)).test == ()
    assert any("has no effect" in note for note in load_dataset(tmp_path, DatasetOptions(test_every=2)).notes)

    shutil.rmtree(tmp_path / "test")
    dataset = load_dataset(tmp_path)
    assert names_of(dataset, dataset.test) == ["val/r_0.png", "val/r_1.png"]
    shutil.copy(tmp_path / "transforms_train.json", tmp_path / "transforms_val.json")
    dataset = load_dataset(tmp_path)
    assert (names_of(dataset, dataset.train), names_of(dataset, dataset.test)) == (["r_1.png"], ["r_0.png"])


@pytest.mark.parametrize(
    ("lists", "train", "test"),
    [
        ({"train": "ab", "val": "c"}, "ab", "c"),
        ({"train": "a", "val": "b", "test": "c"}, "a", "c"),
        ({"test": "b"}, "ac", "b"),
        ({"train": "ab", "test": "bc"}, "ab", "c"),
    ],
)
def test_nerfstudios_lists(tmp_path, lists, train, test):
    lists = {f"{split}_filenames": [f"./images/{x}.png" for x in letters] for split, letters in lists.items()}
    dataset = load_dataset(write(tmp_path, **lists))
    letters = ["".join(name[0] for name in names_of(dataset, part)) for part in (dataset.train, dataset.test)]
    assert letters == [train, test]


def test_masks_of_nerfstudio_and_instant_ngp(tmp_path):
    save(tmp_path / "masks/shared.png", 255 * LEFT.astype(np.uint8))
    save(tmp_path / "images/dynamic_mask_c.png", 255 * LEFT.astype(np.uint8))
    dataset = load_dataset(write(tmp_path, [*[{"mask_path": "masks\\shared.png"}] * 2, {}]))
    for index, valid in enumerate((LEFT, LEFT, ~LEFT)):
        np.testing.assert_array_equal(dataset.photo(index).valid, valid)
    assert not any("mask" in note for note in dataset.notes)
    save(tmp_path / "other/a.png", 255 * (~LEFT).astype(np.uint8))
    dataset = load_dataset(tmp_path, DatasetOptions(masks=tmp_path / "other"))
    np.testing.assert_array_equal(dataset.photo(0).valid, ~LEFT)
    assert dataset.photo(1).valid is None


def test_a_model_with_new_poses_keeps_the_photos_masks_and_split(tmp_path):
    root = blender(tmp_path / "scene", "train", "test")
    save(root / "train/dynamic_mask_r_0.png", 255 * LEFT.astype(np.uint8))
    before = load_dataset(root)
    write_posed_model(tmp_path / "posed", before, {3: np.eye(4)})
    for path in root, root / "transforms_train.json":
        after = load_dataset(path, DatasetOptions(model=tmp_path / "posed"))
        assert (after.views[:3], after.test) == (before.views[:3], before.test) and after.views[2].mask
        np.testing.assert_array_equal(after.cameras[3].world_to_camera, np.eye(4))


def test_colmap_comes_first_unless_its_photos_are_gone(tmp_path):
    alone = load_dataset(write_capture(tmp_path))
    both = load_dataset(write(tmp_path))
    assert both.fingerprint == alone.fingerprint and "--model transforms.json" in both.notes[0]
    chosen = load_dataset(tmp_path, DatasetOptions(model=Path("transforms.json")))
    assert chosen.fingerprint != alone.fingerprint
    write_capture(tmp_path, small_model(["renamed.png"]), images="elsewhere")
    assert load_dataset(tmp_path).fingerprint == chosen.fingerprint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings(tmp_path, encoding):
    expected, file = load_dataset(write(tmp_path)).fingerprint, tmp_path / "transforms.json"
    file.write_text(file.read_text(), encoding)
    assert load_dataset(tmp_path).fingerprint == expected


@pytest.mark.parametrize(
    ("shared", "own", "message"),
    [
        ({"frames": {}}, {}, 'no list of "frames"'),
        ({"frames": []}, {}, "has no frames"),
        ({}, {"file_path": 7}, 'frame 1: there is no "file_path"'),
        ({}, {"file_path": "images/a.png"}, "lists 'a.png' twice"),
        ({}, {"transform_matrix": None}, r"frame 1 \(b.png\).*4 rows of 4"),
        ({}, {"transform_matrix": [[1, 2], [3]]}, "4 rows of 4"),
        ({}, {"transform_matrix": [[math.nan] * 4] * 4}, "finite numbers"),
        ({}, {"transform_matrix": [*STILL[:3], [1, 2, 3, 1]]}, "transposed"),
        ({}, {"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrors"),
        ({}, {"transform_matrix": np.zeros((4, 4)).tolist()}, "mirrors or skews"),
        ({"camera_angle_x": None}, {}, "no focal length"),
        ({"camera_angle_x": 40}, {}, "must lie between 0 and 3.14"),
        ({}, {"fl_x": "50,5"}, '"fl_x" must be a finite number'),
        ({}, {"fl_x": -50}, "positive focal length"),
        ({}, {"k4": 0.1}, "tools disagree"),
        ({}, {"distortion_params": [0.1]}, "must list 6 numbers"),
        ({"camera_model": "EQUIRECTANGULAR", "fl_x": 64}, {}, "whole panorama of 64x48 has 32"),
        ({"equirectangular": True}, {}, 'equal area.*"latlong"'),
        ({"camera_model": "ORTHOPHOTO"}, {}, "'ORTHOPHOTO' is not supported"),
        ({"orthographic": True}, {}, "'orthographic' is not supported"),
        ({}, {"ftheta_p0": 0}, "'f-theta' is not supported"),
        ({"is_fisheye": "maybe"}, {}, '"is_fisheye" must be true or false'),
        ({"w": 64, "h": 64}, {}, "does not fit its 64x64 camera"),
        ({}, {"mask_path": "masks/b.png"}, "1 missing mask"),
        ({"ply_file_path": "gone.ply"}, {}, "gone.ply, which is missing"),
        ({"ply_file_path": "images/a.png"}, {}, "not a PLY file"),
        ({"test_filenames": ["x.png"]}, {}, "names x.png, which no frame has"),
        ({"test_filenames": ["images/a.png", "images/b.png"]}, {}, "none to train on"),
    ],
)
def test_what_is_refused(tmp_path, shared, own, message):
    frames = shared.pop("frames", None)
    write(tmp_path, [{}, own], **shared)
    if frames is not None:
        (tmp_path / "transforms.json").write_text(json.dumps({"frames": frames}))
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


def test_a_fisheye_without_terms_is_noted(tmp_path):
    assert "ideal fisheye" in load_dataset(write(tmp_path, is_fisheye=True)).notes[0]


def test_the_note_on_wrong_axes_gives_this_files_convention(tmp_path):
    write_cloud(tmp_path / "cloud.ply", small_model().points + np.array([0, 0, 5]), small_model().colors)
    note = load_dataset(write(tmp_path, ply_file_path="cloud.ply")).notes[-1]
    assert "camera-to-world, with x right, y up and the view along -z" in note and "COLMAP" not in note


def test_broken_json_is_located(tmp_path):
    (tmp_path / "transforms.json").write_text('{"frames":\n[,]}')
    with pytest.raises(InputError, match=r"transforms.json is not valid JSON.*line 2"):
        load_dataset(tmp_path)
