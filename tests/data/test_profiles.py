"""The stored values below follow from the published matrices between each space and sRGB."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from splat_densify.data.capture.footage import find_footage
from splat_densify.data.capture.hdr import HLG, PQ, frame_to_srgb
from splat_densify.data.capture.profiles import DISPLAY_P3, SRGB_CURVE, matrix_profile
from splat_densify.data.dataset import load_dataset
from splat_densify.data.prepare.photos import copy_photos
from splat_densify.data.prepare.video import take_frames
from tests.data.captures import noise, save, write_capture
from tests.prepare.room import write_video

RED, RED_IN_P3, RED_IN_ADOBE = (200, 40, 40), (184, 57, 50), (172, 44, 44)
P3 = matrix_profile(DISPLAY_P3, SRGB_CURVE)


def flat(color, mode="RGB", size=(128, 96)):
    return Image.new(mode, size, color)


def adobe_tags():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    return exif.tobytes()


WIDE = {
    "PNG": (flat(RED_IN_P3), {"format": "PNG", "icc_profile": P3}),
    "palette": (flat(RED_IN_P3).quantize(), {"format": "PNG", "icc_profile": P3}),
    "JPEG": (flat(RED_IN_P3), {"format": "JPEG", "icc_profile": P3, "quality": 100}),
    "TIFF": (flat(RED_IN_P3), {"format": "TIFF", "icc_profile": P3}),
    "WebP": (flat(RED_IN_P3), {"format": "WEBP", "icc_profile": P3, "lossless": True}),
    "a camera's Adobe RGB": (flat(RED_IN_ADOBE), {"format": "JPEG", "exif": adobe_tags(), "quality": 100}),
}


@pytest.mark.parametrize("kind", WIDE)
def test_a_wide_photo_is_read_as_srgb(tmp_path, kind):
    image, options = WIDE[kind]
    save(write_capture(tmp_path) / "images/a.png", image, **options)
    dataset, as_is = load_dataset(tmp_path, max_size=32), load_dataset(tmp_path, as_is=True)
    np.testing.assert_allclose(dataset.photo(0).rgb[10, 10], RED, atol=2)
    np.testing.assert_allclose(as_is.photo(0).rgb[10, 10], image.convert("RGB").getpixel((0, 0)), atol=1)
    assert "Converted 1 photo to sRGB" in "".join(dataset.notes)
    assert dataset.fingerprint != as_is.fingerprint


def test_alpha_and_masks_are_not_colours(tmp_path):
    save(write_capture(tmp_path) / "images/a.png", flat((*RED_IN_P3, 128), "RGBA"), icc_profile=P3)
    for name in "abc":
        save(tmp_path / f"subject/{name}.png", flat((100, 0, 0)), icc_profile=P3)
    photo = load_dataset(tmp_path, importance=tmp_path / "subject").photo(0)
    np.testing.assert_allclose(photo.rgb[10, 10], np.array(RED) / 2, atol=1)
    assert (photo.alpha == 128).all() and (photo.importance == 100).all()


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), P3[:200]],
    ids=["sRGB", "cut"],
)
def test_srgb_and_damaged_profiles_change_nothing(tmp_path, profile):
    save(write_capture(tmp_path) / "images/a.png", noise(), icc_profile=profile)
    dataset = load_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.photo(0).rgb, noise())
    assert dataset.fingerprint == load_dataset(tmp_path, as_is=True).fingerprint


@pytest.mark.parametrize("kind", [*WIDE, "HEIC", "HEIC that names its space"])
def test_prepare_writes_srgb(tmp_path, kind):
    if kind in WIDE:
        save(tmp_path / f"in/a.{WIDE[kind][1]['format']}", WIDE[kind][0], **WIDE[kind][1])
    else:
        (tmp_path / "in").mkdir()
        heif = pytest.importorskip("pillow_heif").from_pillow(flat(RED_IN_P3))
        tags = {"icc_profile": P3} if kind == "HEIC" else {"color_primaries": 12, "save_nclx_profile": True}
        heif.save(tmp_path / "in/a.heic", quality=100, **tags)
    (still,) = copy_photos(find_footage(tmp_path / "in"), tmp_path / "images", [], lambda *_: None)
    with Image.open(tmp_path / "images" / still.name) as copy:
        np.testing.assert_allclose(copy.getpixel((10, 10)), RED, atol=3)
        assert not copy.info.get("icc_profile")
        assert ExifTags.Base.ColorSpace not in copy.getexif().get_ifd(ExifTags.IFD.Exif)


def test_a_converted_photo_keeps_its_place_and_says_so(tmp_path):
    exif, notes = Image.Exif(), []
    exif[ExifTags.IFD.GPSInfo] = place = {1: "N", 2: (55, 42, 0), 3: "E", 4: (13, 11, 0), 5: b"\0", 6: 40}
    save(tmp_path / "in/a.jpg", flat(RED_IN_P3), icc_profile=P3, exif=exif)
    copy_photos(find_footage(tmp_path / "in"), tmp_path / "images", notes, lambda *_: None)
    with Image.open(tmp_path / "images/a.jpg") as copy:
        assert copy.getexif().get_ifd(ExifTags.IFD.GPSInfo) == place
    assert "GPS" in "".join(notes)


@pytest.mark.parametrize(("curve", "grey", "white"), [(HLG, 0.38, 0.75), (PQ, 0.38, 0.58)])
def test_hdr_keeps_its_middle_tones_and_its_highlights(curve, grey, white):
    """BT.2408 puts a grey card at 26 cd/m2, which is 100 in sRGB if 203 is white."""
    signals = np.round(255 * np.array([grey, white, white + 0.08, white + 0.16])).astype(np.uint8)
    levels = np.asarray(frame_to_srgb(Image.fromarray(signals[None]).convert("RGB"), curve, 9))[
        0, :, 1
    ].tolist()
    assert levels[0] == pytest.approx(100, abs=2) and 215 < levels[1] < levels[2] < levels[3] < 255


@pytest.mark.parametrize(
    ("curve", "primaries", "stored", "expected"),
    [(HLG, 9, (140, 89, 64), (170, 86, 62)), (1, 12, RED_IN_P3, RED), (1, 1, RED, RED)],
)
def test_frames_are_written_as_srgb(tmp_path, curve, primaries, stored, expected):
    """The colour for HLG is what FFmpeg's scaler gives, which clips where ours has a knee."""
    tags = {"color_trc": curve, "color_primaries": primaries}
    video = write_video(tmp_path / "a.mov", [flat(stored)] * 3, codec="libx264", **tags)
    still, *_ = take_frames([video], 3, tmp_path / "images", [], lambda *_: None)
    with Image.open(tmp_path / "images" / still.name) as frame:
        np.testing.assert_allclose(frame.getpixel((10, 10)), expected, atol=5)
