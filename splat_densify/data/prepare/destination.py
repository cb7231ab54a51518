"""The new dataset's folder, which ends up whole or as it was."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from splat_densify.errors import InputError
from splat_densify.files import naming_errors

_WORK, _LOCK = ".preparing", ".preparing.lock"


@contextmanager
def building(out: Path, source: Path) -> Iterator[Path]:
    """Yield a hidden folder in `out`. If the block ends well, its dataset moves up."""
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"--out {out} lies in {source}, which is never changed. Give a folder beside it.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a new or empty folder as --out.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    if not created and {path.name for path in out.iterdir()} - {_WORK, _LOCK, ".DS_Store"}:
        raise InputError(f"{out} is not empty. Give a new or empty folder as --out.")
    out.mkdir(parents=True, exist_ok=True)
    work, lock = out / _WORK, FileLock(out / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is preparing {out}. Wait for it, or give another --out.") from None
    try:
        shutil.rmtree(work, ignore_errors=True)  # left by a process that was killed
        (work / "images").mkdir(parents=True)
        with naming_errors(out):
            yield work
        for part in "images", "masks", "depth", "sparse":
            if (work / part).exists():
                (work / part).rename(out / part)
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()
        (out / _LOCK).unlink(missing_ok=True)
        for folder in created:
            with suppress(OSError):  # it holds the dataset
                folder.rmdir()
