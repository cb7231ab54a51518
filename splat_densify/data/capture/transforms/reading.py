"""A dataset's transforms files as one model, with its photos' folder, its masks and its split."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from splat_densify.data.capture.clouds import read_cloud
from splat_densify.data.capture.colmap import find_layout
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import FoundModel, Layout, Model, Shot, check_shots
from splat_densify.data.capture.names import INVERSE_MASK, Folder
from splat_densify.data.capture.pictures import Size, open_picture, stored_size
from splat_densify.data.capture.transforms.frames import Frame, Unsolved, is_path, photo_path, read_frames
from splat_densify.data.wording import counted, one_per_line, printable, some_of
from splat_densify.errors import InputError

_TRAINING = "transforms_train.json"


def find_transforms(folder: Path) -> Path | None:
    """The file to start from. That of the training photos comes first, as it brings a split."""
    lookup = Folder(folder)
    return lookup.find(_TRAINING) or lookup.find("transforms.json")


def read_transforms(file: Path) -> FoundModel:
    """Read `file`, and with transforms_train.json also the test or validation file beside it."""
    notes: list[str] = []
    frames = read_frames(file)
    if not frames:
        raise InputError(f"{file} has no frames. Export it again.")
    if file.name.lower() == _TRAINING:
        training, tests = frames, _test_frames(file.parent, frames, notes)
    else:
        training, tests = _listed_split(file, frames, notes)
    frames = [*training, *tests]
    folder, names = _photo_folder(file, frames)
    lenses, shots = _cameras(frames, names, folder)
    solved = [(frame, shot) for frame, shot in zip(frames, shots, strict=True) if shot.is_solved]
    if any(frame.flag("is_fisheye") and lenses[shot.lens_id].is_pinhole for frame, shot in solved):
        notes.append(
            '"is_fisheye" has no effect while every distortion term is zero, as in Instant-NGP. For an ideal '
            'fisheye, set "camera_model" to "OPENCV_FISHEYE".'
        )
    model = Model(lenses, shots, *_points(frames[0]))
    check_shots(model, file, file)
    held_out = frozenset(names[len(training) :]) or None
    layout = Layout(file.parent, folder.path, _masks(frames, names, folder), held_out, _depths(frames, names))
    return FoundModel(file.parent, model, tuple(notes), file, layout)


def _test_frames(folder: Path, training: Sequence[Frame], notes: list[str]) -> list[Frame]:
    """Those of the test file, or else of the validation file. Exporters also write paths never rendered."""
    lookup, trained = Folder(folder), {frame.photo for frame in training}
    chosen: list[Frame] = []
    for file in filter(None, map(lookup.find, ("transforms_test.json", "transforms_val.json"))):
        if chosen:
            notes.append(f"{file.name} is not used, since {chosen[0].file.name} gives the held-out photos.")
            continue
        frames = [frame for frame in read_frames(file) if frame.photo not in trained]
        if any(_existing(frame.photo, lookup) for frame in frames):
            chosen = frames
        else:
            notes.append(f"{file.name} is not used, since its photos are missing or are training photos.")
    return chosen


def _listed_split(file: Path, frames: list[Frame], notes: list[str]) -> tuple[list[Frame], list[Frame]]:
    """The training and held-out frames by nerfstudio's lists of names; all and none without such lists."""
    known = {frame.photo for frame in frames}

    def listed(key: str) -> set[Path]:
        paths = frames[0].shared.get(key) or []
        if not (isinstance(paths, list) and all(map(is_path, paths))):
            raise InputError(f'{file}: "{key}" must be a list of paths. Correct it.')
        if unknown := [path for path in paths if photo_path(file, path) not in known]:
            raise InputError(f'{file}: "{key}" names {some_of(unknown)}, which no frame has. Correct it.')
        return {photo_path(file, path) for path in paths}

    trained = listed("train_filenames")
    tested = listed("test_filenames") - trained or listed("val_filenames") - trained
    trained = trained or known - tested
    if not trained:
        raise InputError(f"{file} lists every photo as held out, which leaves none to train on. Correct it.")
    if unused := sorted(path.name for path in known - trained - tested):
        count = counted(len(unused), "photo")
        notes.append(
            f"Listed neither for training nor as held out, so not used: {count} ({some_of(unused)})."
        )
    return [f for f in frames if f.photo in trained], [f for f in frames if f.photo in tested]


def _photo_folder(file: Path, frames: Sequence[Frame]) -> tuple[Folder, list[str]]:
    """The deepest folder that holds all photos, and their names from there.

    If they are not there, as with paths from another machine, they are looked for like a COLMAP model's.
    """
    paths = [Path(os.path.abspath(frame.photo)) for frame in frames]  # noqa: PTH100 - links stay as named
    common = Path(os.path.commonpath([path.parent for path in paths]))
    names = [path.relative_to(common).as_posix() for path in paths]
    as_given = frames[0].photo.joinpath(*[".."] * len(Path(names[0]).parts))
    folder = Folder(Path(os.path.normpath(as_given)))
    if any(folder.find(name) for name in names):
        return folder, names
    try:
        return Folder(find_layout(file.parent, file.parent, names).photos), names
    except InputError:
        raise InputError(
            f"None of the {len(names):,} photos that {file} names ({some_of(names)}) is in "
            f'{printable(folder.path)}. Put them there, or correct each "file_path".'
        ) from None


def _cameras(
    frames: Sequence[Frame], names: Sequence[str], folder: Folder
) -> tuple[dict[int, Lens], tuple[Shot, ...]]:
    ids: dict[Lens, int] = {}
    shots, unsolved = [], []
    some_photo = next(filter(None, map(folder.find, names)))
    for frame, name in zip(frames, names, strict=True):

        def photo_size(name: str = name) -> Size:
            with open_picture(folder.find(name) or some_photo) as image:  # a missing one is reported later
                return stored_size(image)

        try:
            lens_id = ids.setdefault(frame.lens(photo_size), len(ids) + 1)
            shots.append(Shot.at(name, lens_id, frame.world_to_camera()))
        except Unsolved as error:
            unsolved.append(error)
            shots.append(Shot(name, 1, (np.nan,) * 4, (np.nan,) * 3))  # it keeps its place in the split
    if 2 * len(unsolved) >= len(frames):
        raise unsolved[0]
    return {lens_id: lens for lens, lens_id in ids.items()}, tuple(shots)


def _masks(frames: Sequence[Frame], names: Sequence[str], photos: Folder) -> Mapping[str, Path]:
    """nerfstudio's "mask_path", or the mask that Instant-NGP keeps beside a photo."""
    lookup, masks, missing = Folder(frames[0].file.parent), {}, set()
    for frame, name in zip(frames, names, strict=True):
        beside = Path(name).with_name(f"{INVERSE_MASK}{Path(name).stem}.png").as_posix()
        stated = frame.path("mask_path")
        if mask := _existing(stated, lookup) if stated else photos.find(beside, any_extension=False):
            masks[name] = mask
        elif stated and photos.find(name):
            missing.add(str(stated))
    if missing:
        raise InputError(
            f"{frames[0].file} names {counted(len(missing), 'missing mask')}. Restore them, or remove each "
            f'"mask_path":{one_per_line(sorted(missing))}'
        )
    return masks


def _depths(frames: Sequence[Frame], names: Sequence[str]) -> Mapping[str, Path]:
    """nerfstudio's "depth_file_path", or Instant-NGP's "depth_path". A missing one is reported later."""
    lookup = Folder(frames[0].file.parent)
    stated = (frame.path("depth_file_path") or frame.path("depth_path") for frame in frames)
    return {name: _existing(path, lookup) or path for name, path in zip(names, stated, strict=True) if path}


def _points(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """The cloud is in the frame of the poses: "applied_transform" has been applied to both already."""
    stated = frame.path("ply_file_path")
    if stated is None:
        return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    if path := _existing(stated, Folder(frame.file.parent)):
        return read_cloud(path)
    raise InputError(
        f"{frame.file} names the cloud {printable(stated)}, which is missing. Restore it, or remove "
        '"ply_file_path" to start without points.'
    )


def _existing(path: Path, root: Folder) -> Path | None:
    """The file itself, or below `root` one that differs as a photo's name may."""
    if path.is_file():
        return path
    return root.find(path.relative_to(root.path).as_posix()) if path.is_relative_to(root.path) else None
