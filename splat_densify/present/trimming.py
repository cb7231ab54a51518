"""What `export` and `mesh` do to a scene first: levelling, cropping, cleaning and scaling, in that order."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.splats import Splats
from splat_densify.data.splats.location import local_axes, location_of, without_location
from splat_densify.data.splats.moving import carried
from splat_densify.errors import InputError
from splat_densify.present import levelling
from splat_densify.present.cameras import find_photos, moved_cameras
from splat_densify.present.closeup import showing_all
from splat_densify.present.cropping import Box, subject_box
from splat_densify.present.framing import sample_positions, with_first_view
from splat_densify.present.gps_fit import GpsFit, fit_to_gps, read_fixes

_log = logging.getLogger(__name__)
_FACTORS = 1e-9, 1e9


@dataclass(frozen=True)
class Placement:
    """The flags that put splats and their mesh in the same coordinates."""

    crop: Box | Literal["auto"] | None = None
    """A typed box is in the coordinates after `level` and before `scale`, as the viewer gives it."""
    level: bool = False
    scale: float | Literal["gps"] = 1.0
    keep_location: bool = False

    @classmethod
    def typed(cls, crop: str | None, level: bool, scale: str | None, keep_location: bool) -> "Placement":
        if keep_location and level and scale != "gps":
            raise InputError(
                "A levelled scene has coordinates of its own, and no location. Leave out --keep-location, "
                "or add --scale gps."
            )
        if keep_location and scale == "gps" and not level:
            raise InputError("With --scale gps, --keep-location needs --level, which finds up and north.")
        box: Box | Literal["auto"] | None = (
            None if crop is None else "auto" if crop == "auto" else Box.typed(crop)
        )
        return cls(box, level, "gps" if scale == "gps" else _factor(scale), keep_location)


class Trimmed:
    """A scene that has been levelled, and whose box and scale are known. `source` names it in errors."""

    def __init__(
        self,
        splats: Splats,
        cameras: Sequence[Camera],
        source: Path,
        placement: Placement,
        dataset: Path | None = None,
    ) -> None:
        if placement.keep_location and splats.withheld:
            raise InputError(f"{source} was exported without its location. Export the run's PLY to keep it.")
        self._source, self._placement, self._as_trained = source, placement, (splats, cameras)
        if placement.level or placement.crop == "auto":
            self._require_gaussians()
        if placement.level and not splats.levelled:
            if not cameras:
                raise InputError(f"--level needs cameras, and {source} has none. Give its --dataset.")
            splats, cameras = levelling.level(splats, cameras)
        self.splats = with_first_view(splats, cameras)
        """They record their first view, if there are cameras."""
        self.cameras = cameras
        """In the coordinates of `splats`, as `region` is."""
        self.region = subject_box(splats, cameras) if placement.crop == "auto" else placement.crop
        self.dropped: dict[str, int] = {}
        """How many Gaussians went, by reason."""
        self.remarks: list[str] = []
        """What was found, for the user."""
        if isinstance(placement.crop, Box):
            _require_some_in(placement.crop, splats)
        elif self.region and splats.levelled:  # It lies along the axes, so a flag can repeat it.
            self.remarks.append(f"Cropping as {self.region.flag()}")
        self._location = location_of(splats)
        self._fit = self._fit_to_gps(dataset) if placement.scale == "gps" else None

    def cut(self, clean_by: Dataset | None = None) -> None:
        """Remove the Gaussians outside the region, and clean the rest by these photos."""
        box, automatic = self.region, self._placement.crop == "auto"
        kept = box.holds(self.splats) if box else np.ones(len(self.splats), bool)
        if box and automatic and (solid := kept & box.dwarfs(self.splats)).any():
            kept = solid
        if clean_by:
            from splat_densify.present.colors import calmed  # It needs torch, which is slow to load.

            self._require_gaussians()
            self.splats = calmed(self.splats, self.cameras)
        self._keep(kept, "outside the crop")
        if clean_by:
            from splat_densify.present.cleaning import find_fog

            _log.warning("Looking for floaters and fog...")
            fog = find_fog(self._as_trained[0], clean_by, self._as_trained[1], kept)
            self._keep(~fog[kept], "floaters and fog")
            if not fog.any():
                _log.warning("--clean found no floaters or fog that the photos can do without.")
        if box and np.isfinite([box.low, box.high]).all():  # An open box keeps the sky.
            self.splats = showing_all(self.splats, self.cameras)

    def finish(self, *, private: bool) -> None:
        """Leave out the location of a `private` file, unless it is to be kept, and scale."""
        placement, location = self._placement, self._location
        if private and not placement.keep_location and (location is not None or self.splats.place):
            _log.warning("The scene is georeferenced. Its location is left out; --keep-location keeps it.")
            if location is not None:
                self._move_along(local_axes(location), location - self.splats.offset, 1, np.zeros(3))
            self.splats = without_location(self.splats, location)
        factor = self._fit.factor if self._fit else float(placement.scale)
        axes = self._fit.axes if self._fit and placement.level else np.eye(3)
        if factor != 1 or self._fit:
            self._move_along(axes, np.zeros(3), factor, self.splats.offset)
            self.splats = carried(self.splats, axes, np.zeros(3), factor)
        if self._fit and placement.keep_location:
            self.splats = replace(self.splats, place=self._fit.place)
            latitude, longitude, *altitude = self._fit.place
            height = f", at an altitude of {altitude[0]:.1f} m" if altitude else ""
            self.remarks.append(
                f"The origin lies at latitude {latitude:.7f}, longitude {longitude:.7f}{height}."
            )

    def _move_along(self, axes: np.ndarray, origin: np.ndarray, factor: float, offset: np.ndarray) -> None:
        """Take the cameras and the region to where the Gaussians, with this new offset, are about to go."""
        world_origin = origin + self.splats.offset - offset @ axes / factor
        self.cameras = moved_cameras(self.cameras, axes, world_origin, factor)
        self.region = self.region and self.region.moved(axes, origin, factor)

    def _fit_to_gps(self, dataset: Path | None) -> GpsFit:
        photos = find_photos(self._source, self._as_trained[0], dataset, "--scale gps")
        if not self.cameras:
            raise InputError(f"--scale gps needs cameras, and {self._source} has none. Give its --dataset.")
        fit = fit_to_gps(self.cameras, self.splats.offset, read_fixes(photos))
        self.remarks.append(fit.account(turned=self._placement.level))
        return fit

    def _keep(self, rows: np.ndarray, reason: str) -> None:
        if not rows.all():
            self.dropped[reason] = int((~rows).sum())
            self.splats = self.splats.select(rows)

    def _require_gaussians(self) -> None:
        if not self._as_trained[0].drawable().any():
            raise InputError(f"{self._source} holds no Gaussian that can be drawn.")


def _factor(text: str | None) -> float:
    try:
        if _FACTORS[0] <= (factor := 1.0 if text is None else float(text)) <= _FACTORS[1]:
            return factor
    except ValueError:
        pass
    raise InputError(f"--scale is {text!r}. Give gps, or a factor such as 0.25, from 1e-9 to 1e9.")


def _require_some_in(box: Box, splats: Splats) -> None:
    if not box.holds(splats).any() and len(points := sample_positions(splats)):
        bulk = Box(np.eye(3), *np.quantile(points, (0.05, 0.95), axis=0))
        raise InputError(f"No Gaussian lies in the box of --crop. Most of them lie within {bulk.flag()}")
