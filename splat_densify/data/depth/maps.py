"""The depth maps of a dataset's views, through the same undistortion as their photos."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splat_densify.data.capture.cube import FACES
from splat_densify.data.capture.depth_maps import DepthMap, depth_folder, match_maps
from splat_densify.data.capture.sources import PanoramaView, PhotoSource
from splat_densify.data.capture.undistortion import coverage
from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.wording import explaining_os_errors, printable
from splat_densify.errors import InputError

_TURNS = {5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}  # by EXIF orientation: the steps after transposing


class Line(NamedTuple):
    """`scale * value + shift` is a relative map's depth, or one over that. It holds from `low` to `high`."""

    scale: float
    shift: float
    inverse: bool
    low: float
    high: float

    def depth(self, values: np.ndarray) -> np.ndarray:
        """0 at other values, such as those of a background in which no point lies."""
        fitted = self.scale * values + self.shift
        known = (values > self.low) & (values < self.high) & (fitted > 0)
        return known * np.where(known, fitted, 1) ** (-1 if self.inverse else 1)


@dataclass(frozen=True)
class DepthMaps:
    """Files by the index of their view, and how to turn their values into depth along the camera's axis."""

    files: Mapping[int, DepthMap]
    scale: float = 1.0  # the dataset's units in a metre of the maps
    along_rays: bool = False  # they hold the distance from the camera, as a panorama's always does
    lines: Mapping[int, Line] = field(default_factory=dict)  # of relative maps, by the same index

    def only(self, indices: Collection[int]) -> "DepthMaps":
        return replace(self, files={index: self.files[index] for index in indices if index in self.files})

    def read(self, dataset: Dataset, index: int) -> np.ndarray:
        """float32 [H, W] for `dataset.cameras[index]`, and 0 where unknown.

        Each pixel takes the nearest value, since a mean across a hole or an edge lies on no surface.
        """
        view, camera = dataset.views[index], dataset.cameras[index]
        stored = _turned_like(view, self.files[index].read())
        x, y = rays(camera)
        (height, width), (u, v) = stored.shape, _in_picture(view, x, y)
        depth = stored[
            (v * height).astype(int).clip(0, height - 1), (u * width).astype(int).clip(0, width - 1)
        ]
        if (covered := coverage(view.lens, (camera.width, camera.height))) is not None:
            depth *= covered
        if index in self.lines:
            depth = self.lines[index].depth(depth)
        if self.along_rays or isinstance(view, PanoramaView):
            depth /= np.sqrt(x * x + y * y + 1)
        return depth * np.float32(self.scale)

    def shown(self, dataset: Dataset, index: int) -> np.ndarray:
        """The same, but also unknown where the photo is masked or transparent."""
        depth, photo = self.read(dataset, index), dataset.photo(index)
        if photo.alpha is not None:
            depth *= photo.alpha == 255
        return depth if photo.valid is None else depth * photo.valid


def find_maps(dataset: Dataset, folder: Path | None = None) -> DepthMaps:
    """Those in `folder`, or else those that the dataset names or holds, which may be none. Reads no map."""
    names = [view.panorama if isinstance(view, PanoramaView) else view.shot.name for view in dataset.views]
    found = {name: DepthMap(path) for name, path in dataset.depth_files.items() if folder is None}
    if folder is not None and not folder.is_dir():
        raise InputError(f"--depth {folder}: there is no such folder.")
    if not found and (place := folder or depth_folder(dataset.root, dataset.photo_folder.parent)):
        with explaining_os_errors(place):
            found = match_maps(place, names)
        if not found:
            example = printable(Path(names[0]).with_suffix(""))
            raise InputError(
                f"{place} has no depth map for any photo, such as {example}.png or {example}.npy."
            )
    return DepthMaps({index: found[name] for index, name in enumerate(names) if name in found})


def rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """x [1, W] and y [H, 1] of the rays (x, y, 1) through the pixels' centres."""
    (fx, _, cx), (_, fy, cy), _ = camera.K
    return (np.arange(camera.width)[None] + 0.5 - cx) / fx, (
        np.arange(camera.height)[:, None] + 0.5 - cy
    ) / fy


def _turned_like(view: PhotoSource, stored: np.ndarray) -> np.ndarray:
    """A map that lies on its side, as its photo's file does, is turned by that photo's EXIF tag."""
    width, height = view.picture.size
    if view.picture.orientation not in _TURNS or (stored.shape[1] > stored.shape[0]) == (width > height):
        return stored
    down, right = _TURNS[view.picture.orientation]
    return stored.T[::down, ::right]


def _in_picture(view: PhotoSource, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays land in the original picture, as shares of its width and height."""
    if isinstance(view, PanoramaView):
        x, y, z = (x * right + y * down + forward for right, down, forward in FACES[view.face].T)
        return 0.5 + np.arctan2(x, z) / (2 * np.pi), 0.5 + np.arctan2(y, np.hypot(x, z)) / np.pi
    with np.errstate(all="ignore"):
        column, row = view.lens.project(*((x, y) if view.lens.is_pinhole else np.broadcast_arrays(x, y)))
    return np.nan_to_num(column / view.lens.width).clip(0, 1), np.nan_to_num(row / view.lens.height).clip(
        0, 1
    )
