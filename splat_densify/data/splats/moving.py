"""Turning and shifting Gaussians, so that a camera that moves with them sees the same picture."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.harmonics import turning


def moved(splats: Splats, rotation: np.ndarray, origin: np.ndarray | float = 0.0) -> Splats:
    """A copy with the stored positions `rotation @ (mean - origin)`. `rotation` may also mirror.

    The viewpoint is left out, since whoever moves a scene has to say how it is then to be seen.
    """
    # A Gaussian is its own image through its centre, so a mirroring acts on its shape as its negative does.
    x, y, z, w = Rotation.from_matrix(rotation * np.sign(np.linalg.det(rotation))).as_quat()
    product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    harmonics = turning(rotation, splats.sh_degree).astype(np.float32)

    def move(block: Splats) -> Splats:
        means = (block.means.astype(np.float64) - origin) @ rotation.T
        return replace(block, means=means, quats=block.quats @ product.T, shN=harmonics @ block.shN)

    with np.errstate(all="ignore"):  # Rows that are not finite stay so.
        return replace(Splats.joined(len(splats), map(move, splats.blocks())), viewpoint=())


def carried(splats: Splats, axes: np.ndarray, origin: np.ndarray, factor: float = 1.0) -> Splats:
    """With the stored positions `factor * axes @ (mean - origin)`, and with their first view."""

    def along(view: tuple[float, ...]) -> tuple[float, ...]:
        if not view:
            return ()
        ends = factor * (np.reshape(view[:6], (2, 3)) - origin) @ axes.T
        return *ends.ravel().tolist(), view[6], *(np.reshape(view[7:], (-1, 3)) @ axes.T).ravel().tolist()

    viewpoint, first_view = along(splats.viewpoint), along(splats.first_view)
    if origin.any() or (axes != np.eye(3)).any():
        splats = moved(splats, axes, origin)
    if factor != 1:
        with np.errstate(over="ignore"):
            means, log_scales = splats.means * factor, splats.log_scales + math.log(factor)
        splats = replace(splats, means=means, log_scales=log_scales, scale=splats.scale * factor)
    return replace(splats, viewpoint=viewpoint, first_view=first_view)
