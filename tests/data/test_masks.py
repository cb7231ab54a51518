import numpy as np
import pytest
from PIL import Image

from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from tests.data.captures import PINHOLE, noise, save, small_model, write_capture

KEEP = np.tile(np.arange(64) >= 21, (48, 1))
MASK = KEEP.astype(np.uint8) * 255


def masked(root, **options):
    return load_dataset(root, DatasetOptions(masks=root / "masks", **options))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("x/a.jpg.png", MASK),
        ("x/a.png", MASK),
        ("X/A.PNG", KEEP),
        ("x/a.jpg", MASK),
        ("x/a.jpg.mask.png", MASK),
        ("x/a_mask.png", MASK),
        ("x/A-Mask.tif", MASK),
        ("x/mask_a.png", MASK),
        ("x/a.png", KEEP.astype(np.uint8)),
        ("x/a.png", KEEP.astype(np.uint16)),
        ("x/a.png", np.dstack([0 * MASK, 0 * MASK, MASK])),
        ("x/a.png", np.dstack([np.full_like(MASK, 255), MASK])),
        ("x/a.png", MASK.repeat(2, 0).repeat(2, 1)),
    ],
)
def test_black_is_ignored_in_any_form_of_mask(tmp_path, name, pixels):
    save(write_capture(tmp_path, small_model(["x/a.jpg"])) / "masks" / name, pixels)
    photo = masked(tmp_path).photo(0)
    np.testing.assert_array_equal(photo.valid, KEEP)
    np.testing.assert_array_equal(photo.rgb, noise() * KEEP[..., None])
    assert photo.alpha is None


@pytest.mark.parametrize("max_size", [None, 25])
@pytest.mark.parametrize("lens", [PINHOLE, Lens("SIMPLE_RADIAL", 64, 48, (60, 32, 24, 0.1))])
def test_nothing_of_an_ignored_pixel_leaks(tmp_path, lens, max_size):
    save(write_capture(tmp_path, small_model(["a.png"], lens)) / "masks/a.png", MASK)
    save(tmp_path / "images/a.png", np.where(KEEP[..., None], 150, noise()))
    photo = masked(tmp_path, max_size=max_size).photo(0)
    assert 0.63 < photo.valid.mean() < 0.69
    assert np.abs(photo.rgb[photo.valid] - 150.0).max() <= 1


def test_a_mask_turns_with_its_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_capture(tmp_path, small_model(["a.png"]))
    save(tmp_path / "images/a.png", np.rot90(noise()), exif=exif)
    save(tmp_path / "masks/a.png", np.rot90(MASK))
    np.testing.assert_array_equal(masked(tmp_path).photo(0).valid, KEEP)


def test_lacking_and_black_masks_are_noted(tmp_path):
    save(write_capture(tmp_path) / "masks/a.png", np.full_like(MASK, 255))
    save(tmp_path / "masks/b.png", 0 * MASK)
    dataset = masked(tmp_path)
    assert [camera.name for camera in dataset.cameras] == ["a.png", "c.png"]
    assert dataset.photo(0).valid is None
    assert dataset.notes == (
        "No mask for 1 photo, so all pixels count: c.png.",
        "Skipped 1 photo with an all-black mask: b.png.",
    )


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("other/a.png", MASK, "no such folder"),
        ("masks/z.png", MASK, "no mask for any photo. That of a.jpg would be a.jpg.png"),
        ("masks/a.png", MASK[:30], "a.png is 64x30, which does not fit its 64x48"),
        ("masks/a.png", 0 * MASK, "all black"),
    ],
)
def test_unusable_masks(tmp_path, name, pixels, message):
    save(write_capture(tmp_path, small_model(["a.jpg"])) / name, pixels)
    with pytest.raises(InputError, match=message):
        masked(tmp_path)


def test_a_photo_is_not_its_own_mask(tmp_path):
    with pytest.raises(InputError, match="no mask for any photo"):
        load_dataset(write_capture(tmp_path), DatasetOptions(masks=tmp_path / "images"))


@pytest.mark.parametrize("form", ["{}.png.mask.png", "{}_mask.png", ".mask/{}.png"])
def test_masks_among_the_photos_are_noted_and_can_be_used(tmp_path, form):
    masks = [write_capture(tmp_path) / "images" / form.format(letter) for letter in "abc"]
    for path in masks:
        save(path, MASK)
    (note,) = load_dataset(tmp_path).notes
    assert f"--masks {masks[0].parent} ignores" in note
    dataset = load_dataset(tmp_path, DatasetOptions(masks=masks[0].parent))
    assert [view.mask.path for view in dataset.views] == masks and dataset.notes == ()


def test_importance_is_needed_for_training_photos_only(tmp_path):
    options = DatasetOptions(importance=tmp_path / "subject", max_size=32)
    save(write_capture(tmp_path) / "subject/b.png", KEEP.astype(np.uint8))
    with pytest.raises(InputError, match=r"no mask for 1 training photo.*\n  c.png$"):
        load_dataset(tmp_path, options)
    save(tmp_path / "subject/c.png", 0 * MASK)
    held_out, with_subject, without = map(load_dataset(tmp_path, options).photo, range(3))
    assert held_out.importance is None and with_subject.valid is None
    assert with_subject.importance[0, 9:12].tolist() == [0, 128, 255]
    assert not without.importance.any()
