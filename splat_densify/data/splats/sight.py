"""How much of each Gaussian is seen, and from where. It tells an encoder which errors would show."""

from dataclasses import dataclass

import numpy as np

from splat_densify.data.splats.arrays import Splats


@dataclass(frozen=True)
class Sight:
    eyes: np.ndarray  # [V, 3], in the coordinates that the Gaussians store
    pixels: np.ndarray  # [N, V]: the sum of each Gaussian's blend weights in the picture from each eye


def prominence(splats: Splats) -> np.ndarray:
    """[N], a guess at what is seen most when there are no cameras: opacity times apparent size.

    The size is as seen from the middle of the scene, but from no nearer than the typical Gaussian lies.
    """
    distances = np.linalg.norm(splats.means - np.median(splats.means, axis=0).astype(np.float64), axis=1)
    distances = np.maximum(distances, np.median(distances) or 1)
    widths = np.exp(np.sort(splats.log_scales.clip(-60, 60), axis=1)[:, 1:].mean(axis=1))
    return np.minimum(widths / distances, 0.1) * np.exp(-np.logaddexp(0, -splats.opacity_logits))
