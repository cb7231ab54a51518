"""Start points from depth maps."""

import numpy as np
import torch

from splat_densify.data.dataset import Dataset
from splat_densify.data.depth import DepthMaps
from splat_densify.method.stereo import Seeds
from splat_densify.render.geometry import unproject
from splat_densify.train.frame import Frame, evenly_spaced
from splat_densify.train.views import load_view

_MOST_PHOTOS = 200


def with_depth_seeds(
    seeds: Seeds | None, dataset: Dataset, frame: Frame, maps: DepthMaps, start: int, seed: int
) -> Seeds:
    """`seeds`, and points at random measured pixels: enough to fill a `start`, and at least half of one."""
    parts = [] if seeds is None else [seeds]
    count = max(start - len(dataset.points) - sum(len(part.points) for part in parts), start // 2)
    rng, chosen = np.random.default_rng(seed), evenly_spaced(list(maps.files), _MOST_PHOTOS)
    for index in chosen:
        view = load_view(dataset, frame, index, maps=maps)
        assert view.depth is not None
        known = np.flatnonzero(view.depth.numpy())
        picked = rng.choice(known, min(-(-count // len(chosen)), len(known)), replace=False)
        points = unproject(view.depth, view.K[0], view.viewmat[0])
        parts.append(Seeds(points.flatten(0, 1)[picked].double(), view.rgb.flatten(0, 1)[picked]))
    return Seeds(*map(torch.cat, zip(*parts, strict=True)))
