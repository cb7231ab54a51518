"""The coordinates that training works in: COLMAP's, shifted and uniformly scaled, never rotated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splat_densify.data.dataset import Camera, Dataset

NEAR_PLANE = 0.01

_SAMPLED_CAMERAS = 64
_SAMPLED_POINTS = 20_000
_LEAST_SPREAD = 1e-3
# This many viewing distances from the origin, float32 positions are off by a twentieth of a pixel.
_FARTHEST_WITHOUT_OFFSET = 1000


@dataclass(frozen=True)
class Frame:
    """`local = (world - center) / unit`, in float64 so that georeferenced scenes keep their detail."""

    center: tuple[float, ...]
    """The middle of the cameras."""
    unit: float
    """The typical distance from a camera to what it sees."""
    radius: float
    """The radius of the camera path, in multiples of `unit`."""

    @property
    def offset(self) -> np.ndarray:
        """What is subtracted from exported positions: zero, unless they are too large for float32."""
        center = np.array(self.center)
        return center if np.abs(center).max() > _FARTHEST_WITHOUT_OFFSET * self.unit else np.zeros(3)

    def to_local(self, world: np.ndarray) -> np.ndarray:
        return (world - np.array(self.center)) / self.unit

    def to_exported(self, local: np.ndarray) -> np.ndarray:
        """COLMAP's positions minus `offset`, as float32."""
        shift = np.array(self.center) - self.offset
        return (local.astype(np.float64) * self.unit + shift).astype(np.float32)

    def viewmat(self, camera: Camera) -> np.ndarray:
        """The [4, 4] matrix from local coordinates to the camera's."""
        matrix = camera.world_to_camera.copy()
        matrix[:3, 3] = -matrix[:3, :3] @ self.to_local(camera.center)
        return matrix


def frame_of(dataset: Dataset) -> Frame:
    """Measure a scene with medians and quantiles, which stray points and cameras cannot move."""
    centers = np.array([camera.center for camera in dataset.cameras])
    center = np.median(centers, axis=0)
    radius = 1.1 * float(np.quantile(np.linalg.norm(centers - center, axis=1), 0.98, method="lower"))
    cameras = evenly_spaced(dataset.cameras, _SAMPLED_CAMERAS)
    points = dataset.points[:: len(dataset.points) // _SAMPLED_POINTS + 1]
    unit = _depth_of_points(cameras, points) or _depth_of_focus(cameras, center) or 4 * radius or 1.0
    return Frame(tuple(center.tolist()), unit, radius / unit)


def evenly_spaced(items: Sequence, count: int) -> list:
    """Cut the items into `count` equal parts, and take the middle item of each."""
    count = min(count, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def in_view(camera: Camera, local: np.ndarray) -> np.ndarray:
    """bool [N]: which points, in the camera's coordinates, lie within its picture."""
    x, y, z = camera.K.astype(local.dtype) @ local.T
    return (z > 0) & (x >= 0) & (x <= camera.width * z) & (y >= 0) & (y <= camera.height * z)


def _depth_of_points(cameras: Sequence[Camera], points: np.ndarray) -> float | None:
    """The median over cameras of the median depth of the points in view."""
    depths = []
    for camera in cameras:
        local = (points - camera.center) @ camera.world_to_camera[:3, :3].T
        if (seen := in_view(camera, local)).any():
            depths.append(np.median(local[seen, 2]))
    return float(np.median(depths)) if depths else None


def aim_of(cameras: Sequence[Camera], spread: float = _LEAST_SPREAD) -> np.ndarray | None:
    """The point nearest to all optical axes, unless these are about parallel.

    They are, if their mean squared sine to some direction is below `spread`.
    """
    center = np.median([camera.center for camera in cameras], axis=0)
    offset = _aim_from(center, cameras, spread)
    return None if offset is None else center + offset


def _aim_from(center: np.ndarray, cameras: Sequence[Camera], spread: float) -> np.ndarray | None:
    axes, origins = _rays(center, cameras)
    across = np.eye(3) - axes[:, :, None] * axes[:, None, :]
    if np.linalg.eigvalsh(across.mean(0))[0] < spread:
        return None
    return np.linalg.solve(across.sum(0), np.einsum("cij,cj->i", across, origins))


def _rays(center: np.ndarray, cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray]:
    axes = np.array([camera.world_to_camera[2, :3] for camera in cameras])
    return axes, np.array([camera.center for camera in cameras]) - center


def _depth_of_focus(cameras: Sequence[Camera], center: np.ndarray) -> float | None:
    """The median depth of the point nearest to all optical axes, if they do meet in front of the cameras."""
    if (focus := _aim_from(center, cameras, _LEAST_SPREAD)) is None:
        return None
    axes, origins = _rays(center, cameras)
    depth = float(np.median(((focus - origins) * axes).sum(1)))
    return depth if depth > 1e-6 * np.abs(origins).max() else None
