import struct

import numpy as np
import pytest
from PIL import Image

from splat_densify.cli.main import main
from splat_densify.data.capture.footage import find_footage
from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.prepare.panoramas import WHOLE, find_panoramas
from splat_densify.data.prepare.photos import copy_photos
from splat_densify.data.prepare.pipeline import prepare
from splat_densify.data.prepare.video import take_frames
from splat_densify.errors import InputError
from tests.data.captures import save
from tests.prepare.room import panorama, position_error, view, walk, write_video

slow = pytest.mark.slow
HERE = np.zeros(3)
SPHERE = 'GPano:ProjectionType="equirectangular"'


def flat(eye, yaw):
    return view(eye, yaw, size=(256, 128))


def whole(eye, yaw):
    return panorama(eye, yaw, (256, 128))


def two_circles(eye, yaw):
    y, x = np.indices((128, 256))
    return np.array(flat(eye, yaw)) * (np.hypot(x % 128 - 63.5, y - 63.5) < 64)[..., None]


def judged(tmp_path, choice="auto"):
    """How many of the pictures in in/ are panoramas and how many flat, and the notes."""
    footage, images, notes = find_footage(tmp_path / "in"), tmp_path / "images", []
    if footage.photos:
        stills = copy_photos(footage, images, notes, lambda *_: None)
    else:
        stills = take_frames(footage.videos, 3, images, notes, lambda *_: None)
    stills = find_panoramas(stills, images, choice, notes)
    assert sorted(path.name for path in images.iterdir()) == [still.name for still in stills]
    kinds = [still.projection for still in stills]
    return (kinds.count(WHOLE), kinds.count(None)), " ".join(notes)


@pytest.mark.parametrize(
    ("picture", "xmp", "choice", "counts", "note"),
    [
        (flat, SPHERE, "auto", (3, 0), "as their tags say"),
        (flat, "<GPano:ProjectionType>equirectangular</GPano:ProjectionType>", "auto", (3, 0), "tags say"),
        (whole, "", "auto", (3, 0), "edges join. If they are flat, pass --panorama off"),
        (flat, "", "auto", (0, 3), "do not join. If they are 360-degree panoramas, pass --panorama on"),
        (two_circles, "", "auto", (0, 0), "two fisheye circles"),
        (view, SPHERE, "auto", (0, 0), "cropped, stereo"),
        (
            flat,
            f'{SPHERE} GPano:CroppedAreaImageWidthPixels="256" GPano:FullPanoWidthPixels="512"',
            "auto",
            (0, 0),
            "cropped, stereo",
        ),
        (view, "", "auto", (0, 3), ""),
        (whole, SPHERE, "off", (0, 3), ""),
        (view, "", "on", (3, 0), ""),
    ],
)
def test_photos_are_known_by_their_tags_or_their_looks(tmp_path, picture, xmp, choice, counts, note):
    for i, camera in enumerate(walk(3)):
        save(tmp_path / f"in/{i}.jpg", picture(*camera), xmp=xmp.encode())
    found, notes = judged(tmp_path, choice)
    assert found == counts and note in notes and bool(notes) == bool(note)


@pytest.mark.parametrize("suffix", [".webp", ".tif"])
def test_tags_are_read_before_a_photo_is_converted(tmp_path, suffix):
    xmp = SPHERE.encode()
    save(tmp_path / f"in/a{suffix}", flat(HERE, 0), xmp=xmp, tiffinfo={700: xmp})
    assert judged(tmp_path)[0] == (1, 0)


def tag_as_spherical(video, stereo):
    """Add the box of Google's Spherical Video RFC to the track, which ends an MP4 apart from `udta`."""
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "none"}
    tags |= {"ProjectionType": "equirectangular"} | ({"StereoMode": "top-bottom"} if stereo else {})
    xml = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in tags.items())
    body = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    box, data = struct.pack(">I", 4 + len(body)) + body, bytearray(video.read_bytes())
    for name in b"moov", b"trak":
        start = data.rindex(name) - 4
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + len(box))
    video.write_bytes(data[: start + size] + box + data[start + size :])


@pytest.mark.parametrize(("stereo", "counts"), [(False, (3, 0)), (True, (0, 0))])
def test_a_video_is_known_by_its_tags_whatever_its_shape(tmp_path, stereo, counts):
    tag_as_spherical(write_video(tmp_path / "in/a.mp4", [view(*camera) for camera in walk(3)]), stereo)
    found, notes = judged(tmp_path)
    assert found == counts and "tags say" in notes


@pytest.mark.parametrize("flags", [{"panorama": "yes"}, {"panorama": "on", "fisheye": True}])
def test_flags_that_cannot_be_followed_are_refused(tmp_path, flags):
    with pytest.raises(InputError, match="panorama"):
        prepare(tmp_path, tmp_path / "out", **flags)


@slow
def test_from_a_video_of_a_walk_to_a_trained_scene(tmp_path, capsys):
    cameras = [(eye, 10 * yaw) for eye, yaw in walk(6)]
    video = write_video(tmp_path / "a.mp4", [panorama(*camera) for camera in cameras])
    assert main(["prepare", str(video), "--out", str(tmp_path / "scene")]) == 0
    assert "Registered 6 of 6" in capsys.readouterr().out
    assert position_error(load_dataset(tmp_path / "scene"), [eye for eye, _ in cameras]) < 0.01
    flags = ["--steps", "60", "--max-size", "32", "--budget", "2000", "--refine-poses", "--device", "cpu"]
    assert main(["train", str(tmp_path / "scene"), "--out", str(tmp_path / "run"), *flags]) == 0
    refined = load_dataset(tmp_path / "scene", DatasetOptions(model=tmp_path / "run/refined-model"))
    assert len(refined.test) == 6 and position_error(refined, [eye for eye, _ in cameras]) < 0.03


@slow
def test_panoramas_and_flat_photos_are_placed_together(tmp_path):
    cameras = walk(7)
    for i, camera in enumerate(cameras):
        save(tmp_path / f"in/{i}.png", view(*camera) if i % 2 else panorama(*camera, (1024, 512)))
    save(tmp_path / "in/blank.jpg", Image.new("RGB", (512, 256)), xmp=SPHERE.encode())
    prepared = prepare(tmp_path / "in", tmp_path / "out")
    assert (prepared.cameras, prepared.left_out) == (2, {"Blurred, dark or plain": ["blank.jpg"]})
    assert position_error(load_dataset(tmp_path / "out"), [eye for eye, _ in cameras]) < 0.02


@slow
def test_panoramas_from_one_spot_are_refused(tmp_path):
    for yaw in 0, 50, 170:
        save(tmp_path / f"in/{yaw}.png", panorama(HERE, yaw))
    with pytest.raises(InputError, match="only turned"):
        prepare(tmp_path / "in", tmp_path / "out")


@slow
def test_a_walk_straight_ahead_is_placed(tmp_path):
    eyes = [np.array([0.05 * z * z, 0, z]) for z in np.linspace(-0.8, 0.8, 4)]
    for i, eye in enumerate(eyes):
        save(tmp_path / f"in/{i}.png", panorama(eye))
    prepare(tmp_path / "in", tmp_path / "out")
    assert position_error(load_dataset(tmp_path / "out"), eyes) < 0.01
