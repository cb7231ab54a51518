"""Opening whatever a user gives as a dataset: a COLMAP model, a transforms.json, or neither."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from splat_densify.data.capture import colmap
from splat_densify.data.capture.clouds import with_cloud
from splat_densify.data.capture.footage import all_files, holds_footage, is_video, prepare_advice
from splat_densify.data.capture.foreign import foreign_poses
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import FoundModel, Layout
from splat_densify.data.capture.transforms import find_transforms, read_transforms
from splat_densify.data.wording import explaining_os_errors, printable, some_of
from splat_densify.errors import InputError

_FILES_SOUGHT = 20_000  # for other programs' poses; the folder may be a whole disk


def open_capture(dataset: Path, choice: Path | None = None) -> FoundModel:
    """Read the dataset's model, or the one that `choice` names. A COLMAP model wins over transforms.json."""
    with explaining_os_errors(dataset):
        if is_video(dataset) and dataset.is_file():
            raise InputError(f"{printable(dataset)} is a video, with no poses. {prepare_advice(dataset)}")
        if foreign := foreign_poses([dataset, dataset / choice, choice] if choice else [dataset]):
            raise InputError(foreign[0])
        file = dataset if _is_json(dataset) and dataset.is_file() else None
        root = dataset.parent if file else dataset
        if choice and _is_json(choice):
            found = read_transforms(_chosen_file(root, choice))
        elif choice:
            found = _with_own_photos(colmap.open_model(root, choice), root, file)
        else:
            found = read_transforms(file) if file else _own_model(root)
        return with_cloud(found, root)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def _chosen_file(root: Path, choice: Path) -> Path:
    for path in root / choice, choice:
        if path.is_file():
            return path
    raise InputError(f"--model {choice}: there is no such file, here or in {root}.")


def _own_model(root: Path) -> FoundModel:
    transforms = find_transforms(root)
    if root.is_dir() and not colmap.all_models(root):
        if transforms:
            return read_transforms(transforms)
        _refuse_footage(root)
    found = colmap.open_model(root)
    if not _photos_of(found, root):
        if transforms:  # nerfstudio may rename the photos after COLMAP has run
            return read_transforms(transforms)
        found = _undistorted_instead(found, root)
    if transforms:
        note = f"Using the COLMAP model, not {transforms.name}. --model {transforms.name} chooses that."
        return replace(found, notes=(*found.notes, note))
    return found


def _refuse_footage(root: Path) -> None:
    deeper = {path.parent for pattern in ("*/sparse", "*/transforms*.json") for path in root.glob(pattern)}
    if hints := sorted(map(str, deeper | set(root.glob("transforms*.json")))):
        raise InputError(f"{root} holds no COLMAP model or transforms.json. Did you mean {some_of(hints)}?")
    if foreign := foreign_poses(islice(all_files(root), _FILES_SOUGHT)):
        lacking = f"{printable(root)} holds no COLMAP model or transforms.json."
        otherwise = "Without that program, `splat-densify prepare` finds new poses from the photos."
        raise InputError("\n".join([lacking, *foreign, otherwise]))
    if holds_footage(root):
        raise InputError(
            f"{printable(root)} holds photos or video, but no COLMAP model or transforms.json "
            f"with camera poses. {prepare_advice(root)}"
        )


def _photos_of(found: FoundModel, root: Path) -> Layout | None:
    return _photos_near(found.folder, [shot.name for shot in found.model.shots], root)


def _photos_near(model_folder: Path, names: list[str], root: Path) -> Layout | None:
    try:
        return colmap.find_layout(root, model_folder, names)
    except InputError:
        return None


def _undistorted_instead(found: FoundModel, root: Path) -> FoundModel:
    """Where the original photos are gone, the undistorter's copies may remain, with their own model."""
    for folder in colmap.all_models(root):
        with suppress(InputError):
            if folder != found.folder and _photos_of(other := colmap.open_model(folder), root):
                note = (
                    f"Using {printable(folder)}, since the photos of {printable(found.folder)} are missing."
                )
                return replace(other, notes=(*other.notes, note))
    return found


def _with_own_photos(found: FoundModel, root: Path, file: Path | None) -> FoundModel:
    """A model from elsewhere that has the very lenses of one in the dataset is that one with other poses.

    It takes that one's photos, masks and split, which COLMAP's files cannot state.
    """
    if found.folder.resolve().is_relative_to(root.resolve()):
        return found
    names = [shot.name for shot in found.model.shots]
    for folder in [] if file else colmap.all_models(root):
        with suppress(InputError):
            if _same_lenses(colmap.read_lenses(folder), found.model.lenses) and (
                own := _photos_near(folder, names, root)
            ):
                return replace(found, layout=own)
    if file := file or find_transforms(root):
        with suppress(InputError):
            twin = read_transforms(file)
            if twin.model.lenses == found.model.lenses and {s.name for s in twin.model.shots} >= set(names):
                return replace(found, layout=twin.layout)
    return found


def _same_lenses(a: dict[int, Lens], b: dict[int, Lens]) -> bool:
    """Compared as text, since an unsolved lens's NaN does not equal itself."""
    return a.keys() == b.keys() and all(a[key] == b[key] or repr(a[key]) == repr(b[key]) for key in a)
