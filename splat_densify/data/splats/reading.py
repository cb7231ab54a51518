"""Opening Gaussians from a file of any format, or from a run's folder."""

from pathlib import Path

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError

_RUN_RESULT = "splats.ply"


def read_splats(path: Path) -> Splats:
    """The Gaussians of a splat file, or the result of the run in a folder."""
    return read_ply(splat_file(path))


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
