"""Which way is up, judged by how the cameras were held."""

from collections.abc import Sequence

import numpy as np

from splat_densify.data.capture.sources import Camera


def up_direction(cameras: Sequence[Camera]) -> np.ndarray:
    """People tilt a camera but seldom roll it, so up is at right angles to every camera's x axis.

    That leaves the sign open, and more if all cameras face one way. The cameras' mean top settles the rest:
    up is `(mean(x x^T) + 0.01 I)^-1 top`. Where the tops cancel, as in a survey from above, up is backwards.
    """
    right, down, forward = np.stack([camera.world_to_camera[:3, :3] for camera in cameras], axis=1)
    top = -down.mean(axis=0)
    top = top - (1 - np.linalg.norm(top)) * forward.mean(axis=0)
    up = np.linalg.solve(right.T @ right / len(right) + 0.01 * np.eye(3), top)
    return up / np.linalg.norm(up) if np.linalg.norm(up) > 1e-6 else -down[0]
