"""Opening anyone's splat file for drawing."""

import logging
from pathlib import Path

from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import read_splats, splat_file
from splat_densify.errors import InputError

_log = logging.getLogger(__name__)


def open_splats(path: Path) -> Splats:
    """The Gaussians that can be drawn. The user is told how many cannot."""
    splats = read_splats(path)
    drawable = splats.drawable()
    if not drawable.any():
        raise InputError(f"{path} holds no Gaussian that can be drawn.")
    if drawable.all():
        return splats
    _log.warning(
        f"Left out {(~drawable).sum():,} of {len(splats):,} Gaussians in {path}: they cannot be drawn."
    )
    return splats.select(drawable)


def within_degree_3(splats: Splats, path: Path) -> Splats:
    """As the rasterizers need them."""
    if splats.sh_degree <= 3:
        return splats
    _log.warning(f"{path} has harmonics up to degree {splats.sh_degree}. Those above 3 are left out.")
    return splats.with_sh_degree(3)


def scene_name(path: Path) -> str:
    """What to call the Gaussians. Every run's file has one name, so there its folder's comes first."""
    file = splat_file(path).resolve()
    return f"{file.parent.name}/{file.name}" if file.stem in ("splats", "point_cloud") else file.name
