"""The cameras that belong to a splat file. They say which way is up, what the subject is and where to look.

A run keeps its training cameras in cameras.json, in the layout of the original 3D Gaussian Splatting, and in
the coordinates that its splats.ply stores.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.cli.console import warn
from splat_densify.data.dataset import Camera, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import splat_file
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

_FILE = "cameras.json"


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
    with atomic_write(folder / _FILE) as file:
        file.write(("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n").encode())


def find_cameras(path: Path, splats: Splats, dataset: Path | None = None) -> list[Camera]:
    """Those of `dataset`, or else of the run in whose folder the file lies. There may be none."""
    if dataset is not None:
        if splats.levelled:
            raise InputError(
                f"{path} was levelled, so the cameras of {dataset} no longer fit. Leave them out."
            )
        return list(load_dataset(dataset, DatasetOptions(skip_missing=True)).cameras)
    file = splat_file(path)
    if splats.levelled or file.suffix.lower() == ".splat":  # A .splat cannot say whether it was levelled.
        return []
    folder = file.absolute().parent
    if folder.parent.name == "point_cloud":  # The original's point_cloud/iteration_30000/point_cloud.ply.
        folder = folder.parent.parent
    if (folder / _FILE).is_file():
        try:
            return [_camera(entry, splats.offset) for entry in json.loads((folder / _FILE).read_bytes())]
        except (OSError, ValueError, KeyError, TypeError, OverflowError):
            warn(f"{folder / _FILE} cannot be read as a list of cameras, and is ignored.")
    return training_cameras(folder / "config.json")


def training_cameras(config: Path) -> list[Camera]:
    """Those of the run that wrote `config`. None if there is no such run, or its dataset has gone."""
    if not config.is_file():
        return []
    try:
        settings = json.loads(config.read_text(encoding="utf-8"))
        root, model = Path(settings["dataset"]), settings["model"] and Path(settings["model"])
        if not root.exists():  # It may have moved with the run: inside it, as the demo's does, or beside it.
            root = next(path for up in config.parents[:2] if (path := up / root.name).exists())
        options = DatasetOptions(settings.get("max_size"), settings["test_every"], model, skip_missing=True)
        dataset = load_dataset(root, options)
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        warn(f"{config} leads to no dataset, so the run's cameras are unknown. Give them as --dataset.")
        return []
    return [dataset.cameras[index] for index in dataset.train]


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
