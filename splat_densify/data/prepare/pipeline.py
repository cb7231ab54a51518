"""From photos or video to a COLMAP dataset."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splat_densify.data.capture.footage import Footage, find_footage
from splat_densify.data.prepare import failures
from splat_densify.data.prepare.destination import building
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.pairs import Pair
from splat_densify.data.prepare.panoramas import find_panoramas
from splat_densify.data.prepare.photos import copy_photos
from splat_densify.data.prepare.sfm import Solver
from splat_densify.data.prepare.stills import Report, Still, mask_path
from splat_densify.data.prepare.video import take_frames
from splat_densify.data.wording import counted, one_per_line, printable, some_of
from splat_densify.errors import InputError


@dataclass(frozen=True)
class Prepared:
    """What became of a capture."""

    registered: tuple[str, ...]
    left_out: dict[str, list[str]]  # the names of the other photos, by the reason
    cameras: int
    points: int
    error: float  # the mean distance in pixels between a feature and its point's projection
    notes: tuple[str, ...]


def prepare(
    source: Path,
    out: Path,
    *,
    frames: int | None = None,
    fisheye: bool = False,
    panorama: str = "auto",
    report: Report = lambda stage, done, total: None,
) -> Prepared:
    """Write images/ and sparse/0 into the new folder `out`. On an error, nothing is left there.

    `panorama` is "on" if all pictures are equirectangular, "off" if none is, or "auto".
    """
    if panorama not in ("auto", "on", "off"):
        raise InputError(f"--panorama must be auto, on or off, not {panorama!r}.")
    if fisheye and panorama == "on":
        raise InputError(
            "--fisheye is for a single lens, and not for stitched panoramas. Leave one flag out."
        )
    notes: list[str] = []
    footage = _checked_footage(source, frames, notes)
    load_pycolmap()
    with building(out, source) as work:
        images = work / "images"
        try:
            if footage.photos:
                stills = copy_photos(footage, images, notes, report)
            else:
                stills = take_frames(footage.videos, frames, images, notes, report)
            stills = find_panoramas(stills, images, panorama, notes)
            failures.check_count(stills)
            model, left_out = _solve(Solver(stills, images, work, report), fisheye, notes)
        except InputError as error:
            raise InputError("\n".join([str(error), *notes])) from None
        for names in left_out.values():
            for name in names:
                (images / name).unlink()
                mask_path(images, name).unlink(missing_ok=True)
        if masked := sum(mask_path(images, name).exists() for name in _names(model)):
            notes.append(
                f"Copied {counted(masked, 'mask')}. To ignore what is black in them, train with "
                f"--masks {printable(shlex.quote(str(out / 'masks')))}."
            )
        (work / "sparse/0").mkdir(parents=True)
        model.write(work / "sparse/0")
    return Prepared(
        registered=tuple(sorted(_names(model))),
        left_out=left_out,
        cameras=len({model.images[image_id].camera_id for image_id in model.reg_image_ids()}),
        points=model.num_points3D(),
        error=model.compute_mean_reprojection_error(),
        notes=tuple(notes),
    )


def _checked_footage(source: Path, frames: int | None, notes: list[str]) -> Footage:
    if frames is not None and frames < failures.FEWEST_PHOTOS:
        raise InputError(f"--frames must be at least {failures.FEWEST_PHOTOS}, not {frames}.")
    if not source.exists():
        raise InputError(f"{printable(source)} does not exist. Give a folder of photos, or a video.")
    footage = find_footage(source)
    if footage.videos and len(footage.photos) < failures.FEWEST_PHOTOS:  # an app's preview picture
        unused = {"Too few photos to use in place of the video": [*footage.photos, *footage.masks.values()]}
        footage = replace(footage, photos=(), left_out=footage.left_out | unused)
    notes += _left_out_notes(footage, source if source.is_dir() else source.parent)
    if not (footage.photos or footage.videos):
        state = "holds no photos or videos" if source.is_dir() else "is not a video"
        raise InputError(
            "\n".join([f"{printable(source)} {state}. Give a folder of photos, or a video.", *notes])
        )
    if footage.photos and footage.videos:
        videos = some_of([path.name for path in footage.videos])
        notes.append(f"Used the photos, not the video beside them ({videos}). To use a video, give its path.")
    if footage.photos and frames is not None:
        raise InputError(f"--frames is for video, but {printable(source)} holds photos. Leave it out.")
    return footage


def _left_out_notes(footage: Footage, top: Path) -> list[str]:
    """Names every file that will not be read, or its folder."""
    developed, notes = {path.stem for path in footage.photos}, []
    if unread := [path.name for path in footage.others if path.stem not in developed]:
        notes.append(
            f"Cannot read {counted(len(unread), 'picture')} ({some_of(unread)}). Export them as JPEG."
        )
    raw = {"Raw files of photos that are used": [path for path in footage.others if path.stem in developed]}
    lines = []
    for reason, paths in (footage.left_out | raw).items():
        by_folder: dict[Path, list[str]] = {}
        for path in paths:
            by_folder.setdefault(path.parent, []).append(path.relative_to(top).as_posix())
        lines += [f"{reason}: {some_of(names)}" for names in by_folder.values()]
    return [*notes, f"Not used:{one_per_line(lines)}"] if lines else notes


def _solve(solver: Solver, fisheye: bool, notes: list[str]) -> tuple[Any, dict[str, list[str]]]:
    """The largest model, and the photos that it lacks."""
    stills = solver.stills
    features = solver.find_features(fisheye)
    failures.check_features(stills, features)
    matched = solver.match()
    failures.check_overlap(stills, matched)
    failures.check_movement(failures.parallax(matched, solver.correspondences), notes)
    models = solver.place()
    failures.check_placed(len(stills), models[0].num_reg_images() if models else 0)
    models = solver.with_richer_lenses(models, notes)
    return models[0], _left_out(stills, features, matched, models)


def _left_out(
    stills: Sequence[Still], features: Sequence[int], matched: Sequence[Pair], models: Sequence[Any]
) -> dict[str, list[str]]:
    placed, apart = _names(models[0]), {name for model in models[1:] for name in _names(model)}
    linked = {index for pair in matched for index in pair}
    reasons: dict[str, list[str]] = {}
    for index, still in enumerate(stills):
        if still.name in placed:
            continue
        if features[index] < failures.FEWEST_FEATURES:
            reason = "Blurred, dark or plain"
        elif index not in linked:
            reason = "No overlap with any other photo"
        elif still.name in apart:
            reason = "In a separate group; add photos that lead from the rest to these"
        else:
            reason = "Too little overlap with the rest"
        reasons.setdefault(reason, []).append(still.name)
    return reasons


def _names(model: Any) -> set[str]:
    return {model.images[image_id].name for image_id in model.reg_image_ids()}
