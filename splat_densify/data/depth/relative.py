"""Whether maps of unknown scale and shift belong to their photos, and which way round they run."""

import numpy as np
from scipy.stats import rankdata

from splat_densify.data.dataset import Dataset
from splat_densify.data.depth.fitting import FEWEST_PROBES, SIZE, landing, read_all
from splat_densify.data.depth.maps import DepthMaps
from splat_densify.errors import InputError

_LEAST_CORRELATION = 0.25


def check_relative(dataset: Dataset, maps: DepthMaps, points: np.ndarray) -> tuple[DepthMaps, bool]:
    """`maps` without those that contradict their photo, and whether their values fall with depth.

    A map must put the `points` [P, 3] in its view in their order of depth. Floors and skies make any two
    photos' maps alike, so it must also do that better than the maps of other photos.
    """
    dataset = dataset.with_max_size(SIZE)
    stored = read_all(dataset, maps)
    indices = list(stored)
    shifts = 0, 1, -1, len(indices) // 3, -(len(indices) // 3)
    table = np.full((len(indices), len(shifts)), np.nan)
    for position, index in enumerate(indices):
        camera = dataset.cameras[index]
        _, row, column, z = landing(camera, camera.world_to_camera[:3, :3] @ (points - camera.center).T)
        for place, shift in enumerate(shifts):
            if (other := stored[indices[(position + shift) % len(indices)]]).shape == stored[index].shape:
                table[position, place] = _correlation(other[row, column], z)
    judged = np.isfinite(table[:, 0])
    if not judged.any():
        raise InputError("The photos match in too few places to tell whether the depth maps belong to them.")
    usual = float(np.median(table[judged, 0]))
    table *= np.sign(usual)
    beaten = (table[judged, 1:] > table[judged, :1]).mean(0)
    if abs(usual) < _LEAST_CORRELATION or beaten[:2].max() > 0.6 or beaten[2:].mean() > 0.3:
        raise InputError(
            "The depth maps do not show what their photos show, under any scale and shift. They may be those "
            "of other photos, or misnumbered, cropped or turned."
        )
    return maps.only(
        [index for index, own in zip(indices, table[:, 0], strict=True) if not own < 0]
    ), usual < 0


def _correlation(values: np.ndarray, depths: np.ndarray) -> float:
    """Spearman's, where the values are known. NaN if that is in too few places."""
    known = values > 0
    if known.sum() < FEWEST_PROBES:
        return np.nan
    a, b = (ranks - ranks.mean() for ranks in map(rankdata, (values[known], depths[known])))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
