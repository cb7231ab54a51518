"""Pairing a model's shots with photos and masks, and checking every file before any is used."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from splat_densify.data.capture.cube import FACES
from splat_densify.data.capture.lenses import Lens
from splat_densify.data.capture.model import Layout, Shot
from splat_densify.data.capture.names import INVERSE_MASK, Folder
from splat_densify.data.capture.pictures import check_picture, decode_mask
from splat_densify.data.capture.rims import with_rims
from splat_densify.data.capture.sources import PanoramaView, PhotoSource
from splat_densify.data.capture.strays import stray_photos
from splat_densify.data.capture.undistortion import coverage
from splat_densify.data.wording import counted, one_per_line, printable, some_of
from splat_densify.errors import InputError

NAMES_SHOWN = 10  # of the photos that are set aside

_MOST_THREADS = 8
_PROBLEMS_SHOWN = 20
_MASKS_SOUGHT = 200  # photos whose masks are looked for when none were asked for
_COVERAGE_SIZE = (64, 64)


def match_photos(
    folder: Folder, names: Sequence[str], skip_missing: bool, notes: list[str], unwanted: Collection[str]
) -> dict[str, Path]:
    """The file for each name that has one, and is not `unwanted`."""
    files = {name: path for name in names if (path := folder.find(name))}
    _refuse_sharing(files, "Restore the missing photo, or remove its entry from the model.")
    missing = [name for name in names if name not in files and name not in unwanted]
    if missing and not skip_missing:
        raise InputError(
            f"{folder.path} lacks {len(missing):,} of the model's {len(names):,} photos. "
            f"Restore them, or pass --skip-missing to go on without:{one_per_line(missing)}"
        )
    if missing:
        notes.append(f"Skipped {counted(len(missing), 'missing photo')}: {some_of(missing)}.")
    if renamed := [name for name, path in files.items() if path.suffix.lower() != Path(name).suffix.lower()]:
        example = printable(f"{files[renamed[0]].name} for {renamed[0]}")
        notes.append(f"Found {counted(len(renamed), 'photo')} under another extension, such as {example}.")
    if unused := [path.name for path in folder.pictures_beside(list(files.values()))]:
        notes.append(f"Not in the model, so not used: {counted(len(unused), 'picture')} ({some_of(unused)}).")
    return {name: path for name, path in files.items() if name not in unwanted}


def match_masks(folder: Path | None, flag: str, photos: Mapping[str, Path]) -> dict[str, Path]:
    """The mask for each photo that has one, named after the model's name for it or after its file."""
    if folder is None:
        return {}
    if not folder.is_dir():
        raise InputError(f"{flag} {folder}: there is no such folder.")
    lookup, masks, taken = Folder(folder), {}, {photo.resolve() for photo in photos.values()}
    for name, photo in photos.items():
        on_disk = name[: name.rfind("/") + 1] + photo.name
        path = lookup.find_mask(name, taken) or lookup.find_mask(on_disk, taken)
        if path and not path.samefile(photo):
            masks[name] = path
    if not masks:
        name = printable(next(iter(photos)))
        raise InputError(f"{flag} {folder} has no mask for any photo. That of {name} would be {name}.png.")
    _refuse_sharing(masks, "Name each mask after the whole name of its photo, with .png added.")
    return masks


def unused_mask_notes(layout: Layout, names: Sequence[str]) -> list[str]:
    """For a dataset that is read without masks: a note if there are some, in a folder or among the photos."""
    near = [path for top in (layout.root, layout.photos) for path in sorted(top.glob("*[mM][aA][sS][kK]*"))]
    for folder in (*filter(Path.is_dir, near), layout.photos):
        lookup = Folder(folder)
        find = lookup.find_marked_mask if folder == layout.photos else lookup.find_mask
        with suppress(InputError, OSError):  # what is not used cannot be a reason to refuse
            if any(map(find, names[:: 1 + len(names) // _MASKS_SOUGHT])):
                place = printable(shlex.quote(str(folder)))
                return [f"Not used: the masks in {place}. --masks {place} ignores what is black in them."]
    return []


def check_sources(
    shots: Sequence[Shot],
    lenses: Mapping[int, Lens],
    photos: Mapping[str, Path],
    masks: Mapping[str, Path],
    importance: Mapping[str, Path],
    notes: list[str],
) -> tuple[PhotoSource, ...]:
    """Check all files, and report the bad ones together. A photo that is wholly masked is dropped."""

    def check(shot: Shot) -> PhotoSource | InputError | None:
        name = shot.name
        try:
            return _checked_source(
                shot, lenses[shot.lens_id], photos[name], masks.get(name), importance.get(name)
            )
        except InputError as error:
            return error

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        results = list(pool.map(check, shots))
    problems = [str(result) for result in results if isinstance(result, InputError)]
    if len(problems) == 1:
        raise InputError(printable(problems[0]))
    if problems:
        shown = f", of which the first {_PROBLEMS_SHOWN} are" if len(problems) > _PROBLEMS_SHOWN else ""
        raise InputError(
            f"There are {len(problems):,} problems{shown}:{one_per_line(problems[:_PROBLEMS_SHOWN])}"
        )
    hidden = [shot.name for shot, result in zip(shots, results, strict=True) if result is None]
    if len(hidden) == len(shots):
        raise InputError(
            f"Every mask, such as {masks[hidden[0]]}, is all black. Paint white what is to be kept."
        )
    if hidden:
        notes.append(f"Skipped {counted(len(hidden), 'photo')} with an all-black mask: {some_of(hidden)}.")
    return tuple(result for result in results if isinstance(result, PhotoSource))


def repaired(
    sources: Sequence[PhotoSource], points: np.ndarray, as_is: bool, notes: list[str]
) -> tuple[tuple[PhotoSource, ...], list[PhotoSource]]:
    """The photos to use, in sRGB and without their black rims, and the strays. `as_is` repairs nothing."""
    if as_is:
        return tuple(replace(s, picture=replace(s.picture, profile=None)) for s in sources), []
    if strays := stray_photos(sources, points):
        notes.append(
            f"Set aside {counted(len(strays), 'photo')} with a camera far outside the scene: "
            f"{some_of(strays, NAMES_SHOWN)}. If those poses are right, pass --as-is."
        )
    kept = [source for source in sources if source.shot.name not in strays]
    if wide := [source.shot.name for source in kept if source.picture.profile]:
        notes.append(
            f"Converted {counted(len(wide), 'photo')} to sRGB, by a colour profile: {some_of(wide)}."
        )
    return tuple(with_rims(kept, points, notes)), [s for s in sources if s.shot.name in strays]


def flat_views(sources: Sequence[PhotoSource], notes: list[str]) -> list[tuple[str, PhotoSource]]:
    """Every view, in name order, after the name of its photo. A panorama has several."""
    panoramas = [source for source in sources if source.lens.is_panorama]
    views = [(source.shot.name, source) for source in sources if not source.lens.is_panorama]
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        cut = [view for faces in pool.map(PanoramaView.all_of, panoramas) for view in faces]
    if not (views or cut):
        raise InputError("The masks keep next to nothing of any panorama. Paint white what is to be kept.")
    if panoramas:
        hidden = len(FACES) * len(panoramas) - len(cut)
        rest = f" Masks hide {hidden:,} more." if hidden else ""
        notes.append(
            f"Cut {counted(len(panoramas), 'panorama')} into {counted(len(cut), 'flat view')}.{rest}"
        )
    return sorted([*views, *((view.panorama, view) for view in cut)], key=lambda pair: pair[1].shot.name)


def size_notes(sources: Sequence[PhotoSource]) -> list[str]:
    """Notes on photos that are turned, or scaled against their cameras."""
    notes = []
    if turned := [source.shot.name for source in sources if source.picture.orientation != 1]:
        notes.append(f"Turned {counted(len(turned), 'photo')} by the EXIF tag to fit: {some_of(turned)}.")
    if scaled := [s for s in sources if s.picture.size != (s.lens.width, s.lens.height)]:
        lens, picture = scaled[0].lens, scaled[0].picture
        notes.append(
            f"Scaled the intrinsics of {counted(len(scaled), 'resized photo')}: {printable(picture.path)} is "
            f"{picture.size[0]}x{picture.size[1]} and its camera {lens.width}x{lens.height}."
        )
    return notes


def _checked_source(
    shot: Shot, lens: Lens, photo: Path, mask: Path | None, importance: Path | None
) -> PhotoSource | None:
    covered = None if lens.is_panorama else coverage(lens, _COVERAGE_SIZE)
    if covered is not None and covered.mean() < 0.05:
        raise InputError(
            f"Almost nothing of {photo} is left once it is undistorted. Check camera {shot.lens_id}: "
            f"{lens.model} {lens.params}."
        )
    size = lens.width, lens.height
    picture = check_picture(photo, size)
    kept, subject = (check_picture(p, size, picture.orientation) if p else None for p in (mask, importance))
    source = PhotoSource(shot, lens, picture, kept, subject)
    if source.mask and source.mask.path == photo.with_name(f"{INVERSE_MASK}{photo.stem}.png"):
        source = replace(source, mask=replace(source.mask, inverse=True))
    return None if source.mask and decode_mask(source.mask).getbbox() is None else source


def _refuse_sharing(files: Mapping[str, Path], advice: str) -> None:
    owners: dict[Path, str] = {}
    for name, path in files.items():
        if owners.setdefault(path, name) != name:
            raise InputError(f"{printable(path)} matches both {owners[path]!r} and {name!r}. {advice}")
