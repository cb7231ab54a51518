import numpy as np
import pytest
from PIL import ExifTags, Image

from splat_densify.data.capture.footage import find_footage
from splat_densify.data.prepare.photos import copy_photos, sensor_focal
from tests.data.captures import save
from tests.data.oracle import pycolmap
from tests.prepare.room import view

TAG = ExifTags.Base
SCENE = view(np.zeros(3), size=(128, 96))


def tags(model="A", focal=28, orientation=1, place=None):
    exif = Image.Exif()
    exif.update({TAG.Make: "Maker", TAG.Model: model, TAG.Orientation: orientation})
    exif[ExifTags.IFD.Exif] = {TAG.FocalLengthIn35mmFilm: focal}
    if place:
        exif[ExifTags.IFD.GPSInfo] = dict(enumerate(place, 1))
    return exif.tobytes()


def copied(root):
    notes = []
    stills = copy_photos(find_footage(root / "in"), root / "images", notes, lambda *_: None)
    return {still.name: still for still in stills}, "\n".join(notes)


def assert_shows_the_scene(path):
    with Image.open(path) as image:
        assert image.getexif().get(TAG.Orientation, 1) == 1 and image.format in ("JPEG", "PNG")
        assert np.abs(np.asarray(image, float) - np.asarray(SCENE)).mean() < 4


def test_an_upright_jpeg_is_copied_as_it_is(tmp_path):
    save(tmp_path / "in/day 1/é.JPG", SCENE, format="JPEG", exif=tags())
    assert list(copied(tmp_path)[0]) == ["day 1/é.JPG"]
    assert (tmp_path / "images/day 1/é.JPG").read_bytes() == (tmp_path / "in/day 1/é.JPG").read_bytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize(("orientation", "degrees"), [(1, 0), (3, 180), (6, 90), (8, 270)])
def test_photos_come_out_upright(tmp_path, suffix, orientation, degrees):
    stored, path = SCENE.rotate(degrees, expand=True), tmp_path / f"in/a{suffix}"
    path.parent.mkdir()
    if suffix == ".heic":
        heif = pytest.importorskip("pillow_heif").from_bytes("RGB", stored.size, stored.tobytes())
        heif.save(path, quality=90, exif=tags(orientation=orientation))
    else:
        stored.save(path, exif=tags(orientation=orientation), **({} if suffix == ".tif" else {"quality": 95}))
    (name,) = copied(tmp_path)[0]
    assert_shows_the_scene(tmp_path / "images" / name)
    if suffix in (".jpg", ".heic"):
        camera = pycolmap.infer_camera_from_image(tmp_path / "images" / name)
        assert camera.has_prior_focal_length and camera.focal_length == pytest.approx(103, abs=4)


def test_cameras_are_told_apart(tmp_path):
    photos = {
        "a": (SCENE, tags()),
        "other day/a": (SCENE.rotate(1), tags()),
        "zoomed": (SCENE, tags(focal=50)),
        "other model": (SCENE, tags(model="B")),
        "upside down": (SCENE, tags(orientation=3)),
        "smaller": (SCENE.resize((96, 72)), tags()),
        "untagged": (SCENE, b""),
        "other day/untagged": (SCENE.rotate(1), b""),
    }
    for name, (image, exif) in photos.items():
        save(tmp_path / "in" / f"{name}.jpg", image, exif=exif)
    stills, _ = copied(tmp_path)
    assert stills["a.jpg"].camera == stills["other day/a.jpg"].camera
    assert len({still.camera for still in stills.values()}) == len(photos) - 1


def test_the_place_is_read(tmp_path):
    save(tmp_path / "in/a.jpg", SCENE, exif=tags(orientation=6, place=("S", (10, 30, 0), "E", (20, 0, 36))))
    assert copied(tmp_path)[0]["a.jpg"].place == pytest.approx((-10.5, 20.01))


def test_what_cannot_be_used_is_left_out_and_no_name_is_lost(tmp_path):
    for name in "a.jpg", "b.jpg", "cut.jpg", ".hidden.png", "masks/a.png", "images_2/a.png":
        save(tmp_path / "in" / name, SCENE)
    save(tmp_path / "in/a.bmp", SCENE.rotate(5))
    save(tmp_path / "in/a.tif", SCENE.rotate(10))
    save(tmp_path / "in/icon.png", SCENE.resize((16, 16)))
    save(tmp_path / "in/deep.png", np.full((64, 64), 128 * 257, np.uint16))
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/cut.jpg").read_bytes()[:2000])
    stills, notes = copied(tmp_path)
    assert sorted(stills) == ["a.bmp.jpg", "a.jpg", "a.tif.jpg", "deep.png"]
    assert "cut.jpg cannot be read" in notes and "only 16x16" in notes and "repeated another: b.jpg" in notes
    assert Image.open(tmp_path / "images/deep.png").getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("suffix", [".jfif", ".JPE"])
def test_a_jpeg_under_a_rare_extension_is_only_renamed(tmp_path, suffix):
    save(tmp_path / f"in/a{suffix}", SCENE, format="JPEG")
    assert list(copied(tmp_path)[0]) == ["a.jpg"]
    assert (tmp_path / "images/a.jpg").read_bytes() == (tmp_path / f"in/a{suffix}").read_bytes()


def test_a_namesake_is_a_copy_only_if_it_shows_the_same_view(tmp_path):
    save(tmp_path / "in/left/1.png", SCENE)
    save(tmp_path / "in/graded/1.jpg", SCENE.point(lambda v: 255 * (v / 255) ** 0.6).resize((112, 84)))
    save(tmp_path / "in/left/1.tif", SCENE.rotate(90, expand=True), exif=tags(orientation=6))
    save(tmp_path / "in/right/1.png", view(np.array([0.03, 0, 0]), size=(128, 96)))  # a pixel to the side
    stills, notes = copied(tmp_path)
    assert list(stills) == ["left/1.png", "right/1.png"]
    assert "repeated another: graded/1.jpg, left/1.tif" in notes


@pytest.mark.parametrize(
    ("name", "orientation", "stored"),
    [
        ("a.jpg.mask.png", 1, lambda keep: keep),
        ("a_mask.png", 3, lambda keep: np.rot90(keep, 2)),
        ("masks/a.png", 6, np.rot90),
        (".mask/a.png", 6, lambda keep: keep),
        ("dynamic_mask_a.png", 1, np.logical_not),
    ],
)
def test_a_mask_comes_along_and_turns_with_its_photo(tmp_path, name, orientation, stored):
    keep = np.tile(np.arange(128) < 40, (96, 1))
    degrees = {1: 0, 3: 180, 6: 90}[orientation]
    save(tmp_path / "in/a.jpg", SCENE.rotate(degrees, expand=True), exif=tags(orientation=orientation))
    save(tmp_path / "in" / name, stored(keep))
    assert list(copied(tmp_path)[0]) == ["a.jpg"]
    np.testing.assert_array_equal(Image.open(tmp_path / "masks/a.jpg.png"), 255 * keep)


def test_a_mask_that_does_not_fit_is_named(tmp_path):
    save(tmp_path / "in/a.jpg", SCENE)
    save(tmp_path / "in/a_mask.png", np.ones((64, 64), bool))
    stills, notes = copied(tmp_path)
    assert list(stills) == ["a.jpg"] and "a_mask.png is 64x64, which does not fit" in notes


@pytest.mark.parametrize(
    ("more", "share"), [({}, 2.0), ({TAG.FocalLengthIn35mmFilm: 80}, None), ({TAG.FocalLength: 0}, None)]
)
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_photo_that_was_scaled_down_keeps_its_field_of_view(tmp_path, more, share, orientation):
    """A sensor of 25.4 mm and 4,000 pixels, behind a lens twice as long as that."""
    exif = Image.Exif()
    exif[TAG.Orientation] = orientation
    sensor = {TAG.ExifImageWidth: 4000, TAG.ExifImageHeight: 3000, TAG.FocalPlaneXResolution: 4000.0}
    exif[ExifTags.IFD.Exif] = {**sensor, TAG.FocalPlaneResolutionUnit: 2, TAG.FocalLength: 50.8, **more}
    save(tmp_path / "in/a.jpg", SCENE, exif=exif.tobytes())
    copy_photos(find_footage(tmp_path / "in"), tmp_path / "out", [], lambda *_: None)
    assert sensor_focal(tmp_path / "out/a.jpg") == (share and pytest.approx(share * max(SCENE.size)))
