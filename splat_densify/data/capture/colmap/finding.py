"""Finding and reading the COLMAP model of a dataset."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from splat_densify.data.capture.colmap import binary, text
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import FoundModel, Model, check_shots
from splat_densify.data.wording import counted, explaining_os_errors, printable, some_of
from splat_densify.errors import InputError

# Where tools leave models, in order of preference. Each may also hold models in sub-folders.
_PLACES = ("sparse", "colmap/sparse", ".", "dense/sparse", "dense/0/sparse", "colmap")


def open_model(dataset: Path, choice: Path | None = None) -> FoundModel:
    """Read the model with the most photos in `dataset`, or in `choice` if that is given."""
    with explaining_os_errors(dataset):
        if not dataset.is_dir():
            state = "is a file" if dataset.exists() else "does not exist"
            raise InputError(f"{dataset} {state}. Give the folder that holds images/ and sparse/.")
        notes: list[str] = []
        folder = _largest(_model_folders(_chosen_folder(dataset, choice) if choice else dataset), notes)
        return FoundModel(folder, read_model(folder, notes), tuple(notes))


def read_model(folder: Path, notes: list[str]) -> Model:
    """Read and check the model in `folder`, adding to `notes`."""
    cameras, images, points = (_model_file(folder, part) for part in ("cameras", "images", "points3d"))
    if cameras is None or images is None:
        lacking = "cameras" if cameras is None else "images"
        raise InputError(f"{folder} has no {lacking}.bin or {lacking}.txt. Copy or export the whole model.")
    if images.suffix == ".bin" and images.with_suffix(".txt").exists():
        notes.append(f"{folder} holds binary and text files. As in COLMAP, the binary ones are used.")
    lenses, shots = _reader(cameras).read_lenses(cameras), _reader(images).read_shots(images)
    if points is None:
        notes.append(f"{folder} has no points3D.bin or points3D.txt.")
        model = Model(lenses, shots, np.zeros((0, 3)), np.zeros((0, 3), np.uint8))
    else:
        model = Model(lenses, shots, *_reader(points).read_points(points))
    if not shots:
        raise InputError(f"{images} holds no registered photos. Try `splat-densify prepare` on the photos.")
    check_shots(model, cameras, images)
    for path, count, noun in (images, len(shots), "photo"), (points, len(model.points), "point"):
        stated = text.stated_count(path) if path and _reader(path) is text else None
        if stated is not None and stated > count:
            notes.append(f"{path} announces {counted(stated, noun)} but holds {count:,}. Was it cut short?")
    return model


def all_models(root: Path) -> list[Path]:
    """The folders of the models in all the usual places, in order of preference."""
    return list(dict.fromkeys(folder for folders in _by_place(root) for folder in folders))


def read_lenses(folder: Path) -> dict[int, Lens]:
    """Only the cameras of the model in `folder`, unchecked."""
    cameras = _model_file(folder, "cameras")
    return _reader(cameras).read_lenses(cameras) if cameras else {}


def _reader(path: Path) -> ModuleType:
    return binary if path.suffix.lower() == ".bin" else text


def _model_file(folder: Path, part: str) -> Path | None:
    """The file that holds a part of the model, in any letter case; binary before text."""
    pattern = re.compile(rf"{part}\.(bin|txt)", re.IGNORECASE)
    files = [path for path in folder.glob("*.[bBtT][iIxX][nNtT]") if pattern.fullmatch(path.name)]
    return min(files, key=lambda path: (path.suffix.lower(), path.name), default=None)


def _is_model(folder: Path) -> bool:
    return any(_model_file(folder, part) for part in ("cameras", "images"))


def meanings_of(dataset: Path, choice: Path) -> list[Path]:
    """The folders that --model may mean: it starts from the working folder, the dataset or its sparse/."""
    options = [base / choice for base in (dataset, dataset / "sparse", dataset / "colmap/sparse", Path())]
    return list({folder.resolve(): folder for folder in options if folder.is_dir()}.values())


def _chosen_folder(dataset: Path, choice: Path) -> Path:
    found = meanings_of(dataset, choice)
    if not found:
        raise InputError(f"--model {choice}: there is no such folder, here or in {dataset}.")
    if len(found) > 1:
        raise InputError(f"--model {choice} could mean {found[0]} or {found[1]}. Give its full path.")
    return found[0]


def _by_place(root: Path) -> Iterator[list[Path]]:
    """The models of each usual place that has any."""
    if _model_file(root, "cameras") and _model_file(root, "images"):
        yield [root]
    for place in (root / name for name in _PLACES if (root / name).is_dir()):
        inside = sorted(path for path in place.iterdir() if path.is_dir() and not path.name.startswith("."))
        if place == root:  # other sub-folders of a dataset may belong to other sets of photos
            inside = [path for path in inside if path.name.isdecimal()]
        if folders := [folder for folder in (place, *inside) if _is_model(folder)]:
            yield folders
    if folders := [folder for folder in sorted(root.glob("dense/*/sparse")) if _is_model(folder)]:
        yield folders


def _model_folders(root: Path) -> list[Path]:
    """The models in the first of the usual places that has any."""
    if folders := next(_by_place(root), None):
        return folders
    deeper = sorted(str(path.parent) for path in root.glob("*/sparse"))
    advice = (
        f"Did you mean {some_of(deeper)}?" if deeper else "Give the folder that holds images/ and sparse/."
    )
    raise InputError(
        f"{root} holds no COLMAP model: there is no cameras.bin or cameras.txt in it, in sparse/0, sparse "
        f"or colmap/sparse/0. {advice}"
    )


def _largest(folders: list[Path], notes: list[str]) -> Path:
    """The first model with the most photos. A damaged one is an error, as it may have been the largest."""
    if len(folders) == 1:
        return folders[0]
    sizes = {}
    for folder in folders:
        images = _model_file(folder, "images")
        try:
            sizes[folder] = len(_reader(images).read_shots(images)) if images else 0
        except InputError as error:
            raise InputError(f"{error} Or choose another model with --model.") from None
    best = max(folders, key=sizes.__getitem__)
    others = [f"{folder} ({counted(sizes[folder], 'photo')})" for folder in folders if folder != best]
    notes.append(
        f"Using {printable(best)}, the largest of {len(folders)} models ({counted(sizes[best], 'photo')}). "
        f"--model chooses another: {some_of(others, 5)}."
    )
    return best
