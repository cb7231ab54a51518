"""The few cameras that a solver has flung far outside their scene."""

from collections.abc import Sequence

import numpy as np

from splat_densify.data.capture.geometry import FEWEST_POINTS, places_in_view
from splat_densify.data.capture.sources import PhotoSource

_FEW = 0.2  # of the cameras; more than these are a part of the scene
_GAP, _GAP_WITHOUT_POINTS = 5, 30  # times the size of all that is nearer
_GRID, _FILLED = 8, 8  # a view shows a scene if points lie in this many of its 8 x 8 cells


def far_cameras(centers: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
    """The indices of the few among `centers` [C, 3] that a wide gap parts from the others and from `points`.

    Asking for a gap keeps a walk that starts with a long wait, which has far cameras at every distance.
    """
    middle = np.median(centers, axis=0)
    distances = np.linalg.norm(centers - middle, axis=1)
    order = np.argsort(distances)
    depth = 0.0 if points is None else np.median(np.linalg.norm(points - middle, axis=1))
    sizes = np.maximum(distances[order], depth)
    for first in range(len(order) - int(_FEW * len(order)), len(order)):
        has_size = sizes[first - 1] > 1e-9 * np.abs(middle).max()  # a panorama's views share one place
        if has_size and sizes[first] > (_GAP if depth else _GAP_WITHOUT_POINTS) * sizes[first - 1]:
            return np.sort(order[first:])
    return order[:0]


def stray_photos(sources: Sequence[PhotoSource], points: np.ndarray) -> list[str]:
    """The names of the far photos, but for those that show the scene: by a long lens, or a far part of it."""
    poses = np.array([source.shot.world_to_camera for source in sources])
    centers = -np.einsum("cji,cj->ci", poses[:, :3, :3], poses[:, :3, 3])
    far = [sources[i] for i in far_cameras(centers, points if len(points) >= FEWEST_POINTS else None)]
    return [source.shot.name for source in far if not _shows(source, points)]


def _shows(source: PhotoSource, points: np.ndarray) -> bool:
    cells = (_GRID * places_in_view(points, source.shot, source.lens)).astype(int)
    return len(np.unique(cells, axis=0)) >= _FILLED
