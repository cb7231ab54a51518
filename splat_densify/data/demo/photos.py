"""The demo's dataset: ray-traced photos, their cameras and a sparse cloud, as COLMAP writes them."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_densify.data.capture.colmap.binary import write_model
from splat_densify.data.capture.depth_maps import write_map
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Model, Shot
from splat_densify.data.demo.scene import look
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

EXACT_DEPTH = "exact-depth"

_TARGET = np.array([0.0, 0.05, 0.5])
_FOCAL = 1.15  # in image widths
_SAMPLES = 2  # rays a pixel, along each side
_POINTS_PER_COLUMN = 10  # so that a small dataset has a small cloud
_DARK = 0.05
_RAYS_AT_ONCE = 32_768  # keeps NumPy's temporaries in the cache
_TO_COLMAP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # the scene's up is +z; COLMAP's is usually -y


def write_demo_dataset(folder: Path, *, size: int = 320, views: int = 40) -> None:
    """Write `images/` and `sparse/0/`: `views` photos, `size` pixels wide and 4:3, the same on every call.

    `EXACT_DEPTH` gets each photo's depth map, under a name that `--depth auto` does not look for.
    """
    if size < 8 or views < 1:
        raise InputError(
            f"The demo needs a size of 8 or more and a view, but got size {size}, {views} views."
        )
    folder = Path(folder)
    for name in "images", EXACT_DEPTH:
        (folder / name).mkdir(parents=True, exist_ok=True)
    height = size * 3 // 4
    lens = Lens("SIMPLE_PINHOLE", size, height, (_FOCAL * size, size / 2, height / 2))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        taken = pool.map(lambda view: _photograph(folder, lens, view, views), range(views))
        shots, points, colors = zip(*taken, strict=True)
    write_model(folder / "sparse" / "0", Model({1: lens}, shots, np.vstack(points), np.vstack(colors)))


def _pose(view: int, views: int) -> tuple[np.ndarray, np.ndarray]:
    """The eye, and the rotation whose rows are right, down and forward. One orbit, at scattered heights."""
    azimuth = math.tau * view / views - 1.35
    elevation = math.radians(14 + 38 * ((0.3 + view * 0.618034) % 1))
    distance = 3.4 + 0.6 * ((0.3 + view * 0.414214) % 1)
    right = np.array([-math.sin(azimuth), math.cos(azimuth), 0])
    forward = -math.cos(elevation) * np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)])
    return _TARGET - distance * forward, np.stack([right, np.cross(forward, right), forward])


def _photograph(folder: Path, lens: Lens, view: int, views: int) -> tuple[Shot, np.ndarray, np.ndarray]:
    """Write one photo and its depth. Returns its pose, and its share of the points with their colours."""
    eye, rotation = _pose(view, views)
    colors, points = _render(lens, eye, rotation)
    samples = Image.fromarray(_bytes(np.moveaxis(colors, 0, -1)))
    photo = samples.resize((lens.width, lens.height), Image.Resampling.BICUBIC)
    name = f"view_{view:03d}.png"
    with atomic_write(folder / "images" / name) as file:
        photo.save(file, "PNG", compress_level=1)
    write_map(
        folder / EXACT_DEPTH / name, _depth(colors, np.tensordot(rotation[2], points, 1) - rotation[2] @ eye)
    )
    x, y, z, w = Rotation.from_matrix(rotation @ _TO_COLMAP.T).as_quat()
    shot = Shot(name, 1, (w, x, y, z), tuple(-rotation @ eye))
    return shot, *_features(colors, points, math.ceil(_POINTS_PER_COLUMN * lens.width / views), seed=view)


def _depth(colors: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The mean of each pixel's samples. It is unknown across an edge, and where no light shows the floor."""
    blocks = np.where(colors.max(0) > _DARK, depths, 0).reshape(
        len(depths) // _SAMPLES, _SAMPLES, -1, _SAMPLES
    )
    return blocks.mean((1, 3)) * (blocks.min((1, 3)) > 0.95 * blocks.max((1, 3)))


def _features(colors: np.ndarray, points: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points as a feature matcher finds them: where there is contrast and light, a little out of place."""
    random = np.random.default_rng(seed)
    green = colors[1].astype(np.float64)
    odds = (np.sqrt(np.abs(np.gradient(green, axis=1))) * (green > 0.01)).ravel()
    picked = random.choice(len(odds), count, p=odds / odds.sum())
    cloud = points.reshape(3, -1)[:, picked].T + random.normal(0, 0.004, (count, 3))
    return cloud @ _TO_COLMAP.T, _bytes(colors.reshape(3, -1)[:, picked].T)


def _render(lens: Lens, eye: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colour and the point of every sample, each [3, rows, columns]."""
    focal, center_x, center_y = lens.params
    x = ((np.arange(lens.width * _SAMPLES, dtype=np.float32) + 0.5) / _SAMPLES - center_x) / focal
    y = ((np.arange(lens.height * _SAMPLES, dtype=np.float32)[:, None] + 0.5) / _SAMPLES - center_y) / focal
    right, down, forward = rotation.astype(np.float32)[:, :, None, None]
    rays = (right * x + down * y + forward) / np.sqrt(x * x + y * y + 1)
    flat = rays.reshape(3, -1)
    batches = np.hsplit(flat, range(_RAYS_AT_ONCE, flat.shape[1], _RAYS_AT_ONCE))
    colors, points = zip(*(look(eye, np.ascontiguousarray(batch)) for batch in batches), strict=True)
    return np.hstack(colors).reshape(rays.shape), np.hstack(points).reshape(rays.shape)


def _bytes(colors: np.ndarray) -> np.ndarray:
    return np.round(255 * colors).astype(np.uint8)
