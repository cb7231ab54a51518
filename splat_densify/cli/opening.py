"""Opening anyone's splat file for drawing."""

from pathlib import Path

from splat_densify.cli.console import warn
from splat_densify.data.splats import Splats
from splat_densify.data.splats.ply import read_ply
from splat_densify.errors import InputError


def open_splats(path: Path) -> Splats:
    """The Gaussians that can be drawn. The user is told how many cannot."""
    splats = read_ply(path)
    drawable = splats.drawable()
    if not drawable.any():
        raise InputError(f"{path} holds no Gaussian that can be drawn.")
    if drawable.all():
        return splats
    warn(f"Left out {(~drawable).sum():,} of {len(splats):,} Gaussians in {path}: they cannot be drawn.")
    return splats.select(drawable)
