"""A splat file inside a ZIP, as scanning apps and download links deliver it."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from splat_densify.data.splats.sog.bundle import META, ZIP_MAGIC, unpacking
from splat_densify.data.wording import printable, some_of
from splat_densify.errors import InputError

_SUFFIXES = (".ply", ".spz", ".sog", ".splat", ".glb")
_MOST_GROWTH, _HARMLESS = 100, 2**24  # a PLY padded with zeros packs to about a fifth; bytes


@contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """A temporary copy of the one splat file in a ZIP. Any other file, and a SOG, is given as it is."""
    if (entry := _splat_entry(path)) is None:
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "unzipped").with_suffix(PurePosixPath(entry.filename).suffix)
        with copy.open("wb") as target:
            target.writelines(_pieces(path, entry))
        try:
            yield copy
        except InputError as error:
            name = printable(f"{entry.filename} in {path}")
            raise InputError(str(error).replace(str(copy), name)) from None


def _pieces(path: Path, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with unpacking(path), zipfile.ZipFile(path) as archive, archive.open(entry) as member:
        yield from iter(lambda: member.read(2**20), b"")


def _splat_entry(path: Path) -> zipfile.ZipInfo | None:
    with path.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
            return None
        with unpacking(path), zipfile.ZipFile(file) as archive:
            names = {
                entry: PurePosixPath(entry.filename) for entry in archive.infolist() if not entry.is_dir()
            }
    names = {entry: name for entry, name in names.items() if not name.name.startswith(".")}  # a Mac's ._a.ply
    found = [entry for entry, name in names.items() if name.suffix.lower() in _SUFFIXES]
    has_meta = any(name.name == META for name in names.values())
    has_pictures = any(name.suffix == ".webp" for name in names.values())
    if path.suffix.lower() == ".sog" or (has_meta and (has_pictures or not found)):
        return None
    if len(found) != 1:
        held = some_of([entry.filename for entry in found or names]) or "nothing"
        state = "several splat files" if found else "no splat file"
        raise InputError(
            f"{path} is a ZIP with {state}: it holds {held}. Unpack it, and give one splat file."
        )
    (entry,) = found
    is_plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not entry.flag_bits & 1
    if not is_plain or entry.file_size > max(_HARMLESS, _MOST_GROWTH * path.stat().st_size):
        raise InputError(
            f"{path} holds {printable(entry.filename)} under a password or in an unusual compression. "
            "Unpack it, and give that file."
        )
    return entry
