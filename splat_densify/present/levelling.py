"""Standing a scene upright, in coordinates that depend on its cameras and not on its Gaussians.

So every run of a dataset gets the same ones, and a box that was found for one run fits the next.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.moving import moved
from splat_densify.present.cameras import moved_cameras
from splat_densify.present.framing import frame, meeting_point, up_direction, usual_size

_ONE_WAY = 0.5  # Cameras face one way if the level part of their mean direction is this long.


def level_axes(up: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """The rows are x, y and z, with y down. z is the way that the cameras face, if they face one way.

    No single photo settles the heading, since which photos a run has depends on --test-every.
    """
    right = np.cross(np.mean([c.world_to_camera[2, :3] for c in cameras], axis=0), up) if cameras else 0 * up
    if np.linalg.norm(right) < _ONE_WAY:  # The dataset's x, or its y if x is steep.
        axis = np.eye(3)[int(abs(up[0]) > 0.8)]
        right = axis - (axis @ up) * up
    right = right / np.linalg.norm(right)
    return np.stack([right, -up, np.cross(up, right)])


def level_origin(cameras: Sequence[Camera]) -> np.ndarray:
    """Where the cameras' axes meet, or their middle if they look side by side. It includes any offset."""
    meeting = meeting_point(cameras)
    return np.mean([camera.center for camera in cameras], axis=0) if meeting is None else meeting


def level(splats: Splats, cameras: Sequence[Camera]) -> tuple[Splats, list[Camera]]:
    """Both in level coordinates. The units stay."""
    return level_at(splats, cameras, level_axes(up_direction(cameras), cameras), level_origin(cameras))


def level_at(
    splats: Splats, cameras: Sequence[Camera], axes: np.ndarray, origin: np.ndarray
) -> tuple[Splats, list[Camera]]:
    """Both in the coordinates whose x, y and z are the rows of `axes`. `origin` includes any offset."""
    view, stored_origin = frame(splats, cameras), origin - splats.offset
    eye, target = (axes @ (point - stored_origin) for point in (view.eye, view.target))
    upright = replace(
        moved(splats, axes, stored_origin),
        offset=np.zeros(3),
        first_view=(*eye.tolist(), *target.tolist(), view.field_of_view),
        viewpoint=(),
        photo_size=usual_size(cameras) if cameras else splats.photo_size,
    )
    return upright, moved_cameras(cameras, axes, origin)
