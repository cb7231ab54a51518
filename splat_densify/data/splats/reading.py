"""Opening Gaussians from a file of any format, or from a run's folder."""

import codecs
from collections.abc import Callable
from pathlib import Path

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.glb import GLB_MAGIC, read_glb
from splat_densify.data.splats.ply import read_ply
from splat_densify.data.splats.sog import META, ZIP_MAGIC, read_sog
from splat_densify.data.splats.splat import read_splat
from splat_densify.data.splats.spz import SpzAxes, read_spz
from splat_densify.data.splats.spz.container import GZIP_MAGIC, MAGIC
from splat_densify.data.splats.zipped import unzipped
from splat_densify.data.wording import explaining_os_errors
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_RUN_RESULT = "splats.ply"


def read_splats(path: Path, spz_axes: SpzAxes | None = None) -> Splats:
    """The Gaussians of a splat file of any format, zipped or not, or the result of the run in a folder.

    `spz_axes` are the axes of an SPZ that does not name its own. The default is what SPZ specifies.
    """
    with explaining_os_errors(path):
        path = splat_file(path)
        refuse_lfs_pointer(path)
        with unzipped(path) as file:
            return _read(file, spz_axes)


def splat_file(path: Path) -> Path:
    """`path` itself, or the result of the run in that folder, or the meta.json of an unbundled SOG there."""
    path = Path(path)
    if not path.is_dir():
        return path
    if (path / _RUN_RESULT).exists():
        return path / _RUN_RESULT
    if (path / META).exists():
        return path / META
    if (path / "checkpoint.pt").exists():
        raise InputError(f"The run in {path} has not finished. Continue it with `train --resume`.")
    raise InputError(f"{path} is a folder without a {_RUN_RESULT}. Give a splat file or a run's folder.")


def _read(path: Path, spz_axes: SpzAxes | None) -> Splats:
    read = _reader(path)
    if spz_axes and read is not read_spz:
        raise InputError(f"{path} is not an SPZ, so its axes are not in doubt. Leave out --source-axes.")
    try:
        return read_spz(path, spz_axes) if spz_axes else read(path)
    except MemoryError:
        raise InputError(f"{path} holds more Gaussians than fit in this machine's memory.") from None


def _reader(path: Path) -> Callable[[Path], Splats]:
    """By the file's first bytes. Only .splat and JSON, which have no fixed ones, go by their names."""
    with path.open("rb") as file:
        start = file.read(16).removeprefix(codecs.BOM_UTF8)
    if not start:
        raise InputError(f"{path} is empty. Copy or export it again.")
    if start.startswith(GLB_MAGIC):
        return read_glb
    if path.suffix.lower() == ".splat" and not start.startswith((b"ply\n", b"ply\r", MAGIC, ZIP_MAGIC)):
        return read_splat
    if start.startswith(b"ply"):
        return read_ply
    if start.startswith((MAGIC, GZIP_MAGIC)):
        return read_spz
    if start.startswith((ZIP_MAGIC, b"{")) or path.suffix.lower() == ".json":
        return read_sog
    if start.lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page. Open it in a browser, or give the splat file itself.")
    raise InputError(
        f"{path} is not a PLY, SOG, SPZ or .splat file, nor a GLB. "
        "`npx @playcanvas/splat-transform` converts other formats."
    )
