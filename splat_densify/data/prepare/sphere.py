"""A panorama's features: found in flat views, where nothing is stretched, and put back on the sphere.

The views share one centre and never turn against each other. So COLMAP can place their rig as one
equirectangular camera, and has one pair to match for two panoramas, where the views would give it 36.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.data.capture.cube import FACES
from splat_densify.data.capture.pictures import Size, open_picture
from splat_densify.data.prepare.extra import load_pycolmap

_FEATURES = 1024  # in each view; COLMAP keeps whole scales, so up to twice as many
_LONGEST_FOCAL = 800  # pixels, which is that of a panorama 5,000 wide; views of under half of it are doubled
_MARGIN = 1.15  # a view is this much wider than its face of the cube, so that the edges have features too
_STEEPEST = np.radians(70)  # nearer to a pole, an error in pixels is over three times what it is as an angle


def sphere_features(
    panoramas: Sequence[Path], masks: Sequence[np.ndarray | None], scratch: Path, threads: int
) -> list[tuple[np.ndarray, Any]]:
    """For panoramas of one size, the positions [N, 2] of their SIFT features in pixels, and the descriptors.

    None lies where a mask is False. The views go through files, because pycolmap extracts from arrays on
    one core only.
    """
    colmap = load_pycolmap()
    with open_picture(panoramas[0]) as image:
        size, focal = image.size, min(image.width / (2 * np.pi), _LONGEST_FOCAL)
    sift = {"max_num_features": _FEATURES, "first_octave": -1 if focal < _LONGEST_FOCAL / 2 else 0}
    with TemporaryDirectory(dir=scratch) as temporary:
        views, file = Path(temporary, "views"), Path(temporary, "database.db")
        folders = [views / str(number) for number in range(len(panoramas))]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(partial(_write_views, focal=focal), panoramas, folders))
        colmap.extract_features(file, views, extraction_options={"num_threads": threads, "sift": sift})
        with colmap.Database.open(file) as database:
            return [_on_sphere(database, str(number), focal, size, mask) for number, mask in enumerate(masks)]


def _side(focal: float) -> int:
    return round(2 * _MARGIN * focal)


def _write_views(panorama: Path, folder: Path, focal: float) -> None:
    from splat_densify.data.capture.warp import flat_view  # loads Numba

    width = round(2 * np.pi * focal)
    with open_picture(panorama) as image:
        grey = np.asarray(image.convert("L").resize((width, width // 2), Image.Resampling.LANCZOS))
    folder.mkdir(parents=True)
    for face, axes in FACES.items():
        view = flat_view(grey, axes, _side(focal), focal, sharp=True)
        Image.fromarray(view).save(folder / f"{face}.png", compress_level=0)


def _on_sphere(
    database: Any, folder: str, focal: float, size: Size, mask: np.ndarray | None
) -> tuple[np.ndarray, Any]:
    """The features of one panorama's views. Each view gives those within its face of the cube."""
    colmap, rays, descriptors = load_pycolmap(), [], []
    for face, axes in FACES.items():
        view = database.read_image_with_name(f"{folder}/{face}.png").image_id
        plane = (database.read_keypoints(view)[:, :2].reshape(-1, 2) - _side(focal) / 2) / focal
        inside = (np.abs(plane) <= 1).all(axis=1)
        rays.append(np.column_stack([plane, np.ones(len(plane))])[inside] @ axes)
        descriptors.append(database.read_descriptors(view).data.reshape(-1, 128)[inside])
    x, y, z = np.concatenate(rays).T
    longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    pixels = (np.column_stack([longitude / (2 * np.pi), latitude / np.pi]) + 0.5) * size
    kept = np.abs(latitude) < _STEEPEST
    if mask is not None:
        column, row = (pixels.astype(int) % size).T
        kept &= mask[row, column]
    sift = colmap.FeatureExtractorType.SIFT
    return pixels[kept].astype(np.float32), colmap.FeatureDescriptors(sift, np.concatenate(descriptors)[kept])
