"""The cameras that belong to a splat file. They say which way is up, and what and where the subject is."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splat_densify.data.capture.strays import far_cameras
from splat_densify.data.dataset import Camera, Dataset, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.run_cameras import CAMERAS_FILE, posed, read_cameras
from splat_densify.data.run_record import holding_out, run_in, unseen_photos
from splat_densify.data.splats import Splats
from splat_densify.data.splats.location import confirm_location, local_axes
from splat_densify.data.splats.reading import splat_file
from splat_densify.data.upright import up_direction
from splat_densify.data.wording import some_of
from splat_densify.errors import InputError
from splat_densify.train.frame import frame_of

_log = logging.getLogger(__name__)
_USUAL_PHOTO_SIZE = 1600  # what most trainers shrink photos to
_SAME_WAY, _SAME_UP, _LEANED = np.radians([2, 8, 20])


def find_cameras(path: Path, splats: Splats, dataset: Path | None = None) -> list[Camera]:
    """Those of `dataset`, or else of the run that the file comes from and lies beside. There may be none.

    A few far ones are left out, even if they were trained on: they would draw a film or the origin away.
    """
    if not (cameras := _all_cameras(path, splats, dataset)):
        return []
    if far := far_cameras(np.array([camera.center for camera in cameras])).tolist():
        _log.warning(
            f"Not counting cameras far outside the scene: {some_of([cameras[i].name for i in far])}."
        )
    return [camera for index, camera in enumerate(cameras) if index not in far]


def _all_cameras(path: Path, splats: Splats, dataset: Path | None) -> list[Camera]:
    if dataset is not None:
        if splats.levelled:
            raise InputError(
                f"{path} was levelled, so the cameras of {dataset} no longer fit. Leave them out."
            )
        photos = load_dataset(dataset, DatasetOptions(skip_missing=True))
        if not splats.withheld:
            return _scaled_like(splats, photos.cameras)
        confirm_location(splats, location := frame_of(photos).offset)
        return moved_cameras(photos.cameras, local_axes(location), location, splats.scale)
    file = splat_file(path)
    if splats.levelled or file.suffix.lower() == ".splat":  # A .splat cannot say whether it was levelled.
        return []
    folder = file.absolute().parent
    if folder.parent.name == "point_cloud":  # The original's point_cloud/iteration_30000/point_cloud.ply.
        folder = folder.parent.parent
    cameras = _scaled_like(splats, _run_cameras(folder, splats.offset))
    return cameras if cameras and (not splats.viewpoint or _gave_the_view(cameras, splats)) else []


def _scaled_like(splats: Splats, cameras: Sequence[Camera]) -> list[Camera]:
    """`export --scale` multiplies the stored positions, and leaves their offset."""
    if splats.scale == 1:
        return list(cameras)
    return moved_cameras(cameras, np.eye(3), splats.offset * (1 - 1 / splats.scale), splats.scale)


def moved_cameras(
    cameras: Sequence[Camera], axes: np.ndarray, origin: np.ndarray, factor: float = 1.0
) -> list[Camera]:
    """In the coordinates `factor * axes @ (position - origin)`."""
    stretch = factor * axes
    return [
        replace(c, world_to_camera=posed(c.world_to_camera[:3, :3] @ axes.T, stretch @ (c.center - origin)))
        for c in cameras
    ]


def find_photos(path: Path, splats: Splats, dataset: Path | None = None, flag: str = "--clean") -> Dataset:
    """The dataset as the run beside the file used it. `dataset` says where it is, if no run does."""
    if splats.levelled:
        raise InputError(f"{path} was levelled, so no photos fit it. Use {flag} on its original.")
    if (photos := _run_dataset(splat_file(path).absolute().parent, dataset)) is None:
        if dataset is None:
            raise InputError(f"{flag} needs the photos that {path} was trained on. Give them as --dataset.")
        photos = load_dataset(dataset, DatasetOptions(_USUAL_PHOTO_SIZE, skip_missing=True))
    # Cleaning by photos that were held out would flatter the file's score on them.
    return photos if (names := unseen_photos(splats, photos)) is None else holding_out(photos, names)


def training_cameras(config: Path) -> list[Camera]:
    """Those of the run that wrote `config`. None if there is no such run, or its dataset has gone."""
    if dataset := _run_dataset(config.parent, masks=False):
        return [dataset.cameras[index] for index in dataset.train]
    if config.is_file():
        _log.warning(
            f"{config} leads to no dataset, so the run's cameras are unknown. Give them as --dataset."
        )
    return []


def _run_cameras(folder: Path, offset: np.ndarray) -> list[Camera]:
    if (folder / CAMERAS_FILE).is_file():
        try:
            return read_cameras(folder, offset)
        except (OSError, ValueError, KeyError, TypeError, OverflowError):
            _log.warning(f"{folder / CAMERAS_FILE} cannot be read as a list of cameras, and is ignored.")
    return training_cameras(folder / "config.json")


def _gave_the_view(cameras: Sequence[Camera], splats: Splats) -> bool:
    """Whether an export's first view comes from these cameras, and not from those of another scene.

    A crop moves the view, but it keeps the way up, and the lens and direction of one camera.
    """
    eye, target, (angle,), up = np.split(np.array(splats.viewpoint), (3, 6, 7))
    distance = np.linalg.norm(target - eye)
    centers = np.array([camera.center for camera in cameras]) - splats.offset
    forward = np.array([camera.world_to_camera[2, :3] for camera in cameras])
    angles = np.array([2 * np.arctan(camera.height / 2 / camera.K[1, 1]) for camera in cameras])
    turn = np.where(np.abs(forward @ up) > 0.98, _LEANED, _SAME_WAY)  # A vertical view is leaned.
    alike = (forward @ (target - eye) > distance * np.cos(turn)) & (np.abs(angles / angle - 1) < 0.02)
    near = np.linalg.norm(centers - target, axis=1) < 10 * (distance + np.ptp(centers, axis=0).max())
    return bool((alike & near).any() and up_direction(cameras) @ up > np.cos(_SAME_UP))


def _run_dataset(folder: Path, place: Path | None = None, *, masks: bool = True) -> Dataset | None:
    """As the run in `folder` read it. None if there is no such run, or what it read has gone."""
    try:
        if (run := run_in(folder)) is None:
            return None
        root = place or Path(run.config["dataset"])
        if not (place or root.exists()):  # It may have moved with the run: inside it, or beside it.
            root = next(path for up in (folder, folder.parent) if (path := up / root.name).exists())
        ignored = ["importance", "skip_missing", *([] if masks else ["masks"])]
        dataset = load_dataset(root, run.options(root, DatasetOptions(skip_missing=True), ignored))
    except (OSError, InputError, StopIteration):
        return None
    return dataset if (names := run.held_out()) is None else holding_out(dataset, names)
