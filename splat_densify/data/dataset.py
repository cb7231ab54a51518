"""A dataset, checked and ready to train on."""

import hashlib
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from splat_densify.data.capture.colmap import find_layout
from splat_densify.data.capture.gathering import (
    NAMES_SHOWN,
    check_sources,
    flat_views,
    match_masks,
    match_photos,
    repaired,
    size_notes,
    unused_mask_notes,
)
from splat_densify.data.capture.geometry import clean_points, layout_notes, view_notes
from splat_densify.data.capture.model import FoundModel, Layout, Model
from splat_densify.data.capture.names import Folder
from splat_densify.data.capture.opening import open_capture
from splat_densify.data.capture.sources import Camera, PanoramaView, Photo, PhotoSource
from splat_densify.data.options import DatasetOptions
from splat_densify.data.splits import away_split
from splat_densify.data.wording import counted, explaining_os_errors, one_per_line, some_of
from splat_densify.errors import InputError

__all__ = ["Camera", "Dataset", "Photo", "build_dataset", "load_dataset"]

CACHE_BYTES = 2**30
_DEFAULTS = DatasetOptions()


class _PhotoCache:
    """Keeps photos until it is full, and then evicts none.

    Training goes round all photos, so evicting the least recently used would drop each before its next turn.
    """

    def __init__(self) -> None:
        self.photos: dict[int, Photo] = {}
        self._room = CACHE_BYTES
        self._lock = threading.Lock()

    def offer(self, index: int, photo: Photo) -> None:
        with self._lock:
            if index not in self.photos and photo.nbytes <= self._room:
                self.photos[index] = photo
                self._room -= photo.nbytes


@dataclass(frozen=True, eq=False)
class Dataset:
    """Cameras in name order, their photos on demand, and the start points.

    A panorama is one shot of the model, but up to six cameras, all on the same side of the split.
    """

    root: Path  # the folder that was given; for a path straight to a model, the one above with the photos
    photo_folder: Path
    model: Model = field(repr=False)  # with the shots that were skipped too, and its own points, cleaned
    views: tuple[PhotoSource, ...] = field(repr=False)
    train: tuple[int, ...]
    test: tuple[int, ...]
    points: np.ndarray  # float64 [P, 3], finite and distinct, sorted by x; may be empty
    colors: np.ndarray  # uint8 [P, 3]
    notes: tuple[str, ...]  # what the user should be told
    max_size: int | None
    depth_files: Mapping[str, Path] = field(default_factory=dict, repr=False)  # those that the dataset names
    strays: tuple[str, ...] = ()  # the names that `cameras` lacks, but would have with `as_is`
    away: bool = False  # whether the test photos are far from the others, with unused photos in between
    _cache: _PhotoCache = field(default_factory=_PhotoCache, init=False, repr=False)

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        return tuple(view.camera(self.max_size) for view in self.views)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the model, photos and masks, whatever their place, `max_size` and the split.

        A PLY that merely lies beside the model is no part of it. Repairs are, since they change the scores.
        """
        digest = hashlib.sha256(self.model.points.tobytes() + self.model.colors.tobytes())
        for view in self.views:
            shot, lens = view.shot, view.lens
            files = [picture and picture.checksum for picture in (view.picture, view.mask, view.importance)]
            optics = lens.model, lens.width, lens.height, lens.params
            digest.update(ascii((shot.name, shot.quaternion, shot.translation, optics, files)).encode())
            digest.update(b"sRGB" * bool(view.picture.profile) + b"rim" * bool(view.inside))
        return digest.hexdigest()

    def photo(self, index: int) -> Photo:
        """The undistorted, downscaled photo of `cameras[index]`. Any thread may ask."""
        photo = self._cache.photos.get(index)
        if photo is None:
            photo = self.views[index].photo(self.max_size)
            self._cache.offer(index, photo)
        return photo

    def with_max_size(self, max_size: int | None) -> "Dataset":
        """The same dataset under another limit on the longer side, with a cache of its own. Reads no file."""
        if max_size == self.max_size:
            return self
        return replace(self, max_size=DatasetOptions(max_size=max_size).max_size)


def load_dataset(path: Path | str, options: DatasetOptions = _DEFAULTS, **choices: Any) -> Dataset:
    """Read a COLMAP or `transforms.json` dataset, and check every photo and mask.

    The keywords are the dataset flags of the commands: `max_size`, `test_every`, `model`, `images`,
    `masks`, `importance`, `skip_missing` and `as_is`. `options` gives them as one object. Raises InputError
    for what cannot be used.
    """
    options = replace(options, **choices)
    return build_dataset(Path(path), open_capture(Path(path), options.model), options)


def build_dataset(path: Path, found: FoundModel, options: DatasetOptions) -> Dataset:
    """The second half of `load_dataset`, for a model that has been read already."""
    model, notes = found.model, list(found.notes)
    shots = sorted(model.shots, key=lambda shot: shot.name)
    names, unsolved = [shot.name for shot in shots], {shot.name for shot in model.unsolved()}
    if unsolved:
        lost = f"{counted(len(unsolved), 'photo')} whose pose or lens has no usable numbers"
        notes.append(f"Set aside {lost}: {some_of(sorted(unsolved), NAMES_SHOWN)}.")
    with explaining_os_errors(path):
        layout = found.layout or find_layout(path, found.folder, names)
        if options.images is not None:
            beside = layout.root if layout.photos == layout.root else layout.photos.parent
            layout = replace(layout, photos=beside / options.images)
            if not layout.photos.is_dir():
                raise InputError(f"--images {options.images} names no folder: there is no {layout.photos}.")
        photos = match_photos(Folder(layout.photos), names, options.skip_missing, notes, unsolved)
        masks = match_masks(options.masks, "--masks", photos) or layout.masks
        importance = match_masks(options.importance, "--importance", photos)
        if not (masks or importance):
            notes += unused_mask_notes(layout, names)
    away = None if options.hold_out == "every" or options.test_every == 1 else options.hold_out
    held_out = scored = set() if away else _held_out(names, layout, options.test_every, notes)
    if options.masks and layout.masks:
        notes.append("--masks replaces the dataset's own masks.")
    if masks and (whole := [name for name in photos if name not in masks]):
        notes.append(f"No mask for {counted(len(whole), 'photo')}, so all pixels count: {some_of(whole)}.")
    if options.importance and (lacking := sorted(photos.keys() - held_out - importance.keys())):
        raise InputError(
            f"--importance {options.importance} has no mask for {counted(len(lacking), 'training photo')}. "
            f"Add them, all black where the subject is out of view:{one_per_line(lacking)}"
        )
    sources = check_sources(
        [s for s in shots if s.name in photos], model.lenses, photos, masks, importance, notes
    )
    points, colors = clean_points(*found.points, notes)
    sources, strays = repaired(sources, points, options.as_is, notes)
    owners, views = zip(*flat_views(sources, notes), strict=True)
    if away:
        held_out, scored = away_split([view.camera(None) for view in views], owners, away)
        notes.append(f"--hold-out {away} scores {len(scored):,} of the {len(held_out):,} photos left out.")
    own_points, own_colors = clean_points(model.points, model.colors, []) if found.cloud else (points, colors)
    return Dataset(
        root=layout.root,
        photo_folder=layout.photos,
        model=replace(model, points=own_points, colors=own_colors),
        views=views,
        train=tuple(i for i, name in enumerate(owners) if name not in held_out),
        test=tuple(i for i, name in enumerate(owners) if name in scored),
        points=points,
        colors=colors,
        notes=(*notes, *size_notes(sources), *_geometry_notes(views, points, found.file is not None)),
        max_size=options.max_size,
        depth_files=layout.depth_files,
        strays=tuple(view.shot.name for _, view in flat_views(strays, [])) if strays else (),
        away=away is not None,
    )


def _held_out(names: Sequence[str], layout: Layout, every: int, notes: list[str]) -> set[str]:
    """Chosen before any photo is skipped, so that a lost file cannot move others into the test set."""
    if every and layout.held_out:
        if every != _DEFAULTS.test_every:
            notes.append(f"--test-every {every} has no effect, as the dataset names its own held-out photos.")
        return set(layout.held_out)
    if every and all(re.match(r"pano_camera\d+/", name) for name in names):  # as COLMAP names its cuts
        notes.append(
            "These photos were cut from panoramas. A held-out one overlaps training photos from the same "
            "spot, so scores will be too high. A dataset of the whole panoramas holds each out whole."
        )
    return set(names[::every] if every else ())


def _geometry_notes(views: Sequence[PhotoSource], points: np.ndarray, is_json: bool) -> list[str]:
    cameras = [view.camera(None) for view in views]
    flat = [view for view in views if not isinstance(view, PanoramaView)]  # a view of the sky sees no point
    names, poses = [view.shot.name for view in flat], [view.shot.world_to_camera for view in flat]
    return [
        *layout_notes(np.array([camera.center for camera in cameras]), points),
        *view_notes(names, poses, [view.lens for view in flat], points, is_json),
    ]
