import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from splat_densify.data.capture import pictures
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.errors import InputError
from tests.data.captures import PINHOLE, noise, save, small_model, write_capture

GREY = noise()[..., 0]
RADIAL = Lens("SIMPLE_RADIAL", 64, 48, (60, 32, 24, -0.05))


def load_one(root, pixels, suffix=".png", lens=PINHOLE, max_size=None, **saving):
    write_capture(root, small_model([f"a{suffix}"], lens))
    save(root / f"images/a{suffix}", pixels, **saving)
    return load_dataset(root, DatasetOptions(max_size=max_size))


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (GREY, ".png"),
        (GREY.astype(np.uint16) * 257, ".png"),
        (GREY.astype(np.uint16) * 257, ".tif"),
        (Image.fromarray(GREY).convert("P"), ".png"),
        (Image.fromarray(GREY).convert("RGB").convert("CMYK"), ".tif"),
        (Image.fromarray(GREY).convert("RGBA"), ".png"),
        (Image.fromarray(GREY).convert("LA"), ".png"),
    ],
)
def test_pixel_formats_read_alike(tmp_path, pixels, suffix):
    photo = load_one(tmp_path, pixels, suffix).photo(0)
    np.testing.assert_array_equal(photo.rgb, np.dstack([GREY] * 3))
    assert photo.alpha is None and photo.valid is None


@pytest.mark.parametrize("max_size", [None, 8])
def test_cmyk_jpeg(tmp_path, max_size):
    pixels = Image.new("RGB", (64, 48), (200, 90, 30)).convert("CMYK")
    rgb = load_one(tmp_path, pixels, ".jpg", max_size=max_size, quality=98).photo(0).rgb
    assert np.abs(rgb - np.array([200, 90, 30])).max() <= 2


@pytest.mark.parametrize("lens", [PINHOLE, RADIAL])
def test_alpha_means_empty_and_hidden_colours_do_not_bleed(tmp_path, lens):
    pixels = np.full((48, 64, 4), (0, 200, 0, 128), np.uint8)
    pixels[:, :31] = (255, 0, 0, 0)
    photo = load_one(tmp_path, pixels, lens=lens, max_size=32).photo(0)
    assert photo.valid is None
    assert not photo.rgb[..., 0].any()
    assert (photo.alpha[5, 2], photo.alpha[5, 30], photo.rgb[5, 30, 1]) == (0, 128, 100)


def test_palette_transparency(tmp_path):
    photo = load_one(tmp_path, Image.fromarray(GREY).convert("P"), transparency=int(GREY[0, 0])).photo(0)
    np.testing.assert_array_equal(photo.alpha == 0, GREY[0, 0] == GREY)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_the_exif_tag_is_ignored_if_the_stored_pixels_fit(tmp_path, suffix, orientation):
    dataset = load_one(tmp_path, noise(), suffix, exif=tagged(orientation))
    np.testing.assert_array_equal(dataset.photo(0).rgb, noise())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(5, GREY.T), (6, np.rot90(GREY)), (7, GREY[::-1, ::-1].T), (8, np.rot90(GREY, -1))],
)
def test_the_exif_tag_is_applied_if_width_and_height_are_swapped(tmp_path, suffix, orientation, stored):
    quality = {"quality": 100} if suffix == ".jpg" else {}
    dataset = load_one(tmp_path, stored, suffix, exif=tagged(orientation), **quality)
    np.testing.assert_allclose(dataset.photo(0).rgb[..., 0].astype(int), GREY, atol=2)
    assert any("EXIF" in note for note in dataset.notes)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_jpeg_decoded_at_a_smaller_size_does_not_shift(tmp_path, orientation):
    x, y = np.meshgrid(np.arange(401), np.arange(299))  # neither divides by the decoder's factor
    pixels = (128 + 50 * np.sin(x / 12) + 50 * np.sin(y / 12)).astype(np.uint8)
    lens = Lens("SIMPLE_PINHOLE", *((401, 299) if orientation == 1 else (299, 401)), (300, 150, 150))
    dataset = load_one(tmp_path, pixels, ".jpg", lens, max_size=48, quality=98, exif=tagged(orientation))
    camera = dataset.cameras[0]
    with Image.open(tmp_path / "images/a.jpg") as image:
        expected = ImageOps.exif_transpose(image).resize((camera.width, camera.height), Image.LANCZOS)
    assert np.abs(dataset.photo(0).rgb[..., 0] - np.asarray(expected, float)).mean() < 0.6


@pytest.mark.parametrize(
    ("size", "advice"), [((64, 40), "uncropped"), ((48, 64), "Rotate it back"), ((62, 47), "undistorted")]
)
def test_a_photo_of_the_wrong_shape_is_refused_with_both_sizes(tmp_path, size, advice):
    with pytest.raises(InputError, match=f"a.png is {size[0]}x{size[1]}.* 64x48 camera.*{advice}"):
        load_one(tmp_path, noise(size=size))


@settings(max_examples=100)
@given(st.integers(400, 9000), st.integers(400, 9000), st.floats(1, 8), st.sampled_from([np.floor, np.ceil]))
def test_any_rounding_of_a_resize_fits_but_a_crop_does_not(width, height, factor, rounding):
    small = int(rounding(width / factor)), round(height / factor)
    assert pictures.same_shape(small, (width, height))
    assert not pictures.same_shape((int(small[0] * 0.8), small[1]), (width, height))


def test_all_bad_photos_are_reported_before_any_is_used(tmp_path):
    write_capture(tmp_path, small_model(["a.png", "b.jpg", "c.png", "d.tif", "good.png"]))
    save(tmp_path / "images/b.jpg", noise())
    for path in tmp_path / "images/a.png", tmp_path / "images/b.jpg":
        path.write_bytes(path.read_bytes()[:-300])
    (tmp_path / "images/c.png").write_bytes(b"")
    save(tmp_path / "images/d.tif", GREY.astype(np.float32))
    lines = r"a.png cannot be read.*\n.*b.jpg cannot be read.*\n.*c.png is not a .*\n.*d.tif has floating"
    with pytest.raises(InputError, match=f"4 problems:\n.*{lines}"):
        load_dataset(tmp_path)


def test_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="3,072 pixels, over the limit of 1,000"):
        load_one(tmp_path, noise())


def test_a_photo_replaced_after_loading_is_refused(tmp_path):
    dataset = load_one(tmp_path, noise())
    save(tmp_path / "images/a.png", noise(size=(9, 9)))
    with pytest.raises(InputError, match="has changed"):
        dataset.photo(0)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_a_mutated_photo_is_decoded_or_refused_at_the_start(tmp_path, suffix):
    path, random, refusals = tmp_path / f"a{suffix}", np.random.default_rng(0), 0
    save(path, noise(size=(16, 12)), exif=tagged(6))
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(100):
        data = whole.copy()
        data[random.integers(0, 160, 2)] = random.integers(0, 256, 2)  # the headers
        path.write_bytes(data.tobytes())
        try:
            picture = pictures.check_picture(path, (16, 12))
        except InputError:
            refusals += 1
        else:
            assert pictures.decode_photo(picture, picture.size)[0].size == picture.size
    assert refusals
