"""Matching the names in a model to files on disk: by name, never by order."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from splat_densify.data.capture.marks import MAP, MASK, marks, mask_names
from splat_densify.data.wording import some_of
from splat_densify.errors import InputError

_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jf?if|png|tiff?|webp|bmp|p[pgn]m|avif|jp2|hei[cf]|dng|exr)$", re.IGNORECASE
)
PHOTO_FOLDER = re.compile(r"images(?:_(\d+))?", re.IGNORECASE)
INVERSE_MASK = "dynamic_mask_"  # starts the name of an Instant-NGP mask, in which black is what is kept


def is_picture_name(name: str) -> bool:
    return _SUFFIX.search(name) is not None


def decode_name(raw: bytes) -> str:
    """One spelling for a photo's name: composed accents and forward slashes.

    COLMAP stores the bytes that the system gave it: UTF-8, or on older Windows the local code page.
    """
    try:
        name = raw.decode("utf-8")
    except UnicodeDecodeError:
        name = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in raw)
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _spellings(name: str) -> tuple[str, ...]:
    """Ever looser keys for a file name: as it is, in any letter case, and with any picture extension."""
    folded = name.casefold()
    return f"exact:{name}", f"case:{folded}", f"stem:{_SUFFIX.sub('.*', folded)}"


class Folder:
    """A folder in which to look up names. Only entries that it lists are found, so `..` leads nowhere."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, name: str, *, any_extension: bool = True) -> Path | None:
        """The file that `name` means. A name that leads through some images/ may also start from there."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        starts = [0] + [i + 1 for i, part in enumerate(parts[:-1]) if PHOTO_FOLDER.fullmatch(part)]
        found = (self._descend(parts[start:], any_extension) for start in starts)
        return next((path for path in found if path and path.is_file()), None)

    def find_mask(self, name: str, photos: Container[Path] = ()) -> Path | None:
        """The mask of photo a/b.jpg, which is none of the resolved paths in `photos`.

        It is a/b.jpg.png by COLMAP's rule, else a/b.png, else a marked name, else any picture a/b.*.
        """
        stem = _SUFFIX.sub("", name)
        lookups = (
            lambda: self.find(f"{name}.png", any_extension=False),
            lambda: self.find(f"{stem}.png", any_extension=False),
            lambda: self.find_marked_mask(name),
            lambda: self.find(f"{stem}.png"),
        )
        return next((path for look in lookups if (path := look()) and path.resolve() not in photos), None)

    def find_marked_mask(self, name: str) -> Path | None:
        """A mask that says so in its name, as a/b.jpg.mask.png and a/b_mask.png do."""
        folder, _, file = name.rpartition("/")
        stem = _SUFFIX.sub("", file)
        found = (self.find(f"{folder}/{mask}.png") for mask in mask_names(stem, file[len(stem) :]))
        return next(filter(None, found), None)

    def pictures_beside(self, used: Sequence[Path]) -> list[Path]:
        """The other pictures in the folders that hold `used`, apart from masks and maps."""
        listed = {path for folder in {path.parent for path in used} for path in folder.iterdir()}
        pictures = (path for path in listed - set(used) if is_picture_name(path.name))
        return sorted(p for p in pictures if not (p.name.startswith(".") or {MASK, MAP} & set(marks(p.name))))

    def _descend(self, parts: Sequence[str], any_extension: bool) -> Path | None:
        path = self.path
        for part in parts:
            listing = self._listing(path)
            keys = _spellings(part)[: 3 if any_extension else 2]
            matches = next((listing[key] for key in keys if key in listing), None)
            if matches is None:
                return None
            if len(matches) > 1:
                raise InputError(
                    f"In {path}, {part!r} could mean any of {some_of(matches)}. Remove all but the right one."
                )
            path /= matches[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for entry in sorted(path.name for path in folder.iterdir()) if folder.is_dir() else ():
                for key in _spellings(decode_name(os.fsencode(entry))):
                    listing[key].append(entry)
        return self._listings[folder]
