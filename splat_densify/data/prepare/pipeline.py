"""From photos or video to a COLMAP dataset."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splat_densify.data.capture.footage import Footage, find_footage
from splat_densify.data.capture.optics import field_of_view, fields_of_view, widest
from splat_densify.data.prepare import failures
from splat_densify.data.prepare.depths import carry_depth, find_depth, is_depth_file
from splat_densify.data.prepare.destination import building
from splat_densify.data.prepare.extra import load_pycolmap
from splat_densify.data.prepare.judging import Verdict, lenses_of
from splat_densify.data.prepare.panoramas import find_panoramas
from splat_densify.data.prepare.photos import copy_photos
from splat_densify.data.prepare.search import Search
from splat_densify.data.prepare.sfm import Solver
from splat_densify.data.prepare.stills import Report, mask_path
from splat_densify.data.prepare.video import take_frames
from splat_densify.data.wording import counted, one_per_line, printable, some_of
from splat_densify.errors import InputError

_NARROWEST = 6  # degrees; COLMAP discards a lens of over ten times the longer side
_OTHER_FOV = 0.1


@dataclass(frozen=True)
class Prepared:
    """What became of a capture."""

    registered: tuple[str, ...]
    left_out: dict[str, list[str]]  # the names of the other photos, by the reason
    cameras: int
    points: int
    error: float  # the mean distance in pixels between a feature and its point's projection
    field_of_view: str  # across the longer side, in words
    tries: int
    notes: tuple[str, ...]


def prepare(
    source: Path,
    out: Path,
    *,
    frames: int | None = None,
    fisheye: bool = False,
    fov: float | None = None,
    panorama: str = "auto",
    report: Report = lambda stage, done, total: None,
) -> Prepared:
    """Write images/ and sparse/0 into the new folder `out`. On an error, nothing is left there.

    `panorama` is "on" if all pictures are equirectangular, "off" if none is, or "auto". `fov` is in degrees
    across the longer side, for photos whose tags do not give it.
    """
    if panorama not in ("auto", "on", "off"):
        raise InputError(f"--panorama must be auto, on or off, not {panorama!r}.")
    if fisheye and panorama == "on":
        raise InputError(
            "--fisheye is for a single lens, and not for stitched panoramas. Leave one flag out."
        )
    if fov is not None and not _NARROWEST <= fov <= widest(fisheye):
        raise InputError(
            f"--fov must be from {_NARROWEST} to {widest(fisheye)} degrees, not {fov:g}."
            + ("" if fisheye else " A wider lens needs --fisheye.")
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
            model, left_out, tries = solve(Solver(stills, images, work, report), fisheye, fov, notes)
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
        if maps := find_depth(footage):
            carry_depth(maps, stills, model, work / "depth", notes)
        (work / "sparse/0").mkdir(parents=True)
        model.write(work / "sparse/0")
    return Prepared(
        registered=tuple(sorted(_names(model))),
        left_out=left_out,
        cameras=len({model.images[image_id].camera_id for image_id in model.reg_image_ids()}),
        points=model.num_points3D(),
        error=model.compute_mean_reprojection_error(),
        field_of_view=fields_of_view(lenses_of(model)),
        tries=tries,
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
    lines, maps = [], find_depth(footage)
    for reason, paths in (footage.left_out | raw).items():
        by_folder: dict[Path, list[str]] = {}
        for path in (path for path in paths if not (maps and is_depth_file(path, maps))):
            by_folder.setdefault(path.parent, []).append(path.relative_to(top).as_posix())
        lines += [f"{reason}: {some_of(names)}" for names in by_folder.values()]
    return [*notes, f"Not used:{one_per_line(lines)}"] if lines else notes


def solve(
    solver: Solver, fisheye: bool, fov: float | None, notes: list[str]
) -> tuple[Any, dict[str, list[str]], int]:
    """The model that can be trusted, the photos that it lacks, and the number of tries."""
    solver.find_features(fisheye, fov)
    failures.check_features(solver.stills, solver.counts)
    solver.match()
    failures.check_overlap(solver.stills, solver.matched)
    failures.check_movement(failures.parallax(solver.matched, solver.correspondences), notes)
    search = Search(solver, notes)
    best = search.run()
    solver.finish(best.model)
    lenses = lenses_of(best.model)
    if fov and not solver.untagged:
        notes.append("--fov was not used, since the photos' tags give their lens.")
    elif fov and all(abs(field_of_view(lens) / fov - 1) > _OTHER_FOV for lens in lenses):
        notes.append(f"The photos fit {fields_of_view(lenses)} better than --fov {fov:g}, so that is used.")
    return best.model, _left_out(solver, best, search.apart), search.tries


def _left_out(solver: Solver, best: Verdict, apart: set[int]) -> dict[str, list[str]]:
    placed, linked = set(best.model.reg_image_ids()), {index for pair in solver.matched for index in pair}
    reasons: dict[str, list[str]] = {}
    for index, (still, image_id) in enumerate(zip(solver.stills, solver.ids, strict=True)):
        if image_id in placed:
            continue
        if solver.counts[index] < failures.FEWEST_FEATURES:
            reason = "Blurred, dark or plain"
        elif index not in linked:
            reason = "No overlap with any other photo"
        elif image_id in best.loose:
            reason = "Tied too loosely to the rest for a sure pose; add photos between them"
        elif image_id in apart:
            reason = "In a separate group; add photos that lead from the rest to these"
        else:
            reason = "Too little overlap with the rest"
        reasons.setdefault(reason, []).append(still.name)
    return reasons


def _names(model: Any) -> set[str]:
    return {model.images[image_id].name for image_id in model.reg_image_ids()}
