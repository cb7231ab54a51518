"""cameras.json: a run's training cameras, in the layout of the original 3D Gaussian Splatting.

They are in the coordinates that the run's splats.ply stores.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.dataset import Camera
from splat_densify.files import atomic_write

CAMERAS_FILE = "cameras.json"


def write_cameras(folder: Path, cameras: Sequence[Camera], offset: np.ndarray) -> None:
    entries = [
        {
            "id": index,
            "img_name": camera.name,
            "width": camera.width,
            "height": camera.height,
            "position": (camera.center - offset).tolist(),
            "rotation": camera.world_to_camera[:3, :3].T.tolist(),
            "fx": float(camera.K[0, 0]),
            "fy": float(camera.K[1, 1]),
        }
        for index, camera in enumerate(cameras)
    ]
    with atomic_write(folder / CAMERAS_FILE) as file:
        file.write(("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n").encode())


def read_cameras(folder: Path, offset: np.ndarray) -> list[Camera]:
    return [_camera(entry, offset) for entry in json.loads((folder / CAMERAS_FILE).read_bytes())]


def posed(rotation: np.ndarray, center: np.ndarray) -> np.ndarray:
    """`world_to_camera` for a camera at `center`. The rows of `rotation` are its right, down and forward."""
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([rotation, -rotation @ center])
    return matrix


def centred_lens(fx: float, fy: float, width: int, height: int) -> np.ndarray:
    return np.array([[fx, 0, width / 2], [0, fy, height / 2], [0, 0, 1]])


def _camera(entry: dict[str, Any], offset: np.ndarray) -> Camera:
    rotation = np.asarray_chkfinite(entry["rotation"], float).reshape(3, 3).T
    center = np.asarray_chkfinite(entry["position"], float).reshape(3) + offset
    fx, fy, width, height = np.asarray_chkfinite(
        [entry[key] for key in ("fx", "fy", "width", "height")], float
    )
    turns = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) and np.linalg.det(rotation) > 0
    if not turns or min(fx, fy, width, height) < 1:
        raise ValueError("not a camera")
    size = int(width), int(height)
    return Camera(str(entry["img_name"]), posed(rotation, center), centred_lens(fx, fy, *size), *size)
