"""Calming the colours of directions that no photo saw, where harmonics are free to be garish."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from splat_densify.color import SH_C0
from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.present.sizing.studio import Studio

_RIDGE = 3e-4  # times l (l + 1) / 2, for a coefficient of degree l
_LEAST_WEIGHT = 0.05  # pixels' worth. The colours of a Gaussian that the cameras saw less of stay as they are
_BLOCK = 8192


def calmed(splats: Splats, cameras: Sequence[Camera]) -> Splats:
    """Each Gaussian gets the smoothest harmonics that show the cameras nearly what they saw of it before.

    Harmonics that are mostly zero were made so to compress well, and are left alone.
    """
    rows = np.flatnonzero(splats.drawable())
    if not cameras or not len(rows) or np.count_nonzero(splats.shN) <= splats.shN.size / 2:
        return splats
    drawn = splats.select(rows)
    sight = Studio(drawn, cameras, torch.device("cpu")).sight(drawn)
    degrees = np.sqrt(np.arange(1, splats.shN.shape[1] + 1)).astype(int)
    ridge, sh0, shN = np.diag(_RIDGE * degrees * (degrees + 1) / 2), splats.sh0.copy(), splats.shN.copy()
    seen = np.flatnonzero(sight.pixels.sum(1, dtype=np.float32) > _LEAST_WEIGHT)
    for part in np.split(seen, range(_BLOCK, len(seen), _BLOCK)):
        shares = sight.pixels[part, None].astype(float)  # [M, 1, V]
        shares /= shares.sum(2, keepdims=True)
        rays = drawn.means[part, None] - sight.eyes
        rays /= np.linalg.norm(rays, axis=2, keepdims=True).clip(1e-30)
        basis = higher_basis(rays.reshape(-1, 3), splats.sh_degree).reshape(*rays.shape[:2], len(degrees))
        mean = shares @ basis
        spread = (shares * (basis - mean).transpose(0, 2, 1)) @ (basis - mean)
        lost = np.linalg.solve(spread + ridge, ridge @ drawn.shN[part])
        shN[rows[part]] -= lost
        sh0[rows[part]] += mean @ lost / SH_C0  # the mean colour stays
    return replace(splats, sh0=sh0, shN=shN)
