"""Photos and videos that have no poses yet: finding them, and the command that gives them some."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from splat_densify.data.capture.foreign import foreign_advice
from splat_densify.data.capture.marks import COPY, MAP, MASK, bare, bare_folder, marks, other_bands
from splat_densify.data.capture.names import PHOTO_FOLDER
from splat_densify.data.wording import printable
from splat_densify.suggesting import command, unused

JPEG = (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo")
HEIF = (".heic", ".heif", ".hif")
_PHOTOS = (*JPEG, *HEIF, ".png", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", ".pnm", ".jp2")
_VIDEOS = ".mp4 .mov .m4v .mkv .webm .avi .mts .m2ts .ts .mpg .mpeg .wmv .3gp .3g2 .flv .mxf .ogv"
_UNDEVELOPED = ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2 .exr .avif .jxl"
_UNSTITCHED = ".insv .insp .360 .osv"
_CLUTTER = ("._", ".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir")  # what systems leave about
_RENDERS = re.compile("thumb(nail)?s?|textured_output", re.IGNORECASE)
_PHOTO_LAYER = ".geometry"  # the one hidden folder that holds photos: RealityScan's

_MAPS = "Depth, confidence or other maps, by their names"
_STRAY_MASKS = "Masks of no photo, or second masks"
_COPIES = "Second copies of photos, by their names"
_OTHER_BANDS = "Thermal or multispectral twins of photos, by their names"
_UNSTITCHED_ADVICE = "Raw 360-degree footage; export it as equirectangular with the camera's app"

LeftOut = dict[str, list[Path]]  # files and folders, by the reason


@dataclass(frozen=True)
class Footage:
    """The files in `folder` and below, in name order."""

    folder: Path
    photos: tuple[Path, ...]
    videos: tuple[Path, ...]
    others: tuple[Path, ...]  # pictures in a format that is not read, such as a camera's raw files
    masks: Mapping[Path, Path] = field(default_factory=dict)  # by photo
    left_out: LeftOut = field(default_factory=dict)  # everything else that was found


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS.split()


def find_footage(source: Path) -> Footage:
    """What a folder holds, or one video. Of a dataset's folder, only images/ or input/ counts."""
    left_out: LeftOut = defaultdict(list)
    top, files = (source, sorted(_files(source, left_out))) if source.is_dir() else (source.parent, [source])
    footage, others = list[Path](), list[Path]()
    for path in files:
        if is_video(path) or (_is_footage(path) and path != source):
            footage.append(path)
        elif path.suffix.lower() in _UNSTITCHED.split():
            left_out[_UNSTITCHED_ADVICE].append(path)
        elif path.suffix.lower() not in _UNDEVELOPED.split():
            left_out[foreign_advice(path) or "Neither photos nor videos"].append(path)
        else:
            (left_out[_MAPS] if MAP in _marks(path, top) else others).append(path)
    twins = {top / name for name in other_bands([path.relative_to(top) for path in footage])}
    left_out[_OTHER_BANDS] += sorted(twins)
    originals, masks = _without_maps([path for path in footage if path not in twins], top, left_out)
    folder = _photo_folder(top, originals)
    left_out[f"Outside {folder.name}/"] += [path for path in originals if folder not in path.parents]
    originals = [path for path in originals if folder in path.parents]
    photos = _without_copies([path for path in originals if not is_video(path)], top, left_out)
    return Footage(
        folder,
        tuple(photos),
        tuple(filter(is_video, originals)),
        tuple(others),
        _paired_masks(photos, masks, top, left_out),
        {reason: paths for reason, paths in left_out.items() if paths},
    )


def holds_footage(folder: Path) -> bool:
    """Whether `prepare` would find anything. Stops at the first file: the folder may be a whole disk."""
    return any(map(_is_footage, all_files(folder)))


def all_files(folder: Path) -> Iterator[Path]:
    """Those in `folder` and below that are not hidden."""
    return _files(folder, defaultdict(list))


def prepare_advice(source: Path) -> str:
    """The end of a message about bare photos or a video: the command to run, ready to paste."""
    named = source.resolve() if source.name in ("", "..") else source
    out = unused(named.with_name(f"{named.name if named.is_dir() else named.stem}-dataset"))
    line = printable(command("prepare", source, "--out", out))
    return f"Find the poses with this command, and then use {printable(out)}:\n  {line}"


def _is_footage(path: Path) -> bool:
    return is_video(path) or path.suffix.lower() in _PHOTOS


def _marks(path: Path, top: Path) -> list[str]:
    return marks(path.relative_to(top).as_posix())


def _files(top: Path, left_out: LeftOut) -> Iterator[Path]:
    """Links are followed, but into no folder twice."""
    seen = {top.resolve(), *top.resolve().parents}

    def reason_to_pass(path: Path) -> str | None:
        if path.name.startswith(".") and not (path.name.lower() == _PHOTO_LAYER or marks(path.name)):
            return "Hidden"
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises where it may not look
            return "Links that lead nowhere"
        if _RENDERS.fullmatch(path.stem):
            return "An app's thumbnails or textures, by their names"
        if not path.is_dir():
            return None
        if (reduced := PHOTO_FOLDER.fullmatch(path.name)) and reduced[1]:
            return "Reduced copies, by their names"
        if path.is_symlink() and (path.resolve() in seen or path.resolve().is_relative_to(top.resolve())):
            return "Links back to folders that are read anyway"
        seen.add(path.resolve())
        return None

    def kept(folder: str, names: list[str]) -> Iterator[str]:
        for name in sorted(name for name in names if not name.lower().startswith(_CLUTTER)):
            if reason := reason_to_pass(Path(folder, name)):
                left_out[reason].append(Path(folder, name))
            else:
                yield name

    def closed(error: OSError) -> None:
        left_out[f"Cannot be opened ({error.strerror})"].append(Path(error.filename))

    for folder, inner, names in os.walk(top, onerror=closed, followlinks=True):
        inner[:] = kept(folder, inner)
        yield from (Path(folder, name) for name in kept(folder, names))


def _without_maps(files: Sequence[Path], top: Path, left_out: LeftOut) -> tuple[list[Path], list[Path]]:
    """The photos and videos, and the masks.

    A marking word may also be the subject's name, as in mask_001.jpg. So it counts only beside footage with
    fewer marks, and in the formats that cameras write only beside a video or a photo of the same number.
    """
    found = {path: [kind for kind in _marks(path, top) if kind != COPY] for path in files}
    fewest = min(map(len, found.values()), default=0)
    plain = [path for path in files if len(found[path]) == fewest]
    has_video, numbers = any(map(is_video, plain)), set(map(_number, plain))
    originals, masks = list[Path](), list[Path]()
    for path, kinds in found.items():
        is_marked = len(kinds) > fewest
        if path.suffix.lower() in (*JPEG, *HEIF):
            is_marked &= has_video or _number(path) in numbers
        elif not is_video(path):
            is_marked |= any(kind != COPY for kind in _marks(path.parent, top))
        if not is_marked:
            originals.append(path)
        else:
            (masks if kinds[-1] == MASK else left_out[_MAPS]).append(path)
    return originals, masks


def _number(path: Path) -> tuple[str, ...]:
    """What ties frame_0007.jpg to depth_0007.jpg: the digits of a name, or its words if it has none."""
    return tuple(filter(str.isdecimal, bare(path.stem))) or bare(path.stem)


def _photo_folder(top: Path, originals: Sequence[Path]) -> Path:
    for folder in top / "images", top / "input":
        if any(folder in path.parents and not is_video(path) for path in originals):
            return _photo_folder(folder, originals)
    return top


def _identity(path: Path, top: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return bare_folder(path.relative_to(top)), bare(path.stem)


def _namesakes(photos: Sequence[Path]) -> dict[tuple[str, ...], list[Path]]:
    named = defaultdict(list)
    for path in photos:
        named[bare(path.stem)].append(path)
    return named


def _without_copies(photos: Sequence[Path], top: Path, left_out: LeftOut) -> list[Path]:
    """Of a.jpg and corrected/a.jpg, the original: its lens tags and its edges are as the camera left them."""
    copies = set()
    for group in _namesakes(photos).values():
        counts = {path: _marks(path, top).count(COPY) for path in group}
        fewest = min(counts.values())
        copies |= {path for path in group if counts[path] > fewest}
    left_out[_COPIES] += sorted(copies)
    return [path for path in photos if path not in copies]


def _paired_masks(
    photos: Sequence[Path], masks: Sequence[Path], top: Path, left_out: LeftOut
) -> dict[Path, Path]:
    """A mask belongs to the photo of its name, or if there are several, to the one in its sub-folder."""
    named, paired = _namesakes(photos), dict[Path, Path]()
    placed = {_identity(photo, top): photo for photo in photos}
    for mask in masks:
        group = named.get(bare(mask.stem), [])
        owner = group[0] if len(group) == 1 else placed.get(_identity(mask, top))
        if owner is None or paired.setdefault(owner, mask) != mask:
            left_out[_STRAY_MASKS].append(mask)
    return paired
