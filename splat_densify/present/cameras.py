"""The cameras that belong to a splat file. They say which way is up, and what and where the subject is."""

import json
import logging
from pathlib import Path

from splat_densify.data.dataset import Camera, Dataset, load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.data.run_cameras import CAMERAS_FILE, centred_lens, posed, read_cameras, write_cameras
from splat_densify.data.splats import Splats
from splat_densify.data.splats.reading import splat_file
from splat_densify.errors import InputError

__all__ = ["centred_lens", "find_cameras", "find_photos", "posed", "training_cameras", "write_cameras"]

_log = logging.getLogger(__name__)
_USUAL_PHOTO_SIZE = 1600  # what most trainers shrink photos to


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
    if (folder / CAMERAS_FILE).is_file():
        try:
            return read_cameras(folder, splats.offset)
        except (OSError, ValueError, KeyError, TypeError, OverflowError):
            _log.warning(f"{folder / CAMERAS_FILE} cannot be read as a list of cameras, and is ignored.")
    return training_cameras(folder / "config.json")


def find_photos(path: Path, splats: Splats, dataset: Path | None = None) -> Dataset:
    """The dataset as the run beside the file used it. `dataset` says where it is, if no run does."""
    if splats.levelled:
        raise InputError(f"{path} was levelled, so no photos fit it. Clean the file that it was made from.")
    if found := _run_dataset(splat_file(path).absolute().with_name("config.json"), dataset):
        return found
    if dataset is None:
        raise InputError(f"--clean needs the photos that {path} was trained on. Give them as --dataset.")
    return load_dataset(dataset, DatasetOptions(_USUAL_PHOTO_SIZE, skip_missing=True))


def training_cameras(config: Path) -> list[Camera]:
    """Those of the run that wrote `config`. None if there is no such run, or its dataset has gone."""
    if dataset := _run_dataset(config):
        return [dataset.cameras[index] for index in dataset.train]
    if config.is_file():
        _log.warning(
            f"{config} leads to no dataset, so the run's cameras are unknown. Give them as --dataset."
        )
    return []


def _run_dataset(config: Path, place: Path | None = None) -> Dataset | None:
    try:
        settings = json.loads(config.read_text(encoding="utf-8"))
        model = settings["model"] and Path(settings["model"])
        root = place or Path(settings["dataset"])
        if not (place or root.exists()):  # It may have moved with the run: inside it, or beside it.
            root = next(path for up in config.parents[:2] if (path := up / root.name).exists())
        masks = Path(folder) if (folder := settings.get("masks")) and Path(folder).is_dir() else None
        options = DatasetOptions(settings.get("max_size"), settings["test_every"], model, masks, None, True)
        return load_dataset(root, options)
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        return None
