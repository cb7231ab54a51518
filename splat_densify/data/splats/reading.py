"""Opening Gaussians from a file of any format, or from a run's folder."""

import codecs
from collections.abc import Callable
from pathlib import Path

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.ply import read_ply
from splat_densify.data.splats.splat import read_splat
from splat_densify.data.splats.spz import read_spz
from splat_densify.data.splats.spz_container import GZIP_MAGIC, MAGIC
from splat_densify.data.wording import explaining_os_errors
from splat_densify.errors import InputError

_RUN_RESULT = "splats.ply"


def read_splats(path: Path) -> Splats:
    """The Gaussians of a .ply, .compressed.ply, .spz or .splat file, or the result of the run in a folder."""
    with explaining_os_errors(path):
        path = splat_file(path)
        try:
            return _reader(path)(path)
        except MemoryError:
            raise InputError(f"{path} holds more Gaussians than fit in this machine's memory.") from None


def splat_file(path: Path) -> Path:
    """`path` itself, or the result of the run in that folder."""
    path = Path(path)
    if not path.is_dir():
        return path
    if (path / _RUN_RESULT).exists():
        return path / _RUN_RESULT
    if (path / "checkpoint.pt").exists():
        raise InputError(f"The run in {path} has not finished. Continue it with `train --resume`.")
    raise InputError(f"{path} is a folder without a {_RUN_RESULT}. Give a splat file or a run's folder.")


def _reader(path: Path) -> Callable[[Path], Splats]:
    """By the file's first bytes. Only .splat, which may start with any, goes by its name."""
    with path.open("rb") as file:
        start = file.read(16).removeprefix(codecs.BOM_UTF8)
    if not start:
        raise InputError(f"{path} is empty. Copy or export it again.")
    if path.suffix.lower() == ".splat" and not start.startswith((b"ply\n", b"ply\r", MAGIC)):
        return read_splat
    if start.startswith(b"ply"):
        return read_ply
    if start.startswith((MAGIC, GZIP_MAGIC)):
        return read_spz
    if start.lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page. Open it in a browser, or give the splat file itself.")
    raise InputError(
        f"{path} is not a PLY, SPZ or .splat file. `npx @playcanvas/splat-transform` converts other formats."
    )
