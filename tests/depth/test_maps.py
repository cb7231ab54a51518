"""Finding and reading maps, and bringing them into their cameras."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from splat_densify.data.capture.depth_maps import DepthMap, match_maps, write_map
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.depth import find_maps
from splat_densify.data.depth.maps import rays
from splat_densify.errors import InputError
from tests.data.captures import LFS_POINTER, save, small_model, write_capture

METRES = np.array([[0.5, 0, 2.25], [1.001, 60, 3]], np.float32)
MILLIMETRES = np.round(METRES * 1000).astype(np.uint16)


@pytest.mark.parametrize(
    "name", ["frame_007.png", "FRAME_007.NPY", "frame_007.jpg.png", "frame_007_depth.png", "000007.png"]
)
def test_a_map_is_found_by_its_name_and_never_by_order(tmp_path, name):
    (tmp_path / "left").mkdir()
    (tmp_path / "left" / name).touch()
    found = match_maps(tmp_path, ["left/frame_006.jpg", "left/frame_007.jpg"])
    assert found == {"left/frame_007.jpg": DepthMap(tmp_path / "left" / name)}


def test_values_go_before_their_preview(tmp_path):
    for name in "a.png", "a.npy":
        (tmp_path / name).touch()
    assert match_maps(tmp_path, ["a.jpg"])["a.jpg"].path.name == "a.npy"


@pytest.mark.parametrize(
    "values",
    [
        METRES,
        METRES[..., None].astype(">f8"),
        np.asfortranarray(METRES)[None],
        MILLIMETRES,
        np.where(METRES > 0, METRES, np.inf),
        np.where(METRES > 0, METRES, np.nan),
        np.where(METRES > 0, METRES, -1),
        np.where(METRES > 0, MILLIMETRES, 65535),
    ],
)
def test_arrays_are_read_in_metres(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    np.testing.assert_allclose(DepthMap(tmp_path / "a.npy").read(), METRES, rtol=1e-6)


def test_a_png_is_in_millimetres(tmp_path):
    write_map(tmp_path / "a.png", np.where(METRES > 0, METRES, 70))
    assert np.array_equal(Image.open(tmp_path / "a.png"), MILLIMETRES)
    np.testing.assert_allclose(DepthMap(tmp_path / "a.png").read(), METRES, rtol=1e-6)


@pytest.mark.parametrize("levels", [(0, 1, 2), (0, 127, 255)])
def test_doubted_pixels_are_unknown(tmp_path, levels):
    save(tmp_path / "depth" / "1.png", np.full((2, 6), 1000, np.uint16))
    save(tmp_path / "confidence" / "1.png", np.array([levels], np.uint8))
    assert match_maps(tmp_path / "depth", ["1.jpg"])["1.jpg"].read().tolist() == [[0, 0, 1, 1, 1, 1]] * 2


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: Image.new("RGB", (4, 4), "red").save(path), "coloured picture"),
        ("a.png", lambda path: path.write_text(LFS_POINTER), "Git LFS"),
        ("a.npy", lambda path: path.write_bytes(b""), "cannot be read"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "cannot be read"),
        ("a.npy", lambda path: np.save(path, np.ones((5, 8, 8))), "not one number for each pixel"),
        ("a.npy", lambda path: None, "cannot be read"),
    ],
)
def test_what_is_no_map_is_refused(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        DepthMap(tmp_path / name).read()


def with_ramp(root, lens):
    """A photo and its map of half the size, which both hold the same ramp."""
    write_capture(root, small_model(["a.png"], lens))
    rows, columns = np.indices((lens.height, lens.width))
    ramp = 20 + 100 * (rows / lens.height + abs(2 * columns / lens.width - 0.8))
    save(root / "images" / "a.png", ramp.round().astype(np.uint8))
    save(root / "depths" / "a.png", ramp[::2, ::2].round().astype(np.uint16))
    return load_dataset(root, max_size=40, as_is=True)


def test_a_map_is_undistorted_like_its_photo(tmp_path):
    dataset = with_ramp(tmp_path, Lens("SIMPLE_RADIAL", 256, 192, (200.0, 128.0, 96.0, -0.25)))
    assert abs(1000 * find_maps(dataset).read(dataset, 0) - dataset.photo(0).rgb[..., 0]).max() < 4


def test_a_panoramas_distances_become_each_faces_depth(tmp_path):
    dataset = with_ramp(tmp_path, Lens.panorama(256, 128))
    for index, camera in enumerate(dataset.cameras):
        x, y = rays(camera)
        distance = 1000 * find_maps(dataset).read(dataset, index) * np.sqrt(x * x + y * y + 1)
        assert np.quantile(abs(distance - dataset.photo(index).rgb[..., 0]), 0.9) < 4


@pytest.mark.parametrize("tag", [5, 6, 7, 8])
def test_a_map_on_its_side_is_turned_with_its_photo(tmp_path, tag):
    stored = np.random.default_rng(0).integers(1, 256, (64, 48), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = tag
    write_capture(tmp_path, small_model(["a.png"]))
    save(tmp_path / "images" / "a.png", stored, exif=exif)
    save(tmp_path / "depth" / "a.png", stored.astype(np.uint16))
    dataset, upright = (
        load_dataset(tmp_path),
        ImageOps.exif_transpose(Image.open(tmp_path / "images" / "a.png")),
    )
    assert np.array_equal(np.round(1000 * find_maps(dataset).read(dataset, 0)), upright)


def test_named_maps_go_before_a_folder_and_masked_pixels_are_unknown(tmp_path):
    save(tmp_path / "a.png", np.full((6, 8), 99, np.uint8))
    save(tmp_path / "mask.png", np.tile(np.uint8([0, 255]).repeat(4), (6, 1)))
    save(tmp_path / "lidar" / "other.png", np.full((3, 4), 2000, np.uint16))
    save(tmp_path / "depth" / "a.png", np.full((3, 4), 1000, np.uint16))
    frame = {"file_path": "a.png", "depth_file_path": "lidar\\other.png", "mask_path": "mask.png"}
    frames = [frame | {"transform_matrix": np.eye(4).tolist()}]
    (tmp_path / "transforms.json").write_text(json.dumps({"fl_x": 8, "frames": frames}))
    dataset = load_dataset(tmp_path)
    assert find_maps(dataset).shown(dataset, 0).tolist() == [[0] * 4 + [2] * 4] * 6
    assert find_maps(dataset, tmp_path / "depth").read(dataset, 0).max() == 1
    assert find_maps(replace(dataset, depth_files={})).read(dataset, 0).max() == 1


def test_the_demos_depth_is_not_found_unasked(demo):
    assert not find_maps(demo).files
