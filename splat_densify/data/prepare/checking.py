"""Testing the poses of any dataset against fresh matches between some of its neighbouring photos."""

from functools import cache, partial

import numpy as np
from PIL import Image

from splat_densify.data.dataset import Camera, Dataset
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.survey import evenly

SIZE = 640  # pixels, at most, of the photos that are matched

_SMALLEST = 128  # pixels; a smaller photo has too few features
_PAIRS = 12
_RATIO = 0.7  # of the distances to the best and the second best descriptor; strict, as nothing else checks
_FEWEST_MATCHES = 20


def misses(dataset: Dataset) -> dict[tuple[str, str], float]:
    """For pairs of photos, the median distance in pixels between a match and its epipolar line."""
    cameras = [view.camera(SIZE) for view in dataset.views]
    features, found = cache(partial(_features, dataset)), {}
    for first in evenly([i for i, c in enumerate(cameras) if min(c.width, c.height) >= _SMALLEST], _PAIRS):
        if (second := _neighbour(cameras, first)) is None:
            continue
        a, b = sorted((first, second))
        (x, own), (y, other) = features(a), features(b)
        if min(len(x), len(y)) < _FEWEST_MATCHES:
            continue
        distances = np.maximum(2 - 2 * own @ other.T, 0)  # squared
        best, next_best = np.partition(distances, 1)[:, :2].T
        rows = np.flatnonzero(best < _RATIO**2 * next_best)
        if len(rows) >= _FEWEST_MATCHES:
            miss = _epipolar_distances(cameras[a], cameras[b], x[rows], y[distances[rows].argmin(1)])
            found[cameras[a].name, cameras[b].name] = float(np.median(miss))
    return found


def _neighbour(cameras: list[Camera], own: int) -> int | None:
    """The nearest camera in another place that looks much the same way."""
    distances = np.linalg.norm([camera.center - cameras[own].center for camera in cameras], axis=1)
    alike = (
        np.array([camera.world_to_camera[2, :3] for camera in cameras]) @ cameras[own].world_to_camera[2, :3]
    )
    others = np.flatnonzero((distances > 1e-3 * np.median(distances)) & (alike > 0.7))
    return int(others[distances[others].argmin()]) if len(others) else None


def _features(dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Homogeneous pixels [N, 3] and unit descriptors [N, 128], where no mask hides them."""
    colmap, photo = load_pycolmap(), dataset.views[index].photo(SIZE)
    options = colmap.FeatureExtractionOptions(
        use_gpu=False, sift={"first_octave": 0, "max_num_features": 2000}
    )
    grey = np.asarray(Image.fromarray(photo.rgb).convert("L"))
    keypoints, descriptors = colmap.FeatureExtractor.create(options).extract_from_uint8_array(grey)
    pixels = np.array([(keypoint.x, keypoint.y, 1) for keypoint in keypoints]).reshape(-1, 3)
    vectors = descriptors.data.reshape(-1, 128).astype(np.float32)
    column, row, _ = pixels.astype(int).T
    shown = np.ones(len(pixels), bool) if photo.valid is None else photo.valid[row, column]
    return pixels[shown], vectors[shown] / np.linalg.norm(vectors[shown], axis=1, keepdims=True)


def _epipolar_distances(a: Camera, b: Camera, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    pose = b.world_to_camera @ np.linalg.inv(a.world_to_camera)
    lines = (
        x @ (np.linalg.inv(b.K).T @ np.cross(np.eye(3), pose[:3, 3]) @ pose[:3, :3] @ np.linalg.inv(a.K)).T
    )
    return np.abs((lines * y).sum(1)) / np.linalg.norm(lines[:, :2], axis=1)
