"""Writing files so that a crash never leaves half of one, and noticing files that were never downloaded."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from splat_densify.errors import InputError

_POINTER_START = b"version https://git-lfs."
_POINTER_BYTES = 1024  # Git LFS keeps every pointer under this size
_NAME_LENGTH = 56  # characters of up to four bytes, so that a partial's name stays under 255 bytes


def refuse_lfs_pointer(path: Path) -> None:
    """Raise InputError if `path` holds only the few lines that Git LFS leaves in place of a file.

    Anything else passes, a missing or unreadable file too: its reader says what is wrong with that.
    """
    try:
        start = path.read_bytes() if path.is_file() and path.stat().st_size < _POINTER_BYTES else b""
    except OSError:
        return
    if start.startswith(_POINTER_START):
        raise InputError(
            f"{path} is a Git LFS pointer: the file itself was never downloaded. Run `git lfs pull` in its "
            "repository, or download the file from the repository's web page."
        )


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that becomes `path` only once the block has ended well and is on disk.

    Each writer has a partial file of its own. See `put_in_place` for `overwrite`.
    """
    partial = path.with_name(f"{_partial_prefix(path)}{secrets.token_hex(4)}.partial")
    with naming_errors(path, partial), partial.open("xb") as file:
        try:
            _copy_access(path, partial)  # before there is anything to read in it
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            put_in_place(partial, path, overwrite=overwrite)
        finally:
            with suppress(OSError):  # It would only repeat the failure of a write.
                file.close()
            partial.unlink(missing_ok=True)


def put_in_place(finished: Path, path: Path, *, overwrite: bool) -> None:
    """Rename `finished` to `path`, with the permissions of any file that it replaces.

    Without `overwrite`, raise InputError if there is such a file, however late it appeared.
    """
    if overwrite:
        _copy_access(path, finished)
    else:
        try:
            path.touch(exist_ok=False)  # Only one writer can take the name. Memory cards have no hard links.
        except FileExistsError:
            raise already_there(path) from None
    finished.replace(path)


def already_there(path: Path) -> InputError:
    return InputError(f"{path} exists. Choose another name, or pass --overwrite.")


def remove_partials(path: Path) -> None:
    """Delete what killed writers of `path` left. It is for a caller who knows that no other is at work."""
    for partial in path.parent.glob(f"{glob.escape(_partial_prefix(path))}*partial"):
        partial.unlink(missing_ok=True)


@contextmanager
def naming_errors(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Have an OSError name `path` if it names only `partial`, or no file, as that of a full disk does."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, partial and str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def _partial_prefix(path: Path) -> str:
    return f".{path.name[:_NAME_LENGTH]}."


def _copy_access(source: Path, target: Path) -> None:
    with suppress(OSError):  # There may be no such file, and some file systems have no permissions.
        old = source.stat()
        target.chmod(old.st_mode & 0o777)
        if old.st_gid != target.stat().st_gid:
            os.chown(target, -1, old.st_gid)
