"""Finding the depth maps of photos, and reading them. A map spans its whole photo, at any resolution."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from splat_densify.data.capture.marks import bare
from splat_densify.data.capture.names import decode_name, is_picture_name
from splat_densify.data.capture.pictures import open_picture
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, refuse_lfs_pointer

_FOLDERS = ("depth", "depths", "depthmaps", "depthimages")  # without case, spaces, dashes and underscores
_CONFIDENCE_FOLDERS = ("confidence", "confidences", "conf")
_SUFFIXES = (".npy", ".png", ".tif", ".tiff")  # the first is preferred, since a PNG beside it is a preview


@dataclass(frozen=True)
class DepthMap:
    """A map's file, and that of the scanner's confidence in it."""

    path: Path
    confidence: Path | None = None

    def read(self) -> np.ndarray:
        """float32 [h, w] in metres, and 0 where unknown or doubted. Whole numbers are millimetres."""
        stored = _plane(self.path)
        with np.errstate(over="ignore"):
            depth = stored.astype(np.float32) / (1 if stored.dtype.kind == "f" else 1000)
        known = np.isfinite(depth) & (depth > 0)
        if stored.dtype.kind != "f":
            known &= stored != 65535  # how some sensors write "too far"
        if self.confidence is not None:
            trusted = Image.fromarray(_trusted(_plane(self.confidence)))
            known &= np.asarray(trusted.resize(depth.shape[::-1], Image.Resampling.NEAREST))
        return np.where(known, depth, np.float32(0))


def write_map(path: Path, metres: np.ndarray) -> None:
    """A 16-bit PNG in millimetres. What lies beyond its range becomes unknown."""
    levels = np.round(metres * 1000)
    with atomic_write(path) as file:
        Image.fromarray(np.where((levels > 0) & (levels < 65535), levels, 0).astype(np.uint16)).save(
            file, "PNG"
        )


def depth_folder(*places: Path) -> Path | None:
    """The folder called depth/, depths/ or depth_maps/ in the first of `places` that has one."""
    return _subfolder(places, _FOLDERS)


def match_maps(folder: Path, names: Sequence[str]) -> dict[str, DepthMap]:
    """The map in `folder` of each photo that has one, with its like in a confidence/ beside that folder.

    The map of a/frame_007.jpg is a/frame_007.png or .npy, else a name with the same words, such as
    a/frame_007_depth.png, else one with the same numbers, such as a/7.png. Order is never used.
    """
    doubts = _subfolder([folder.parent], _CONFIDENCE_FOLDERS)
    confidence = _match(doubts, names) if doubts else {}
    return {name: DepthMap(path, confidence.get(name)) for name, path in _match(folder, names).items()}


def _subfolder(places: Iterable[Path], names: Sequence[str]) -> Path | None:
    listed = (path for place in places for path in sorted(place.glob("*/")))
    return next((path for path in listed if "".join(filter(str.isalnum, path.name.lower())) in names), None)


def _match(folder: Path, names: Sequence[str]) -> dict[str, Path]:
    found = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in _SUFFIXES]
    files: dict[str, Path] = {}
    for path in sorted(found, key=lambda path: (_SUFFIXES.index(path.suffix.lower()), path)):
        files.setdefault(_stem(decode_name(os.fsencode(path.relative_to(folder).with_suffix("")))), path)
    stems, best = {name: _stem(name) for name in names}, dict[str, Path]()
    for key in (str.casefold, bare, _numbers):  # one rule serves all photos, so a gap is not filled wrongly
        photos, maps = _unique(stems.values(), key), _unique(files, key)
        pairs = {stem: files[maps[shared]] for shared, stem in photos.items() if shared in maps}
        if len(pairs) > len(best):
            best = pairs
    return {name: best[stem] for name, stem in stems.items() if stem in best}


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix("")) if is_picture_name(name) else name


def _numbers(stem: str) -> tuple[int, ...]:
    return tuple(int(word) for word in bare(stem) if word.isdecimal())


def _unique(stems: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, str]:
    """Each stem under its key, unless it has none or shares it."""
    groups = defaultdict(list)
    for stem in stems:
        groups[key(stem)].append(stem)
    return {shared: group[0] for shared, group in groups.items() if shared and len(group) == 1}


def _plane(path: Path) -> np.ndarray:
    """The numbers in a file, [h, w]."""
    values = _array(path) if path.suffix.lower() == ".npy" else _picture(path)
    if values.ndim > 2:
        values = values.squeeze()
    if values.ndim == 3 and values.shape[2] <= 4:  # grey, saved with alpha or as colour
        if values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
            raise InputError(f"{path} is a coloured picture of depth. Export the values: 16-bit PNG or NPY.")
        values = values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {values.dtype} of shape {values.shape}, not one number for each pixel."
        )
    return values


def _array(path: Path) -> np.ndarray:
    refuse_lfs_pointer(path)
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace it with a good copy.") from None


def _picture(path: Path) -> np.ndarray:
    with open_picture(path) as image:
        return np.array(image.convert("RGB") if image.mode == "P" else image)


def _trusted(confidence: np.ndarray) -> np.ndarray:
    """At least half of full confidence, which is 1 in floats, 2 for ARKit's levels, and else 255."""
    if confidence.dtype.kind == "f":
        return confidence >= 0.5
    return confidence >= (1 if confidence.max() <= 2 else 127)
