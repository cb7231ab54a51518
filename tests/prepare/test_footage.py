"""Folders as apps write them. Only names matter here, so the files are empty."""

from itertools import chain

import pytest

from splat_densify.data.capture.footage import find_footage
from splat_densify.data.prepare.pipeline import prepare
from splat_densify.errors import InputError
from tests.prepare.room import view, walk, write_video


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def relative(root, paths):
    return sorted(path.relative_to(root).as_posix() for path in paths)


LAYOUTS = {  # what is used, and what is not
    "Stray Scanner": ("rgb.mp4", "depth/000.png confidence/000.png odometry.csv"),
    "Polycam": (
        "keyframes/images/17.jpg",
        "keyframes/corrected_images/17.jpg keyframes/depth/17.png keyframes/confidence/17.png",
    ),
    "3D Scanner App": ("frame_00007.jpg", "depth_00007.png conf_00007.png frame_00007.json"),
    "Object Capture": ("IMG_0001.HEIC", "IMG_0001_depth.TIF IMG_0001_gravity.TXT"),
    "iPhone": ("IMG_0001.JPG IMG_E0002.JPG", "IMG_E0001.JPG"),
    "RealityScan": ("a.jpg b.jpg.geometry.jpg", "a.jpg.texture02.jpg b.jpg.texture.jpg c.jpg.mask.png"),
    "RealityScan's folders": (".geometry/a.jpg", ".texture/a.jpg .depth/a.exr"),
    "Blender": ("r_0.png", "r_0_depth_0001.png r_0_normal_0001.png"),
    "TUM": ("rgb/1.17.png", "depth/1.16.png"),
    "maps as JPEG": ("a1.jpg", "DepthMaps/a1.jpg mono_normals/a1.jpg a1-depth.jpg a1.normal.jpg"),
    "joined words": ("rgb/1.png", "monodepth/1.png invdepths/1.png depthimages/1.png rgb/1_disp.png"),
    "ScanNet": ("color/0.jpg", "depth/0.png label/0.png instance/0.png"),
    "an app's own pictures": ("frame_1.jpg", "thumbnail.jpg textured_output.jpg Thumbs"),
    "maps as video": ("a.mov", "a_depth.mov depth/1.jpg"),
    "a dataset": ("images/a.jpg", "images_2 input/a.jpg preview.png"),
    "hidden": ("a.jpg", ".b.jpg .cache"),
    "360 camera": ("a.mp4", "a.insv"),
    "photos of a mask": ("mask_1.png mask_2.png", "mask_1_depth.png"),
    "words that mark nothing": ("wide/1.jpg normal/2.jpg conference/1.png damask.png edited/3.jpg", ""),
}


@pytest.mark.parametrize(("used", "unused"), LAYOUTS.values(), ids=LAYOUTS)
def test_only_photos_enter_and_the_rest_is_accounted_for(tmp_path, used, unused):
    files = " ".join(f"{name}/a.jpg" if name in ("images_2", ".cache") else name for name in unused.split())
    footage = find_footage(touch(tmp_path, f"{used} {files} .DS_Store ._a.jpg"))
    assert relative(tmp_path, footage.photos + footage.videos) == sorted(used.split())
    assert relative(tmp_path, chain(*footage.left_out.values())) == sorted(unused.split())


def test_masks_go_to_the_photo_in_their_own_sub_folder(tmp_path):
    touch(tmp_path, "images/left/1.jpg images/right/1.jpg masks/right/1.jpg.png masks/left/1.png masks/1.png")
    masks = find_footage(tmp_path).masks
    assert {photo.parent.name: mask.parent.name for photo, mask in masks.items()} == {
        "left": "left",
        "right": "right",
    }


def test_links_are_followed_but_not_in_circles(tmp_path):
    source = touch(tmp_path, "in/own/a.jpg card/b.jpg") / "in"
    for name, target in {"card": "card", "card2": "card", "loop": "in", "up": ".", "gone": "gone"}.items():
        (source / name).symlink_to(tmp_path / target)
    footage = find_footage(source)
    assert relative(source, footage.photos) == ["card/b.jpg", "own/a.jpg"]
    assert [relative(source, paths) for paths in footage.left_out.values()] == [
        ["card2", "loop", "up"],
        ["gone"],
    ]


def test_a_preview_picture_does_not_displace_the_video_and_all_is_named(tmp_path):
    touch(tmp_path / "in", "preview.jpg depth/0.png confidence/0.png poses.csv")
    write_video(tmp_path / "in/rgb.mp4", [view(*camera, size=(64, 48)) for camera in walk(2)])
    with pytest.raises(InputError, match="Too few photos: 2") as caught:
        prepare(tmp_path / "in", tmp_path / "out")
    for name in "preview.jpg", "poses.csv", "2 of 2 frames":
        assert name in str(caught.value)
