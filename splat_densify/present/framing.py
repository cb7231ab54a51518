"""Which way is up in a scene, and from where to look at it first. COLMAP's frame says neither."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.upright import up_direction
from splat_densify.train.frame import aim_of

USUAL_UP = np.array([0.0, -1.0, 0.0])  # COLMAP starts from a photo's own frame, whose y points down.
_SAME_UP = 0.99
_SHRINKING_SHARES = (0.7, 0.5, 0.35, 0.25, 0.25)


@dataclass(frozen=True)
class Framing:
    """A first view, in the frame of the Gaussians."""

    up: np.ndarray
    eye: np.ndarray
    target: np.ndarray
    """The point to orbit around."""
    field_of_view: float
    """Vertical, in radians."""
    aspect: float = 1.0
    """The view's width over its height."""

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.target - self.eye))

    def half_height(self, aspect: float) -> float:
        """tan(vertical field of view / 2) for a picture of this shape that holds the whole view."""
        return float(np.tan(self.field_of_view / 2)) * max(1, self.aspect / aspect)

    def upright(self) -> np.ndarray:
        """The rotation to axes in which z is up and the first view looks along y."""
        right = _unit(np.cross(self.target - self.eye, self.up))
        return np.stack([right, np.cross(self.up, right), self.up])

    def axes(self) -> np.ndarray:
        """The rows are the first view's right, down and forward."""
        right, forward = self.upright()[0], _unit(self.target - self.eye)
        return np.stack([right, np.cross(forward, right), forward])


def frame(splats: Splats, cameras: Sequence[Camera]) -> Framing:
    """The view that the file records, or that of one of `cameras`, or else one of its dense middle.

    A view that was recorded without cameras may be tilted, and then gives way to them.
    """
    view = splats.first_view or splats.viewpoint
    if view and (splats.levelled or not cameras or up_direction(cameras) @ view[7:] > _SAME_UP):
        width, height = splats.photo_size or (1, 1)
        up = np.array(view[7:] or USUAL_UP)
        return Framing(up, np.array(view[:3]), np.array(view[3:6]), view[6], width / height)
    if not cameras:
        return _of_dense_middle(splats)
    points = sample_positions(splats)
    up, (width, height) = up_direction(cameras), usual_size(cameras)
    alike = [camera for camera in cameras if (camera.width > camera.height) == (width > height)]
    camera = _first_typical(alike, up, splats.offset + (np.median(points, axis=0) if len(points) else 0))
    _, down, forward = rotation = camera.world_to_camera[:3, :3]
    eye = camera.center - splats.offset
    distance = depth_ahead((points - eye) @ rotation.T)
    # Cameras that circle a subject are aimed at its middle, which is a better pivot than its near side.
    focus = meeting_point(cameras)
    if focus is not None and 0.5 < (focus - camera.center) @ forward / distance < 2:
        distance = (focus - camera.center) @ forward
    target = eye + distance * forward
    # A vertical view has no heading. Lean it, so that the photo's top stays on top.
    if abs(forward @ up) > 0.99:
        eye = target + distance * _unit(-np.sign(forward @ up) * (up + 0.15 * down))
    angle = 2 * float(np.arctan(camera.height / 2 / camera.K[1, 1]))
    return Framing(up, eye, target, angle, camera.width / camera.height)


def with_first_view(splats: Splats, cameras: Sequence[Camera]) -> Splats:
    """`splats` with the view that `cameras` give, so that their file opens well without them."""
    if splats.levelled or not cameras:
        return splats
    return recording(replace(splats, photo_size=usual_size(cameras)), frame(splats, cameras))


def recording(splats: Splats, framing: Framing) -> Splats:
    """`splats` with `framing` as their first view. Its shape is that of their photos."""
    view = *framing.eye.tolist(), *framing.target.tolist(), framing.field_of_view
    if splats.levelled:
        return replace(splats, first_view=view)
    return replace(splats, viewpoint=(*view, *framing.up.tolist()))


def usual_size(cameras: Sequence[Camera]) -> tuple[int, int]:
    """The width and height that most photos have."""
    return Counter((int(camera.width), int(camera.height)) for camera in cameras).most_common(1)[0][0]


def meeting_point(cameras: Sequence[Camera]) -> np.ndarray | None:
    """The point nearest to all the cameras' axes, if they come from well apart."""
    return aim_of(cameras, spread=0.1)


def _first_typical(cameras: Sequence[Camera], up: np.ndarray, middle: np.ndarray) -> Camera:
    """The first camera that is aimed at `middle`, and tilted like the others, nearly as well as any."""
    forward = np.array([camera.world_to_camera[2, :3] for camera in cameras])
    rays = middle - np.array([camera.center for camera in cameras])
    aim = np.arctan2(np.linalg.norm(np.cross(forward, rays), axis=1), (forward * rays).sum(axis=1))
    tilt = np.arcsin((forward @ up).clip(-1, 1))
    misses = aim + np.abs(tilt - np.median(tilt))
    return cameras[int(np.argmax(misses <= misses.min() + np.radians(10)))]


def sample_positions(splats: Splats) -> np.ndarray:
    """float64 [M, 3]: enough finite positions to measure the scene by."""
    points = splats.means[:: len(splats.means) // 100_000 + 1].astype(np.float64)
    return points[np.isfinite(points).all(axis=1)]


def depth_ahead(points: np.ndarray) -> float:
    """The median depth of the twentieth of the points, in camera coordinates, that lie nearest the axis."""
    ahead = points[points[:, 2] > 0]
    if not len(ahead):
        return 1.0
    off_axis = np.linalg.norm(ahead[:, :2], axis=1) / ahead[:, 2]
    return float(np.median(ahead[off_axis <= np.quantile(off_axis, 0.05), 2]))


def _of_dense_middle(splats: Splats) -> Framing:
    """Training leaves the Gaussians smallest and densest where the cameras were nearest."""
    sample = splats.select(slice(None, None, len(splats) // 20_000 + 1))
    sample = sample.select(sample.drawable())
    points = sample.means.astype(np.float64) if len(sample) else np.zeros((1, 3))
    target = np.median(points, axis=0)
    for share in _SHRINKING_SHARES if len(points) >= 100 else (1,):
        distances = np.linalg.norm(points - target, axis=1)
        target = np.median(points[distances <= np.quantile(distances, share)], axis=0)
    distances = np.linalg.norm(points - target, axis=1)
    # All of an object that stands alone, but of a scene only the part before the Gaussians thin out.
    core, most = np.quantile(distances, (_SHRINKING_SHARES[-1], 0.98))
    radius = float(min(most, 2 * core) or most or 1.0)
    target = points[distances <= radius].mean(axis=0)  # The densest spot may be an object's face.
    eye = target + radius * np.array([0.0, -0.5, -2.1])  # COLMAP's first photo looks along z.
    return Framing(USUAL_UP, eye, target, float(np.radians(50)))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
