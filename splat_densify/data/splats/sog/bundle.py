"""The files of a SOG, in a ZIP or beside its meta.json. Nothing is unpacked before its size is known."""

import io
import json
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

META = "meta.json"
ZIP_MAGIC = b"PK\3\4"
DAMAGED = "The file is cut short or damaged; copy or export it again."

_MOST_META = 2**22
_SPARE_PIXELS = 2**18  # and as many again as are needed, since a writer may round a picture's sides up
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError


def add_file(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    """Uncompressed, which every viewer reads, and without a date, so that an export repeats exactly."""
    archive.writestr(zipfile.ZipInfo(name), data)


def add_picture(archive: zipfile.ZipFile, name: str, pixels: np.ndarray, width: int | None = None) -> str:
    """Lay `pixels` [N, 3 or 4] out in rows, by default as a square with sides that divide by 4."""
    step = 1 if width else 4
    width = width or 4 * math.ceil(math.sqrt(len(pixels)) / 4)
    height = step * math.ceil(len(pixels) / width / step)
    padded = np.pad(pixels.astype(np.uint8), ((0, width * height - len(pixels)), (0, 0)), "edge")
    data = io.BytesIO()
    Image.fromarray(padded.reshape(height, width, -1)).save(data, "WEBP", lossless=True, exact=True, method=4)
    add_file(archive, name, data.getvalue())
    return name


class Bundle:
    """Reads the files of the SOG at `path`, which is the ZIP `archive` or else a meta.json."""

    def __init__(self, path: Path, archive: zipfile.ZipFile | None) -> None:
        self.path, self._archive, self._meta = path, archive, PurePosixPath(path.name)
        if archive is not None:
            # Zipping a folder puts its files one level down.
            found = [name for name in map(PurePosixPath, archive.namelist()) if name.name == META]
            if len(found) != 1:
                raise InputError(
                    f"{path} is a ZIP with {len(found):,} files named {META}, but a SOG has one."
                )
            self._meta = found[0]

    def meta(self) -> Any:
        data = self._read(self._meta.name, _MOST_META)
        try:
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path} has no valid JSON for a {META}. {DAMAGED}") from error

    def size(self, names: Iterable[str]) -> int:
        """The bytes on disk that stand behind the pictures `names`."""
        return sum(
            file.stat().st_size for file in ({self.path} if self._archive else {*map(self._beside, names)})
        )

    def picture(self, name: str, fewest: int, most: int) -> np.ndarray:
        """uint8 [H, W, 4], which has use for `fewest` to `most` pixels."""
        most = 2 * most + _SPARE_PIXELS
        data = self._read(name, 5 * most)
        if _is_lossy(data):
            raise InputError(f"{self.path} has a lossy {name!r}, which has lost its values. Export it again.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # the limit here is stricter
                picture = Image.open(io.BytesIO(data), formats=("WEBP", "PNG"))
            if fewest <= picture.width * picture.height <= most:
                return np.asarray(picture.convert("RGBA"))
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{self.path} has a picture {name!r} that cannot be decoded. {DAMAGED}"
            ) from error
        raise InputError(
            f"{self.path} has a picture {name!r} of {picture.width:,} x {picture.height:,} pixels, which "
            f"does not fit the counts in its {META}. {DAMAGED}"
        )

    def _read(self, name: str, most: int) -> bytes:
        if self._archive is None:
            file = self._beside(name)
            refuse_lfs_pointer(file)
            self._check_size(name, file.stat().st_size, most)
            return file.read_bytes()
        try:
            entry = self._archive.getinfo(str(self._meta.parent / name))
        except KeyError:
            raise InputError(f"{self.path} lacks its {name!r}. {DAMAGED}") from None
        self._check_size(name, entry.file_size, most)
        # The other methods would inflate without a limit, and no viewer reads them.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{self.path} has {name!r} in a compression other than deflate. {DAMAGED}")
        with unpacking(self.path), self._archive.open(entry) as member:
            return member.read(entry.file_size + 1)  # Reaching the end also checks the CRC.

    def _beside(self, name: str) -> Path:
        if Path(name).anchor or ".." in Path(name).parts or len(name) > 200 or not name.isprintable():
            raise InputError(f"{self.path} names {name[:200]!r}, which is no file in its folder.")
        if not (file := self.path.parent / name).is_file():
            raise InputError(f"{self.path} needs {name!r} beside it. Copy the whole folder.")
        return file

    def _check_size(self, name: str, size: int, most: int) -> None:
        if size > most:
            raise InputError(
                f"{self.path} has a {name!r} of {size:,} bytes, far more than it needs. {DAMAGED}"
            )


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    with path.open("rb") as file:
        archive = None
        if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
            with unpacking(path):
                archive = zipfile.ZipFile(file)
        yield Bundle(path, archive)


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise InputError(f"{path} cannot be unpacked. {DAMAGED}") from error


def _is_lossy(data: bytes) -> bool:
    """Whether it is a WebP with a lossy chunk, as an optimiser of a web site's pictures leaves them."""
    position = 12
    while data.startswith(b"RIFF") and (kind := data[position : position + 4]) in (b"VP8X", b"ICCP", b"ALPH"):
        position += 8 + (int.from_bytes(data[position + 4 : position + 8], "little") + 1) // 2 * 2
    return data.startswith(b"RIFF") and kind == b"VP8 "
