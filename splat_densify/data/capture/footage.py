"""Photos and videos that have no poses yet: finding them, and the command that gives them some."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from splat_densify.data.capture.names import PHOTO_FOLDER
from splat_densify.data.wording import printable

_PHOTOS = ".jpg .jpeg .png .tif .tiff .webp .bmp .ppm .pgm .jp2 .heic .heif .hif"
_VIDEOS = ".mp4 .mov .m4v .mkv .webm .avi .mts .m2ts .ts .mpg .mpeg .wmv .3gp"
_UNDEVELOPED = ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2 .exr .avif .jxl"
_NOT_PHOTOS = ("mask", "masks", "depth", "depths", "__macosx", "@eadir")


@dataclass(frozen=True)
class Footage:
    """The files in `folder` and below, in name order."""

    folder: Path
    photos: tuple[Path, ...]
    videos: tuple[Path, ...]
    others: tuple[Path, ...]  # pictures in a format that is not read, such as a camera's raw files


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS.split()


def find_footage(source: Path) -> Footage:
    """What a folder holds, or one video. Of a dataset's folder, only images/ or input/ counts."""
    if not source.is_dir():
        return Footage(source.parent, (), (source,) if is_video(source) else (), ())
    for folder in source / "images", source / "input":
        if folder.is_dir() and (inner := find_footage(folder)).photos:
            return inner
    files = sorted(_files(source))
    photos, videos, others = (
        tuple(path for path in files if path.suffix.lower() in suffixes.split())
        for suffixes in (_PHOTOS, _VIDEOS, _UNDEVELOPED)
    )
    return Footage(source, photos, videos, others)


def holds_footage(folder: Path) -> bool:
    """Whether `prepare` would find anything. Stops at the first file: the folder may be a whole disk."""
    return any(is_video(path) or path.suffix.lower() in _PHOTOS.split() for path in _files(folder))


def prepare_advice(source: Path) -> str:
    """The end of a message about bare photos or a video: the command to run, ready to paste."""
    named = source.resolve() if source.name in ("", "..") else source
    out = named.with_name(f"{named.name if named.is_dir() else named.stem}-dataset")
    source_word, out_word = (shlex.quote(f"./{p}" if str(p)[0] == "-" else str(p)) for p in (source, out))
    command = printable(f"splat-densify prepare {source_word} --out {out_word}")
    return f"Find the poses with this command, and then use {printable(out)}:\n  {command}"


def _files(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if not _is_passed_over(name)]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _is_passed_over(folder: str) -> bool:
    """Hidden folders, masks, and reduced copies such as images_4."""
    reduced = PHOTO_FOLDER.fullmatch(folder)
    return folder.startswith(".") or folder.lower() in _NOT_PHOTOS or bool(reduced and reduced[1])
