from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import uniform_filter1d

from splat_densify.data.prepare.video import take_frames
from splat_densify.errors import InputError
from tests.prepare.room import view, write_video

SCENE = view(np.zeros(3), size=(128, 96))


def taken(root, videos, wanted):
    notes = []
    return take_frames(videos, wanted, root / "images", notes, lambda *_: None), "\n".join(notes)


def numbers(stills):
    return [int(still.name[-10:-4]) for still in stills]


def shaken(axis):
    return Image.fromarray(uniform_filter1d(np.asarray(SCENE), 5, axis))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mpeg4"), ("b.mkv", "mpeg4"), ("c.MOV", "libx264")])
def test_the_sharpest_frame_of_each_stretch_is_taken(tmp_path, name, codec):
    sharp = [3, 9, 10, 16, 24, 37]  # 9 and 10 are neighbours, at the ends of their stretches
    frames = [SCENE if i in sharp else shaken(i % 2) for i in range(40)]
    stills, notes = taken(tmp_path, [write_video(tmp_path / name, frames, codec=codec)], 4)
    assert numbers(stills) == [3, 16, 24, 37] and "4 of 40 frames" in notes


@pytest.mark.parametrize(("wanted", "count"), [(None, 40), (3, 3), (45, 45), (500, 50)])
def test_as_many_frames_as_asked_for(tmp_path, wanted, count):
    stills, _ = taken(tmp_path, [write_video(tmp_path / "a.mp4", [SCENE.resize((32, 32))] * 50)], wanted)
    assert len(set(numbers(stills))) == count


@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_frames_are_upright(tmp_path, rotation):
    video = write_video(tmp_path / "a.mp4", [SCENE.rotate(-rotation, expand=True)] * 3, rotation)
    stills, _ = taken(tmp_path, [video], 3)
    frame = np.asarray(Image.open(tmp_path / "images" / stills[0].name), float)
    assert np.abs(frame - np.asarray(SCENE)).mean() < 5


def test_pixels_become_square_and_hdr_is_noted(tmp_path):
    video = write_video(
        tmp_path / "a.mov", [SCENE] * 3, codec="libx264", sample_aspect_ratio=Fraction(3, 2), color_trc=18
    )
    stills, notes = taken(tmp_path, [video], 3)
    assert Image.open(tmp_path / "images" / stills[0].name).size == (192, 96) and "is HDR" in notes


def test_videos_share_the_frames_but_not_a_camera(tmp_path):
    videos = [write_video(tmp_path / name, [SCENE] * count) for name, count in (("a.mp4", 10), ("a.mov", 20))]
    stills, _ = taken(tmp_path, videos, 6)
    assert [still.name.split("/")[0] for still in stills] == ["01-a"] * 2 + ["02-a"] * 4
    assert len({still.camera for still in stills}) == 2


@pytest.mark.parametrize("kept", [0, 1, 20, 3000])
def test_a_video_that_was_cut_short(tmp_path, kept):
    video = write_video(tmp_path / "a.mp4", [SCENE] * 3)
    video.write_bytes(video.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a.mp4 (is not a readable video|holds no)"):
        taken(tmp_path, [video], 3)
