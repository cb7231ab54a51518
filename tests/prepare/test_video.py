from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import uniform_filter1d

from splat_densify.data.prepare.video import take_frames
from splat_densify.errors import InputError
from tests.data.captures import LFS_POINTER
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


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_frames_are_upright(tmp_path, rotation, mirror):
    stored = (ImageOps.mirror(SCENE) if mirror else SCENE).rotate(-rotation, expand=True)
    video = write_video(tmp_path / "a.mp4", [stored] * 3, rotation, mirror=mirror)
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


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)]
)
def test_a_video_that_still_plays_is_not_taken_for_whole(tmp_path, name, options):
    video = write_video(tmp_path / name, [SCENE.rotate(i) for i in range(30)], options=options)
    assert "cut short" not in taken(tmp_path, [video], 3)[1]
    video.write_bytes(video.read_bytes()[: int(0.4 * video.stat().st_size)])
    stills, notes = taken(tmp_path, [video], 3)
    assert len(stills) == 3 and f"{name} was cut short: it holds 0.4 of its 1.0 seconds" in notes


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_that_runs_on_is_no_sign_of_a_cut(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        picture, sound = container.add_stream("libx264", rate=30), container.add_stream("aac", rate=8000)
        picture.width, picture.height = SCENE.size
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        for stream, frames in (
            (picture, [av.VideoFrame.from_image(SCENE) for _ in range(9)]),
            (sound, [silence]),
        ):
            container.mux([packet for frame in (*frames, None) for packet in stream.encode(frame)])
    assert "cut short" not in taken(tmp_path, [tmp_path / name], 3)[1]


@pytest.mark.parametrize(
    ("colorspace", "color_range", "levels"),
    [(1, 1, (73, 112, 198)), (1, 2, (66, 109, 208)), (6, 1, (85, 104, 198))],
    ids=["BT.709", "BT.709 in full range", "BT.601"],
)
def test_colour_tags_are_honoured(tmp_path, colorspace, color_range, levels):
    """`levels` are the Y, Cb and Cr that each standard gives to the colour 192, 32, 32."""
    planes = np.broadcast_to(np.uint8(levels)[:, None, None], (3, 32, 32)).copy()
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=30, width=32, height=32, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        for tagged in stream.codec_context, frame:
            tagged.colorspace, tagged.color_range = colorspace, color_range
        container.mux([*stream.encode(frame), *stream.encode()])
    (still,), _ = taken(tmp_path, [tmp_path / "a.mp4"], 3)
    assert Image.open(tmp_path / "images" / still.name).getpixel((9, 9)) == pytest.approx(
        (192, 32, 32), abs=4
    )


def test_a_pyav_that_ignores_them_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(av, "__version__", "16.1.0")
    with pytest.raises(InputError, match=r"PyAV 16.1.0 ignores a video's colour tags"):
        taken(tmp_path, [tmp_path / "a.mp4"], 3)


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text(LFS_POINTER)
    with pytest.raises(InputError, match="git lfs pull"):
        taken(tmp_path, [tmp_path / "a.mp4"], 3)
