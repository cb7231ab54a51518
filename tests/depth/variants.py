"""Depth maps as other tools make them, from true ones."""

import shutil

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, zoom

from splat_densify.data.capture.depth_maps import DepthMap
from splat_densify.data.demo import EXACT_DEPTH


def write_maps(source, folder, change=lambda depth: depth, shift=0):
    """Each map in `source` as NPY after `change`, under the name of the photo `shift` places before it."""
    folder.mkdir()
    paths = sorted(source.iterdir())
    for path, other in zip(paths, np.roll(paths, -shift), strict=True):
        np.save(folder / path.stem, change(DepthMap(other).read()))
    return folder


def with_maps(demo, folder, *how, **more):
    """A copy of the demo that holds such maps in depth/."""
    shutil.copytree(demo.root, folder)
    write_maps(folder / EXACT_DEPTH, folder / "depth", *how, **more)
    return folder


def as_a_network(seed=0):
    """Inverse depth without holes: blurred, bent by about 5%, and in a range of its own for each photo."""
    random = np.random.default_rng(seed)

    def estimate(depth):
        depth = depth[tuple(distance_transform_edt(depth == 0, None, False, True))]
        waves = zoom(random.normal(size=(3, 4)), np.divide(depth.shape, (3, 4)), order=2)
        nearness = gaussian_filter(1 / depth, depth.shape[1] / 270) * (1 + 0.05 * waves)
        nearness **= random.uniform(0.85, 1.15)
        return ((nearness - nearness.min()) / np.ptp(nearness) * random.uniform(1, 500)).astype(np.float32)

    return estimate
