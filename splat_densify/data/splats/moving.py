"""Turning and shifting Gaussians, so that a camera that moves with them sees the same picture."""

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
