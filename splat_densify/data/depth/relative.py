"""A scale and a shift for each of a monocular network's maps, from points in the scene."""

from dataclasses import replace

import numpy as np

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.depth.fitting import FEWEST_PROBES, SIZE, landing, read_all
from splat_densify.data.depth.maps import DepthMaps, Line
from splat_densify.errors import InputError

_LEAST_CORRELATION = 0.25
_TRIES = 300
_CELL = 4  # pixels
_TOLERANCE = 0.06  # about the share by which such a map is bent
_BEYOND = 0.3  # A line is trusted this far past the values of its points, as a share of their range.

_Sighting = tuple[np.ndarray, ...]  # the rows, columns and depths of the points in a photo's view


def fit_relative(dataset: Dataset, maps: DepthMaps, points: np.ndarray) -> DepthMaps:
    """`maps` as depth in the dataset's unit, without those that the `points` [P, 3] do not support."""
    dataset = dataset.with_max_size(SIZE)
    stored, sightings = read_all(dataset, maps), {}
    for index in stored:
        sightings[index] = _foremost(dataset.cameras[index], points)
    inverse, lines = _falls_with_depth(list(stored.values()), list(sightings.values())), {}
    for index, (row, column, depths) in sightings.items():
        if line := fit_line(stored[index][row, column], depths, inverse):
            lines[index] = line
    if not lines:
        raise InputError("No scale and shift make any depth map fit the points in its photo.")
    return replace(maps.only(lines), lines=lines)


def fit_line(values: np.ndarray, depths: np.ndarray, inverse: bool) -> Line | None:
    """The scale and shift that take a map's `values` [N] at some points to those points' `depths` [N].

    It is the best of many lines through two points, refined. A point behind it may be hidden, and does not
    count against it. None if too few points agree. `inverse` maps fall with depth, as Depth Anything's do.
    """
    known = values > 0
    values, depths = values[known].astype(np.float64), depths[known]
    if len(values) < FEWEST_PROBES:
        return None
    targets = 1 / depths if inverse else depths
    first, second = np.random.default_rng(0).integers(len(values), size=(2, _TRIES, 1))
    with np.errstate(all="ignore"):
        scales = (targets[first] - targets[second]) / (values[first] - values[second])
        fitted = targets[first] + scales * (values - values[first])
        errors = (
            np.nan_to_num((fitted / targets if inverse else targets / fitted) - 1, nan=np.inf) / _TOLERANCE
        )
        merits = np.exp(-(errors**2)).sum(1) - 0.3 * (errors < -2).sum(1)
    errors = errors[np.argmax(np.where(scales[:, 0] > 0, merits, -np.inf))]
    if len(np.unique(values[near := abs(errors) < 2])) < FEWEST_PROBES / 2:
        return None
    weights = np.exp(-((errors[near] / 1.5) ** 2)) / targets[near]
    scale, shift = np.polyfit(values[near], targets[near], 1, w=weights).tolist()
    low, high = np.quantile(values[near], (0.03, 0.97)).tolist()
    margin = _BEYOND * (high - low)
    return Line(scale, shift, inverse, max(low - margin, 0.0), high + margin) if scale > 0 else None


def _foremost(camera: Camera, points: np.ndarray) -> _Sighting:
    """The nearest point in each cell of the picture, so that few are hidden."""
    _, row, column, depths = landing(camera, camera.world_to_camera[:3, :3] @ (points - camera.center).T)
    order = depths.argsort()
    kept = order[np.unique((row // _CELL * camera.width + column // _CELL)[order], return_index=True)[1]]
    return row[kept], column[kept], depths[kept]


def _falls_with_depth(stored: list[np.ndarray], sightings: list[_Sighting]) -> bool:
    """Which way the maps run. It is an error if they do not put the points in their order of depth.

    Floors and skies make any two photos' maps alike, so each must also do better than those of other photos.
    """
    shifts = 0, len(stored) // 3, -(len(stored) // 3), 1, -1, 2, -2, 4, -4
    table = np.full((len(stored), len(shifts)), np.nan)
    for own, (row, column, depths) in enumerate(sightings):
        for place, shift in enumerate(shifts):
            if (other := stored[(own + shift) % len(stored)]).shape == stored[own].shape:
                table[own, place] = _correlation(other[row, column], depths)
    if not len(table := table[np.isfinite(table[:, 0])]):
        raise InputError("The photos match in too few places to fit the depth maps to them.")
    usual = float(np.median(table[:, 0]))
    beaten = (usual * table[:, 1:] > usual * table[:, :1]).mean(0)
    if abs(usual) < _LEAST_CORRELATION or beaten.max() > 0.6 or beaten[:2].mean() > 0.3:
        raise InputError(
            "The depth maps do not show what their photos show, under any scale and shift. They may be those "
            "of other photos, or misnumbered, cropped or turned."
        )
    return usual < 0


def _correlation(values: np.ndarray, depths: np.ndarray) -> float:
    """Spearman's, where the values are known. NaN if that is in too few places."""
    from scipy.stats import rankdata  # slow to load, and most datasets have no such maps

    known = values > 0
    if known.sum() < FEWEST_PROBES:
        return np.nan
    a, b = (ranks - ranks.mean() for ranks in map(rankdata, (values[known], depths[known])))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
