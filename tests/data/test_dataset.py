import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from splat_densify.data import dataset as dataset_module
from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from tests.data.captures import NAMES, noise, save, small_model, write_capture, write_text_model
from tests.data.oracle import pycolmap


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_dataset(write_capture(tmp_path_factory.mktemp("clean")))


def names_of(dataset, indices=None):
    return [dataset.cameras[i].name for i in (range(len(dataset.cameras)) if indices is None else indices)]


def test_a_clean_dataset(clean):
    assert (names_of(clean), clean.train, clean.test, clean.notes) == (list(NAMES), (1, 2), (0,), ())
    camera = clean.cameras[1]
    np.testing.assert_array_equal(camera.K, [[60, 0, 30.5], [0, 62, 25], [0, 0, 1]])
    np.testing.assert_allclose(camera.world_to_camera @ [*camera.center, 1], [0, 0, 0, 1], atol=1e-15)
    np.testing.assert_array_equal(clean.photo(1).rgb, noise(1))


@pytest.mark.parametrize(
    ("sparse", "images", "given"),
    [
        ("sparse", "images", "."),
        ("sparse/3", "Images", "."),
        ("colmap/sparse/0", "images", "."),
        ("dense/sparse", "dense/images", "."),
        (".", "images", "."),
        ("sparse/0", ".", "."),
        ("sparse/0", "images", "sparse/0"),
        ("sparse/0", "images", "sparse"),
        ("sparse", "images", "sparse"),
        ("my_model", "images", "my_model"),
        ("colmap/sparse/0", "images", "colmap/sparse/0"),
    ],
)
def test_layouts(tmp_path, monkeypatch, clean, sparse, images, given):
    monkeypatch.chdir(write_capture(tmp_path, sparse=sparse, images=images) / given)
    for path in tmp_path / given, ".":
        dataset = load_dataset(path)
        assert (dataset.fingerprint, dataset.notes) == (clean.fingerprint, ())
        assert dataset.root.resolve() == tmp_path


def test_stray_files_change_nothing_and_nothing_is_written(tmp_path, clean):
    write_capture(tmp_path)
    (tmp_path / "sparse/empty").mkdir()
    for name in "images/._a.png", "images/Thumbs.db", "sparse/.DS_Store", "sparse/0/project.ini":
        (tmp_path / name).write_bytes(b"junk")
    save(tmp_path / "images/0 unregistered.png", noise(9))
    before = sorted(tmp_path.rglob("*"))
    dataset = load_dataset(tmp_path, DatasetOptions(max_size=16))
    dataset.photo(0)
    assert dataset.fingerprint == clean.fingerprint
    assert dataset.notes == ("Not in the model, so not used: 1 picture (0 unregistered.png).",)
    assert sorted(tmp_path.rglob("*")) == before


def test_the_undistorters_model_gets_its_own_photos(tmp_path):
    write_capture(tmp_path, small_model(lens=Lens("SIMPLE_RADIAL", 64, 48, (60, 32, 24, -0.2))))
    pycolmap.undistort_images(tmp_path / "dense", tmp_path / "sparse/0", tmp_path / "images")
    assert load_dataset(tmp_path).photo_folder == tmp_path / "images"
    for path, model in (tmp_path / "dense", None), (tmp_path, Path("dense/sparse")):
        dataset = load_dataset(path, DatasetOptions(model=model))
        assert (dataset.photo_folder, dataset.notes) == (tmp_path / "dense/images", ())


def test_the_largest_model_is_taken_unless_another_is_chosen(tmp_path):
    write_capture(tmp_path, sparse="sparse/1")
    write_model(tmp_path / "sparse/0", small_model(NAMES[:1]))
    dataset = load_dataset(tmp_path)
    assert len(dataset.cameras) == 3
    assert "sparse/1, the largest of 2 models" in dataset.notes[0] and "--model" in dataset.notes[0]
    for choice in "0", "sparse/0", tmp_path / "sparse/0":
        assert len(load_dataset(tmp_path, DatasetOptions(model=Path(choice))).cameras) == 1
    with pytest.raises(InputError, match="--model 7: there is no such folder"):
        load_dataset(tmp_path, DatasetOptions(model=Path("7")))
    (tmp_path / "sparse/1/images.bin").write_bytes(b"")
    with pytest.raises(InputError, match=r"sparse/1/images.bin is damaged.*--model"):
        load_dataset(tmp_path)


def test_binary_files_win_over_text_ones(tmp_path, clean):
    write_text_model(write_capture(tmp_path) / "sparse/0", small_model(NAMES[:1]))
    dataset = load_dataset(tmp_path)
    assert dataset.fingerprint == clean.fingerprint
    assert "the binary ones are used" in dataset.notes[0]


def test_order_and_ids_in_the_files_do_not_matter(tmp_path, clean):
    shutil.rmtree(write_capture(tmp_path) / "sparse")
    model = small_model()
    shots = tuple(replace(shot, lens_id=70) for shot in model.shots[::-1])
    shuffled = type(model)({70: model.lenses[1]}, shots, model.points[::-1], model.colors[::-1])
    write_text_model(tmp_path / "sparse/0", shuffled)
    assert load_dataset(tmp_path).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("remove", "given", "message"),
    [
        ("", "nowhere", "nowhere does not exist"),
        ("", "scene/images/a.png", "a.png is a file"),
        ("", ".", "no COLMAP model.*Did you mean .*scene"),
        ("sparse/0/*", "scene", "scene holds photos or video, but no COLMAP model"),
        ("sparse/0/images.bin", "scene", "has no images.bin or images.txt"),
        ("images/*", "scene", r"None of the 3 photos .*a.png, b.png, c.png.*scene/images"),
    ],
)
def test_what_is_not_a_dataset(tmp_path, remove, given, message):
    write_capture(tmp_path / "scene")
    for path in (tmp_path / "scene").glob(remove) if remove else ():
        path.unlink()
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / given)


def test_only_reduced_copies_are_present(tmp_path):
    write_model(tmp_path / "sparse/0", small_model())
    for name in NAMES:
        save(tmp_path / "images_2" / name, noise(size=(32, 24)))
        save(tmp_path / "images_16" / name, noise(size=(4, 3)))
    dataset = load_dataset(tmp_path, DatasetOptions(max_size=1000))
    np.testing.assert_array_equal(dataset.cameras[0].K, [[30, 0, 15.25], [0, 31, 12.5], [0, 0, 1]])
    assert dataset.photo(0).rgb.shape == (24, 32, 3)
    assert "32x24 and its camera 64x48" in dataset.notes[0]


def test_a_camera_per_photo_and_mixed_sizes(tmp_path):
    model = small_model()
    lenses = {i: Lens("SIMPLE_PINHOLE", w, 40, (50 + i, w / 2, 20)) for i, w in enumerate((80, 20, 40))}
    shots = tuple(replace(shot, lens_id=i) for i, shot in enumerate(model.shots))
    dataset = load_dataset(write_capture(tmp_path, replace(model, lenses=lenses, shots=shots)))
    small = dataset.with_max_size(20)
    assert [small.photo(i).rgb.shape[:2] for i in range(3)] == [(10, 20), (20, 10), (20, 20)]
    assert [camera.K[0, 0] for camera in small.cameras] == [12.5, 25.5, 26]
    assert dataset.photo(0).rgb.shape == small.with_max_size(None).photo(0).rgb.shape == (40, 80, 3)


@pytest.mark.parametrize(
    ("in_model", "on_disk"),
    [
        ("my trip/a 1.png", "my trip/a 1.png"),
        ("été/写真.png", "e\u0301te\u0301/写真.png"),
        ("sub\\a.png", "sub/a.png"),
        ("Sub/A.PNG", "sub/a.png"),
        ("a.v2.JPG", "a.v2.png"),
        ("./a.png", "a.png"),
        ("images/a.png", "a.png"),
        ("C:\\scan\\images\\sub\\a.png", "sub/a.png"),
    ],
)
def test_names_find_their_files(tmp_path, in_model, on_disk):
    write_model(tmp_path / "sparse/0", small_model([in_model]))
    save(tmp_path / "images" / on_disk, noise(7))
    np.testing.assert_array_equal(load_dataset(tmp_path).photo(0).rgb, noise(7))


@pytest.mark.parametrize(
    ("in_model", "on_disk", "message"),
    [
        (["a.jpg"], ["a.png", "a.tif"], "could mean any of a.png, a.tif"),
        (["a.jpg", "a.png"], ["a.png"], "matches both 'a.jpg' and 'a.png'"),
        (["left/a.png"], ["right/a.png"], "None of the"),
        (["../../a.png"], ["../../a.png"], "None of the"),
    ],
)
def test_names_are_never_guessed(tmp_path, in_model, on_disk, message):
    write_model(tmp_path / "scene/sparse/0", small_model(in_model))
    for name in on_disk:
        save(Path(os.path.normpath(tmp_path / "scene/images" / name)), noise())
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "scene")


def test_missing_photos_are_all_listed_and_skipping_keeps_the_split(tmp_path):
    names = [f"{i:02}.png" for i in range(20)]
    write_capture(tmp_path, small_model(names))
    assert load_dataset(tmp_path).test == (0, 8, 16)
    assert load_dataset(tmp_path, DatasetOptions(test_every=0)).train == tuple(range(20))
    for name in names[1:13]:
        (tmp_path / "images" / name).unlink()
    with pytest.raises(InputError, match=r"lacks 12 of the model's 20 photos.*--skip-missing") as caught:
        load_dataset(tmp_path)
    assert str(caught.value).split()[-12:] == names[1:13]
    dataset = load_dataset(tmp_path, DatasetOptions(skip_missing=True))
    assert names_of(dataset, dataset.test) == ["00.png", "16.png"]
    assert "Skipped 12 missing photos" in dataset.notes[0]


@pytest.mark.parametrize("option", [{"max_size": 0}, {"test_every": -1}])
def test_impossible_options(option):
    with pytest.raises(InputError, match="must be"):
        DatasetOptions(**option)


def test_the_fingerprint_follows_content(tmp_path, clean):
    assert load_dataset(write_capture(tmp_path)).with_max_size(8).fingerprint == clean.fingerprint
    save(tmp_path / "images/b.png", noise(9))
    other_photo = load_dataset(tmp_path).fingerprint
    write_capture(tmp_path, replace(small_model(), points=small_model().points + 1))
    assert len({clean.fingerprint, other_photo, load_dataset(tmp_path).fingerprint}) == 3


def test_the_cache_is_bounded_under_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "CACHE_BYTES", 2 * noise().nbytes)
    dataset = load_dataset(write_capture(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        photos = list(pool.map(dataset.photo, [0, 1, 2] * 8))
    assert all((photo.rgb == noise(i % 3)).all() for i, photo in enumerate(photos))
    assert sum(dataset.photo(i) is dataset.photo(i) for i in range(3)) == 2


def with_points(points):
    return replace(small_model(), points=np.array(points, float), colors=np.zeros((len(points), 3), np.uint8))


def test_bad_points_are_dropped_and_counted(tmp_path):
    points = [[1, 0, 0], [np.nan, 0, 0], [0, 0, 1], [1, -0.0, 0], [0, np.inf, 0], [0, 0, 1e300]]
    dataset = load_dataset(write_capture(tmp_path, with_points(points)))
    assert dataset.points.tolist() == [[0, 0, 1], [1, 0, 0]] and dataset.colors.shape == (2, 3)
    assert dataset.notes[:2] == ("Dropped 3 points without finite coordinates.", "Merged 1 duplicate point.")


def test_points_keep_their_colours(clean):
    model = small_model()
    expected = sorted(np.hstack([model.points, model.colors]).tolist())
    assert np.hstack([clean.points, clean.colors]).tolist() == expected


def moved(model, offset):
    shots = tuple(
        replace(s, translation=tuple(s.translation - s.world_to_camera[:3, :3] @ offset)) for s in model.shots
    )
    return replace(model, shots=shots, points=model.points + offset)


MODEL = small_model()
CLOUD = np.random.default_rng(0).uniform(-1, 1, (200, 3))


@pytest.mark.parametrize(
    ("model", "note"),
    [
        (with_points(np.zeros((0, 3))), "no points"),
        (with_points(CLOUD[:7]), "only 7 points, so training adds more by matching"),
        (with_points([*CLOUD, [1e5, 0, 0]]), "Far outliers: 1 point"),
        (replace(MODEL, shots=tuple(replace(s, translation=(0, 0, 4)) for s in MODEL.shots)), "barely move"),
        (moved(MODEL, np.array([5e5, 5e6, 0])), "georeferenced"),
        (with_points(CLOUD - [0, 0, 8]), "world-to-camera"),
        (small_model(lens=Lens("PINHOLE", 64, 48, (0.9, 0.9, 0.5, 0.5))), "must be in pixels"),
    ],
)
def test_odd_geometry_gets_its_note_and_no_other(tmp_path, model, note):
    (only,) = load_dataset(write_capture(tmp_path, model)).notes
    assert note in only


def test_georeferenced_cameras_keep_their_precision(tmp_path, clean):
    offset = np.array([5e5, 5e6, 100])
    dataset = load_dataset(write_capture(tmp_path, moved(MODEL, offset)))
    np.testing.assert_allclose(dataset.cameras[2].center - offset, clean.cameras[2].center, atol=1e-8)
    np.testing.assert_allclose(dataset.points - offset, clean.points, atol=1e-8)


def test_a_model_without_a_points_file(tmp_path):
    (write_capture(tmp_path) / "sparse/0/points3D.bin").unlink()
    dataset = load_dataset(tmp_path)
    assert dataset.points.shape == (0, 3)
    assert "has no points3D" in dataset.notes[0]


@pytest.mark.parametrize(
    ("scene", "photos"), [("garden", 185), ("caliterra", 75), ("skull", 64), ("fern", 20)]
)
def test_real_scenes_raise_no_false_alarm(scenes, scene, photos):
    dataset = load_dataset(scenes / scene, DatasetOptions(max_size=320))
    photo = dataset.photo(0)
    assert len(dataset.cameras) == photos
    assert photo.rgb.shape == (dataset.cameras[0].height, 320, 3) and photo.valid is None
    assert all("duplicate" in note for note in dataset.notes)
