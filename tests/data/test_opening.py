"""Datasets that are incomplete, or hold more than is used, and the advice that they get."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.posed import write_posed_model
from splat_densify.errors import InputError
from splat_densify.suggesting import program
from tests.data.captures import LFS_POINTER, NAMES, noise, save, small_model, write_capture, write_cloud
from tests.data.oracle import pycolmap

CLOUD = small_model(points=150)


@pytest.mark.parametrize(
    ("file", "given", "out"),
    [
        ("my trip/a.JPG", "my trip", "my trip-dataset"),
        ("it's/day 1/a.heic", "it's", "it's-dataset"),
        ("scene/images/a.png", "scene", "scene-dataset"),
        ("clips/walk.MOV", "clips", "clips-dataset"),
        ("clips/walk.mp4", "clips/walk.mp4", "clips/walk-dataset"),
    ],
)
def test_bare_footage_gets_the_command_that_prepares_it(tmp_path, monkeypatch, file, given, out):
    monkeypatch.chdir(tmp_path)
    Path(file).parent.mkdir(parents=True)
    Path(file).touch()
    with pytest.raises(InputError) as caught:
        load_dataset(given)
    assert shlex.split(str(caught.value).splitlines()[-1]) == [
        *shlex.split(program()),
        "prepare",
        given,
        "--out",
        out,
    ]


def test_the_suggested_dataset_is_outside_the_working_folder(tmp_path, monkeypatch):
    save(tmp_path / "trip/a.png", noise())
    monkeypatch.chdir(tmp_path / "trip")
    with pytest.raises(InputError, match=f"prepare . --out {tmp_path}/trip-dataset$"):
        load_dataset(".")


@pytest.fixture(params=["dense", "dense/0", "dense/1"])
def undistorted(tmp_path, request):
    root = write_capture(
        tmp_path / "scene", small_model(lens=Lens("SIMPLE_RADIAL", 64, 48, (60, 32, 24, -0.2)))
    )
    (root / request.param).mkdir(parents=True)
    pycolmap.undistort_images(root / request.param, root / "sparse/0", root / "images")
    return root, root / request.param


def test_photos_only_in_dense_are_used_with_their_own_model(undistorted):
    root, dense = undistorted
    shutil.rmtree(root / "images")
    dataset = load_dataset(root)
    assert dataset.fingerprint == load_dataset(dense).fingerprint and dataset.root == root
    assert dataset.notes == (f"Using {dense}/sparse, since the photos of {root}/sparse/0 are missing.",)
    shutil.rmtree(dense / "sparse")
    with pytest.raises(InputError, match=f"Restore the originals. Those in {dense}/images are undistorted"):
        load_dataset(root)


def test_a_model_with_new_poses_finds_the_photos_of_the_old(undistorted, tmp_path):
    root, dense = undistorted
    for model, photos in (dense / "sparse", dense / "images"), (None, root / "images"):
        write_posed_model(tmp_path / "posed", load_dataset(root, DatasetOptions(model=model)), {})
        assert load_dataset(root, DatasetOptions(model=tmp_path / "posed")).photo_folder == photos


def test_unused_masks_are_named_with_the_flag_that_uses_them(tmp_path):
    (write_capture(tmp_path) / "masks").mkdir()
    assert load_dataset(tmp_path).notes == ()
    for name in NAMES:
        save(tmp_path / "masks" / f"{name}.png", noise())
    (note,) = load_dataset(tmp_path).notes
    assert f"--masks {tmp_path}/masks" in note
    for flag in "masks", "importance":
        assert load_dataset(tmp_path, DatasetOptions(**{flag: tmp_path / "masks"})).notes == ()


@pytest.mark.parametrize(("own", "name"), [(0, "points3D.ply"), (7, "points.ply"), (None, "Points3d.PLY")])
def test_a_ply_stands_in_for_too_few_points(tmp_path, own, name):
    write_capture(tmp_path, small_model(points=own or 0))
    if own is None:
        (tmp_path / "sparse/0/points3D.bin").unlink()
    without = load_dataset(tmp_path)
    write_cloud(tmp_path / "sparse/0" / name, CLOUD.points, CLOUD.colors)
    dataset, expected = load_dataset(tmp_path), load_dataset(write_capture(tmp_path / "whole", CLOUD))
    np.testing.assert_array_equal(dataset.points, expected.points)
    np.testing.assert_array_equal(dataset.colors, expected.colors)
    (note,) = dataset.notes
    assert f"{name} are used" in note
    assert dataset.fingerprint == without.fingerprint  # or a run begun without the cloud could not resume


def test_a_larger_cloud_is_named_and_the_advice_works(tmp_path):
    model = write_capture(tmp_path) / "sparse/0"
    write_cloud(model / "points3D.ply", small_model().points, small_model().colors)
    assert load_dataset(tmp_path).notes == ()  # only a copy, as other trainers leave
    write_cloud(tmp_path / "fused.ply", CLOUD.points, CLOUD.colors)
    (note,) = load_dataset(tmp_path).notes
    assert "fused.ply, with 150 points" in note and f"copy it to {model}/points3D.ply and move" in note
    shutil.copy(tmp_path / "fused.ply", model / "points3D.ply")
    (model / "points3D.bin").unlink()
    assert len(load_dataset(tmp_path).points) == 150


def test_a_damaged_cloud_that_nobody_asked_for_is_only_noted(tmp_path):
    path = write_capture(tmp_path, small_model(points=7)) / "sparse/0/points.ply"
    write_cloud(path, CLOUD.points, CLOUD.colors)
    path.write_bytes(path.read_bytes()[:-50])
    dataset = load_dataset(tmp_path)
    assert len(dataset.points) == 7 and "cut short" in dataset.notes[0]


@pytest.mark.parametrize(
    ("colors", "names", "expected"),
    [
        (np.uint8([[0, 1, 1]]), "red green blue", [0, 1, 1]),
        (np.float32([[0, 0.2, 1]]), "red green blue", [0, 51, 255]),
        (np.float32([[np.nan, 51, 255]]), "r g b", [0, 51, 255]),
        (np.uint16([[0, 51 * 257, 65535]]), "diffuse_red diffuse_green diffuse_blue", [0, 51, 255]),
        (np.float32([[-9, -1.0635, 9]]), "f_dc_0 f_dc_1 f_dc_2", [0, 51, 255]),
        (np.float32([[0, 0, 1]]), "nx ny nz", [128, 128, 128]),
    ],
)
@pytest.mark.parametrize("text", [False, True])
def test_colours_of_clouds(tmp_path, colors, names, expected, text):
    model = write_capture(tmp_path, small_model(points=0)) / "sparse/0"
    write_cloud(model / "points3D.ply", np.array([[5e6 + 0.001, 2, 3]]), colors, names, text=text)
    dataset = load_dataset(tmp_path)
    assert dataset.points.tolist() == [[5e6 + 0.001, 2, 3]] and dataset.colors.tolist() == [expected]


@pytest.mark.parametrize(
    "name",
    [
        *(f"sparse/0/{part}.{kind}" for part in ("cameras", "images", "points3D") for kind in ("bin", "txt")),
        "images/b.png",
        "masks/a.png",
        "transforms_train.json",
    ],
)
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    save(write_capture(tmp_path) / "masks/a.png", noise())
    (tmp_path / name).with_suffix(".bin").unlink(missing_ok=True)
    (tmp_path / name).write_text(LFS_POINTER)
    with pytest.raises(InputError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        load_dataset(
            tmp_path / name if "json" in name else tmp_path, DatasetOptions(masks=tmp_path / "masks")
        )


def test_a_cloud_that_is_a_git_lfs_pointer_is_noted(tmp_path):
    (write_capture(tmp_path, small_model(points=0)) / "sparse/0/points3D.ply").write_text(LFS_POINTER)
    assert "points3D.ply is a Git LFS pointer" in load_dataset(tmp_path).notes[0]
