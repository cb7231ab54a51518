"""Keeping a few far Gaussians from deciding the size of a compact file's scene.

Viewers frame their first view on the box of all positions, and many sort in even bins across it. One stray
then leaves the whole scene in a few bins, and it is drawn inside out.
"""

from dataclasses import replace

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.losses import Losses

# In radii of the scene. With a box of this size, PlayCanvas's sort drew two scenes at 35 and 45 dB against
# their true order, and with four times the size at 28 and 37. A nearer horizon would cost scenery parallax.
HORIZON = 64
_DEPTH = 0.1  # of the shell beyond the horizon, in which they keep their order


def within_horizon(splats: Splats, rows: np.ndarray, losses: Losses, radii: float = HORIZON) -> Splats:
    """With the far ones among `rows` drawn nearer and smaller, so that they look the same from the middle.

    The scene's radius holds nine tenths of the Gaussians, and the eye of its first view.
    """
    middle = np.median(splats.means[rows], axis=0).astype(np.float64)
    distances = np.linalg.norm(splats.means[rows] - middle, axis=1)
    eye = (splats.first_view or splats.viewpoint)[:3] or middle
    radius = max(np.quantile(distances, 0.9, method="lower"), np.linalg.norm(eye - middle)) or np.inf
    if not (far := distances > radii * radius).any():
        return splats
    losses.remarks.append(
        f"Moved {far.sum():,} far Gaussians nearer and shrank them to look the same, so that the others keep "
        "their precision and their order."
    )
    nearness, rows = radii * radius / distances[far, None], rows[far]
    shrink = nearness * (1 + _DEPTH * (1 - nearness))
    means, log_scales = splats.means.copy(), splats.log_scales.copy()
    means[rows] = middle + (means[rows] - middle) * shrink
    log_scales[rows] += np.log(shrink)
    return replace(splats, means=means, log_scales=log_scales)
