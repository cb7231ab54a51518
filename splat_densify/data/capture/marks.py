"""The words by which apps mark a file or folder as something other than an original photo.

RealityScan writes a.jpg.mask.png and .texture/a.jpg, Metashape a_mask.png, Polycam confidence/1.png and
corrected_images/1.jpg, and an iPhone IMG_E0001.JPG for an edited IMG_0001.JPG.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

MASK, MAP, COPY = "mask", "map", "copy"

_MARKS = {
    MASK: "mask masks",
    MAP: "depth depths disp disparity conf confidence confidences normal normals alpha matte mattes seg "
    "segmentation segmentations semantic semantics label labels instance instances",
    COPY: "corrected undistorted rectified edited edit enhanced copy texture masked",
}
_KINDS = {word: kind for kind, words in _MARKS.items() for word in words.split()}
# Words that say nothing about which picture a file belongs to.
_FILLERS = "jpg jpeg jpe jfif png tif tiff webp heic heif image images geometry map maps dynamic"
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
# Marks that are run together with another word, as in monodepth and skymasks. "damask" is none.
_COMPOUND = re.compile(
    "(mono|inv|inverse|raw|lidar|sensor|metric|surface|pred|gt|sky|fg|bg|obj|object|seg)?"
    "((?:depth|normal|conf|confidence|disparity|mask)s?)(maps?|images?)?"
)
_IPHONE_EDIT = re.compile(r"^IMG_E(?=\d)", re.IGNORECASE)
# A drone's second sensor: DJI's 0001_T, 0001_THRM and 0001_MS_NIR, Autel's IRX_0001, or plainly thermal/0001.
_OTHER_BAND = re.compile(
    r"(^|/)(dji_[^/]*\d_(t|ms_(g|r|re|nir))(_[^/]*)?|irx_\d+)$"
    r"|(?<![a-z])(thermal|thrm|infrared|lwir|nir|ir)(?![a-z])(?![ _-][a-z]{2})",
    re.IGNORECASE,
)
_SHOT_NUMBER = re.compile(r"(?:dji_(?:\d{14}_)?|.*?(?=\d+\D*$))(\d+)", re.IGNORECASE)
_TEXTURE_LAYER = re.compile(r"(?<=texture)\d+", re.IGNORECASE)


def marks(name: str) -> list[str]:
    """The kind of each marking word in the name of a file or folder, or in a path."""
    return [_KINDS[word] for word in _words(name) if word in _KINDS]


def bare(name: str) -> tuple[str, ...]:
    """The words that a photo's name shares with those of its mask, its maps and its copies."""
    return tuple(word for word in _words(name) if word not in _KINDS and word not in _FILLERS.split())


def bare_folder(path: PurePath) -> tuple[str, ...]:
    """The same for a relative path's folders. One that is marked, such as sky_masks, says nothing."""
    return tuple(word for part in path.parent.parts if not marks(part) for word in bare(part))


def other_bands(files: Sequence[PurePath]) -> list[PurePath]:
    """The thermal and multispectral pictures, if they were taken along with visible ones.

    Twins share their number. The time in DJI's names may differ by a second.
    """

    def numbers(paths: Iterable[PurePath]) -> set[int]:
        return {int(found[1]) for path in paths if (found := _SHOT_NUMBER.match(path.stem))}

    marked = [path for path in files if _OTHER_BAND.search(path.with_suffix("").as_posix())]
    visible = [path for path in set(files) - set(marked) if not marks(path.as_posix())]
    return marked if 2 * len(numbers(marked) & numbers(visible)) > len(numbers(marked)) else []


def mask_names(stem: str, suffix: str) -> list[str]:
    """The marked names that the mask of a photo may have, without their extension."""
    after = [f"{start}{joint}mask" for start in (stem + suffix, stem) for joint in "._- "]
    return [*after, f"mask_{stem}", f"mask-{stem}"]


def _words(name: str) -> list[str]:
    parts = (_IPHONE_EDIT.sub("IMG_edited_", part) for part in _TEXTURE_LAYER.sub("", name).split("/"))
    words = (word.lower() for part in parts for word in _WORD.findall(part))
    return [piece for word in words for piece in _pieces(word) if piece]


def _pieces(word: str) -> tuple[str | None, ...]:
    return compound.groups() if (compound := _COMPOUND.fullmatch(word)) else (word,)
