"""Fair scores of photos that lie far from all training photos.

Such a photo shows scenery that no training photo did, and may be exposed differently. Neither is a fault of
the model, so those pixels are left out and the exposure is fitted.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.train.frame import evenly_spaced, frame_of, in_view
from splat_densify.train.views import View

_CELLS = 48  # along a photo's longer side
_HIDDEN = 1.5  # A place is hidden from a camera if it lies this many times as far as what the camera shows.
_BESIDE = 1.5  # cells from a point, within which a cell has that point's depth
_BEHIND = 3.0  # times that depth, at which any other cell may lie
_MOST_PHOTOS, _MOST_POINTS = 400, 50_000


class Sight:
    """What the training photos saw, judged from the cameras and the dataset's points.

    The model has no say, so all models are scored on the same pixels, and none can hide its own floaters.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._cameras, self._usual_depth = dataset.cameras, frame_of(dataset).unit
        self._points = dataset.points[:: len(dataset.points) // _MOST_POINTS + 1]
        trained = (_in_cells(dataset.cameras[index]) for index in evenly_spaced(dataset.train, _MOST_PHOTOS))
        self._trained = [(camera, self._depth(camera, np.inf)[0]) for camera in trained]

    def narrowed(self, view: View) -> View:
        """The view, in which only the pixels count that show what some training photo saw.

        A cell with no point near it may show the nearest object or the floor far behind that, so it has to
        be seen at both depths.
        """
        camera = _in_cells(self._cameras[view.index])
        depth, is_guess = self._depth(camera, self._usual_depth)
        seen = self._seen(camera, depth, 1.0) & (~is_guess | self._seen(camera, depth, _BEHIND))
        coarse = torch.from_numpy(seen)[None, None].to(view.rgb.device)
        pixels = torch.nn.functional.interpolate(coarse.float(), view.rgb.shape[:2])[0, 0] > 0
        return replace(view, valid=pixels if view.valid is None else pixels & view.valid)

    def _seen(self, camera: Camera, depth: np.ndarray, factor: float) -> np.ndarray:
        """Whether some training photo saw each cell's place, if all depths are `factor` times as large."""
        rows, columns = np.indices(depth.shape).reshape(2, -1) + 0.5
        rays = np.linalg.solve(camera.K, np.stack([columns, rows, np.ones_like(rows)])).T
        places = (rays * factor * depth.reshape(-1, 1)) @ camera.world_to_camera[:3, :3] + camera.center
        seen = np.zeros(len(places), bool)
        for other, shown in self._trained:
            inside, cells, depths = _project(other, places)
            seen[inside] |= depths < _HIDDEN * factor * shown[cells]
        return seen.reshape(depth.shape)

    def _depth(self, camera: Camera, default: float) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the least depth of the nearest cell that has points, and whether that is a guess."""
        depth = np.full((camera.height, camera.width), np.inf)
        inside, cells, depths = _project(camera, self._points)
        if not inside.any():
            return np.full_like(depth, default), np.isinf(depth)
        np.minimum.at(depth, cells, depths)
        distances, nearest = distance_transform_edt(np.isinf(depth), return_indices=True)
        return depth[tuple(nearest)], distances > _BESIDE


def exposed_like(image: Tensor, view: View) -> Tensor:
    """The render [H, W, 3], times the gain for each channel that brings it nearest to the photo."""
    counted = image if view.valid is None else image * view.valid[..., None]
    gains = (counted * view.rgb / 255).sum((0, 1)) / (counted * image).sum((0, 1)).clamp(min=1e-12)
    return (image * gains).clamp(0, 1)


def _in_cells(camera: Camera) -> Camera:
    size = np.array([camera.width, camera.height])
    cells = np.ceil(size * _CELLS / size.max()).astype(int)
    K = camera.K * np.append(cells / size, 1)[:, None]
    return replace(camera, K=K, width=int(cells[0]), height=int(cells[1]))


def _project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """Which points are in view, and the rows and columns and the depths of those."""
    local = (points - camera.center) @ camera.world_to_camera[:3, :3].T
    inside = in_view(camera, local)
    x, y, z = camera.K @ local[inside].T
    rows, columns = (y / z).clip(max=camera.height - 1), (x / z).clip(max=camera.width - 1)
    return inside, (rows.astype(int), columns.astype(int)), z
