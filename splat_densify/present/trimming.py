"""What `export` does to a scene before it writes it: levelling, cropping and cleaning."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.location import local_axes, location_of, without_location
from splat_densify.errors import InputError
from splat_densify.present import levelling
from splat_densify.present.cameras import moved_cameras
from splat_densify.present.closeup import showing_all
from splat_densify.present.cropping import Box, subject_box
from splat_densify.present.framing import sample_positions, with_first_view

_log = logging.getLogger(__name__)


@dataclass
class Trimmed:
    splats: Splats
    """They record their first view, if there were cameras."""
    cameras: Sequence[Camera]
    """In the coordinates of `splats`."""
    dropped: dict[str, int] = field(default_factory=dict)
    """How many Gaussians went, by reason."""
    box: Box | None = None
    """The automatic box, if it lies along the axes of `splats`, so that a flag can repeat it."""

    def keep(self, rows: np.ndarray, reason: str) -> None:
        if not rows.all():
            self.dropped[reason] = int((~rows).sum())
            self.splats = self.splats.select(rows)

    def withhold_location(self) -> None:
        if (location := location_of(self.splats)) is not None:
            self.splats = without_location(self.splats)
            self.cameras = moved_cameras(self.cameras, local_axes(location), location)
            _log.warning("The scene is georeferenced. Its location is left out; --keep-location keeps it.")


def trim(
    splats: Splats,
    cameras: Sequence[Camera],
    source: Path,
    *,
    crop: Box | Literal["auto"] | None = None,
    level: bool = False,
    clean_by: Dataset | None = None,
) -> Trimmed:
    """A typed box is in the coordinates of the result. `source` names the Gaussians in errors."""
    if (level or clean_by or crop == "auto") and not splats.drawable().any():
        raise InputError(f"{source} holds no Gaussian that can be drawn.")
    as_trained, trained_from = splats, cameras
    if level and not splats.levelled:
        if not cameras:
            raise InputError(f"--level needs cameras, and {source} has none. Give its --dataset.")
        splats, cameras = levelling.level(splats, cameras)
    trimmed, kept = Trimmed(with_first_view(splats, cameras), cameras), np.ones(len(splats), bool)
    if isinstance(crop, Box):
        kept = _inside(splats, crop)
    elif crop:
        box = subject_box(splats, cameras)
        inside = box.holds(splats)
        kept = solid if (solid := inside & box.dwarfs(splats)).any() else inside
        trimmed.box = box if splats.levelled else None
    trimmed.keep(kept, "outside the crop")
    if clean_by:
        from splat_densify.present.cleaning import find_fog  # It needs torch, which is slow to load.

        _log.warning("Looking for floaters and fog...")
        fog = find_fog(as_trained, clean_by, trained_from, kept)
        trimmed.keep(~fog[kept], "floaters and fog")
        if not fog.any():
            _log.warning("--clean found no floaters or fog that the photos can do without.")
    if crop == "auto" or (crop and np.isfinite([crop.low, crop.high]).all()):  # An open box keeps the sky.
        trimmed.splats = showing_all(trimmed.splats, trimmed.cameras)
    return trimmed


def _inside(splats: Splats, box: Box) -> np.ndarray:
    inside = box.holds(splats)
    if not inside.any() and len(points := sample_positions(splats)):
        bulk = Box(np.eye(3), *np.quantile(points, (0.05, 0.95), axis=0))
        raise InputError(f"No Gaussian lies in the box of --crop. Most of them lie within {bulk.flag()}")
    return inside
