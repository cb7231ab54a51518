"""A panorama's features: found in flat views, where nothing is stretched, and put back on the sphere.

The views share one centre and never turn against each other. So COLMAP can place their rig as one
equirectangular camera, and has one pair to match for two panoramas, where the views would give it 36.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.data.capture.cube import FACES
from splat_densify.data.capture.pictures import open_picture
from splat_densify.data.prepare.extra import load_pycolmap

_FEATURES = 1024  # in each view; COLMAP keeps whole scales, so up to twice as many
_LONGEST_FOCAL = 1000  # pixels, which is that of a panorama 6,300 wide; views of under half of it are doubled
_MARGIN = 1.15  # a view is this much wider than its face of the cube, so that the edges have features too
_STEEPEST = np.radians(70)  # nearer to a pole, an error in pixels is over three times what it is as an angle


def sphere_features(path: Path) -> tuple[np.ndarray, Any]:
    """The positions [N, 2] of a panorama's SIFT features in its pixels, and their descriptors."""
    colmap = load_pycolmap()
    with open_picture(path) as image:
        size, focal = image.size, min(image.width / (2 * np.pi), _LONGEST_FOCAL)
        width = round(2 * np.pi * focal)
        grey = np.asarray(image.convert("L").resize((width, width // 2), Image.Resampling.LANCZOS))
    rays, descriptors = map(np.concatenate, zip(*_view_features(grey, focal), strict=True))
    x, y, z = rays.T
    longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    pixels = (np.column_stack([longitude / (2 * np.pi), latitude / np.pi]) + 0.5) * size
    kept = np.abs(latitude) < _STEEPEST
    sift = colmap.FeatureExtractorType.SIFT
    return pixels[kept].astype(np.float32), colmap.FeatureDescriptors(sift, descriptors[kept])


def _view_features(grey: np.ndarray, focal: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each face, the rays [N, 3] of its features in the panorama's axes, and their descriptors."""
    from splat_densify.data.capture.warp import flat_view  # loads Numba

    colmap, side = load_pycolmap(), round(2 * _MARGIN * focal)
    sift = {"max_num_features": _FEATURES, "first_octave": -1 if focal < _LONGEST_FOCAL / 2 else 0}
    extractor = colmap.FeatureExtractor.create(colmap.FeatureExtractionOptions(sift=sift), colmap.Device.cpu)
    for axes in FACES.values():
        view = np.ascontiguousarray(flat_view(grey, axes, side, focal, sharp=True))
        keypoints, descriptors = extractor.extract_from_uint8_array(view)
        plane = (colmap.keypoints_to_matrix(keypoints)[:, :2] - side / 2) / focal
        inside = (np.abs(plane) <= 1).all(axis=1)
        yield np.column_stack([plane, np.ones(len(plane))])[inside] @ axes, descriptors.data[inside]
