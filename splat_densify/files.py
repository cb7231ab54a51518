"""Writing files so that a crash never leaves half of one, and noticing files that were never downloaded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from splat_densify.errors import InputError

_POINTER_START = b"version https://git-lfs."
_POINTER_BYTES = 1024  # Git LFS keeps every pointer under this size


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
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once the block has ended well and is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
