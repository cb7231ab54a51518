"""Measuring how much the photos disagree about the colour of the same points.

The log colour of point p in photo i is modelled as `gain[i] + color[p]`, in each channel. Models need not
have tracks, so the cloud is projected into the photos; a coarse depth test removes most hidden points, and a
robust fit the rest.
"""

import numpy as np

from splat_densify.data.dataset import Camera, Dataset, Photo
from splat_densify.data.survey import evenly, thumbnail

UNSTEADY = 0.12
"""The spread above which exposure counts as unsteady. Gains spread evenly over 0.7 to 1.3 give about 0.2."""

_PHOTOS = 48
_POINTS = 20_000
_CELL = 6  # pixels of a thumbnail, within which the nearest point hides those behind it
_BEHIND = 1.1  # times the nearest point's depth
_DARKEST, _BRIGHTEST = 16, 245  # outside these, noise and clipping hide a gain
_FEWEST_POINTS = 20  # that a photo must share with others
_FEWEST_CELLS = 5  # that they must cover
_OUTLIER = 0.1  # the residual in log colour at which a sample's weight halves
_REWEIGHTINGS = 6


def exposure_spread(dataset: Dataset) -> float | None:
    """The standard deviation over training photos of their log gain, as a root mean square over channels.

    0.1 means that a typical photo is 10% off. It is read from the 16th and 84th percentiles, because a few
    photos that look along the sunlight are brighter at any exposure, which the Gaussians' colours can show.
    None if fewer than three photos share enough points.
    """
    points = dataset.points[:: 1 + len(dataset.points) // _POINTS]
    if len(dataset.train) < 3 or len(points) < _FEWEST_POINTS:
        return None
    samples = [_sample(points, *thumbnail(dataset, index)) for index in _overlapping(dataset)]
    colors, seen = (np.stack(part) for part in zip(*samples, strict=True))
    shared = seen.sum(axis=0) > 1
    linked = seen[:, shared].sum(axis=1) >= _FEWEST_POINTS
    if linked.sum() < 3:
        return None
    chosen = np.ix_(linked, shared)
    gains = _fit_gains(np.log(np.maximum(colors[chosen], 1), dtype=np.float32), seen[chosen])
    low, high = np.percentile(gains, [16, 84], axis=0)
    return float(np.sqrt(np.mean((high - low) ** 2)) / 2)


def _overlapping(dataset: Dataset) -> list[int]:
    """Photos from the whole capture. In a large one they may share no point, so each brings a neighbour."""
    if len(dataset.train) <= _PHOTOS:
        return list(dataset.train)
    chosen = set(evenly(dataset.train, _PHOTOS // 2))
    centers = np.array([camera.center for camera in dataset.cameras])
    for index in sorted(chosen):
        free = [other for other in dataset.train if other not in chosen]
        chosen.add(free[np.linalg.norm(centers[free] - centers[index], axis=1).argmin()])
    return sorted(chosen)


def _sample(points: np.ndarray, camera: Camera, photo: Photo) -> tuple[np.ndarray, np.ndarray]:
    """The photo's colour at each point [P, 3], and whether the point seems to be visible and usable [P]."""
    pose = camera.world_to_camera
    x, y, depth = camera.K @ (pose[:3, :3] @ points.T + pose[:3, 3:])
    inside = np.flatnonzero((x > 0) & (x < camera.width * depth) & (y > 0) & (y < camera.height * depth))
    depth = depth[inside]
    column = np.minimum(x[inside] / depth, camera.width - 1).astype(int)
    row = np.minimum(y[inside] / depth, camera.height - 1).astype(int)
    cell = row // _CELL * camera.width + column // _CELL
    nearest = np.full(camera.width * camera.height, np.inf)
    np.minimum.at(nearest, cell, depth)

    usable = (photo.rgb.min(axis=2) >= _DARKEST) & (photo.rgb.max(axis=2) <= _BRIGHTEST)
    if photo.valid is not None:
        usable &= photo.valid
    if photo.alpha is not None:
        usable &= photo.alpha == 255
    colors, seen = np.zeros((len(points), 3), np.uint8), np.zeros(len(points), bool)
    colors[inside] = photo.rgb[row, column]
    seen[inside] = usable[row, column] & (depth <= _BEHIND * nearest[cell])
    in_one_spot = len(np.unique(cell[seen[inside]])) < _FEWEST_CELLS
    return colors, seen & (not in_one_spot)


def _fit_gains(logs: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Gains [C, 3] for log colours [C, P, 3], by least squares reweighted with Cauchy's function.

    Eliminating the points' colours leaves a Laplacian over photos. Its solution of least norm gives every
    group of photos that shares no point with the rest a mean of zero.
    """
    weights = seen.astype(np.float64)
    for _ in range(_REWEIGHTINGS):
        shares = weights / np.maximum(weights.sum(axis=0), 1e-12)
        laplacian = np.diag(weights.sum(axis=1)) - shares @ weights.T
        offsets = logs - np.einsum("cp,cpk->pk", shares, logs)
        gains = np.linalg.lstsq(laplacian, np.einsum("cp,cpk->ck", weights, offsets), rcond=1e-6)[0]
        residuals = offsets - gains[:, None] + shares.T @ gains
        weights = seen / (1 + np.einsum("cpk,cpk->cp", residuals, residuals) / (3 * _OUTLIER**2))
    return gains
