"""A splat file with calm colours in the directions that no photo saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.present.sizing.studio import Studio
from splat_densify.train.calming import calm_colors


def calmed(splats: Splats, cameras: Sequence[Camera]) -> Splats:
    """Harmonics that are mostly zero were made so to compress well, and are left alone."""
    rows = np.flatnonzero(splats.drawable())
    if not cameras or not len(rows) or np.count_nonzero(splats.shN) <= splats.shN.size / 2:
        return splats
    drawn, sh0, shN = splats.select(rows), splats.sh0.copy(), splats.shN.copy()
    studio = Studio(drawn, cameras, torch.device("cpu"))
    gaussians = studio.tensors(drawn)
    calm_colors(gaussians, cameras, studio.frame)
    sh0[rows], shN[rows] = gaussians["sh0"].numpy(), gaussians["shN"].numpy()
    return replace(splats, sh0=sh0, shN=shN)
