"""Boxes to crop by: finding one around what was captured, and reading and writing one as a flag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.present.framing import depth_ahead, frame, sample_positions
from splat_densify.present.levelling import level_axes
from splat_densify.train.frame import evenly_spaced, in_view
from splat_densify.values import box_corners

_SAMPLED_CAMERAS = 200
_REACH = 1.5  # A camera captures what lies within this many times the depth of what it is aimed at.
_SHARE_OF_VIEWS = 1 / 3
_STRAYS, _MARGIN = 0.005, 0.05


@dataclass(frozen=True)
class Box:
    """The stored positions p with `low <= axes @ p <= high`."""

    axes: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def typed(cls, text: str) -> "Box":
        """From the value of `--crop`."""
        return cls(np.eye(3), *np.reshape(box_corners(text, "--crop"), (2, 3)))

    def flag(self) -> str:
        """`--crop` with the corners, to a thousandth of the longest side or better."""
        longest = max((side for side in (self.high - self.low).tolist() if 0 < side < math.inf), default=1)
        digits = max(0, 3 - math.floor(math.log10(longest)))
        return "--crop=" + ",".join(f"{value:.{digits}f}" for value in (*self.low, *self.high))

    @property
    def center(self) -> np.ndarray:
        return self.axes.T @ (self.low + self.high) / 2

    def moved(self, axes: np.ndarray, origin: np.ndarray, factor: float = 1.0) -> "Box":
        """In the coordinates `factor * axes @ (position - origin)`."""
        shift = self.axes @ origin
        return Box(self.axes @ axes.T, factor * (self.low - shift), factor * (self.high - shift))

    def contains(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            local = points @ self.axes.T
        return ((self.low <= local) & (local <= self.high)).all(axis=-1)

    def holds(self, splats: Splats) -> np.ndarray:
        return self.contains(splats.means)

    def dwarfs(self, splats: Splats) -> np.ndarray:
        """bool [N]: false for the haze that would reach far out of the box, wherever its centre is."""
        return splats.log_scales.max(axis=1) <= np.log(max((self.high - self.low).max(), 1e-30) / 6)


def subject_box(splats: Splats, cameras: Sequence[Camera], axes: np.ndarray | None = None) -> Box:
    """A box around the subject or site, upright unless `axes` are given. At least one position is finite."""
    points = sample_positions(splats)
    captured = _captured(points, cameras, splats.offset) if cameras else np.zeros(len(points), bool)
    if not captured.any():  # The Gaussians crowd where the photos showed most.
        distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        captured = distances <= 2 * np.median(distances)
    if axes is None:
        axes = np.eye(3) if splats.levelled else level_axes(frame(splats, cameras).up, cameras)
    low, high = np.quantile(points[captured] @ axes.T, (_STRAYS, 1 - _STRAYS), axis=0)
    margin = _MARGIN * (high - low).max()
    return Box(axes, low - margin, high + margin)


def _captured(points: np.ndarray, cameras: Sequence[Camera], offset: np.ndarray) -> np.ndarray:
    """bool [M]: the points that nearly as many cameras capture as capture a typical camera's aim.

    In an orbit that leaves the middle, which all photos show. In a survey it leaves the ground below.
    """
    cameras = evenly_spaced(cameras, _SAMPLED_CAMERAS)
    poses = [(camera.world_to_camera[:3, :3], camera.center - offset) for camera in cameras]
    few = points[:: len(points) // 10_000 + 1]
    depths = [depth_ahead((few - eye) @ rotation.T) for rotation, eye in poses]
    aims = [eye + depth * rotation[2] for (rotation, eye), depth in zip(poses, depths, strict=True)]
    both = np.vstack([points, aims])
    views = np.zeros(len(both), int)
    for camera, (rotation, eye), depth in zip(cameras, poses, depths, strict=True):
        local = (both - eye) @ rotation.T
        views += in_view(camera, local) & (local[:, 2] < _REACH * depth)
    return views[: len(points)] >= max(1, _SHARE_OF_VIEWS * np.median(views[len(points) :]))
