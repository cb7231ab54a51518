"""`splat-densify render`."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.cli.console import file_size, say
from splat_densify.errors import InputError
from splat_densify.train.config import DeviceName

if TYPE_CHECKING:
    from numpy import ndarray

    from splat_densify.cli.progress import Display
    from splat_densify.data.dataset import Camera

_USUAL_SIZE = 1280, 720
_RANGES = {"--frames": (1, 99_999), "--size": (16, 7680)}


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    /,
    out: Annotated[Path, arg(metavar="VIDEO.mp4|DIR")],
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    orbit: bool = False,
    depth: bool = False,
    frames: Annotated[int | None, arg(metavar="N", help_behavior_hint="")] = None,
    size: Annotated[int | None, arg(metavar="PIXELS", help_behavior_hint="")] = None,
    device: DeviceName = "auto",
    overwrite: bool = False,
) -> None:
    """Film Gaussians along a smooth path through their cameras, or in an orbit if there are none.

    Args:
        splats: A run's folder, or a .ply, .spz or .splat file from any trainer.
        out: An .mp4 video or a looping .webp (both need the `capture` extra), or a folder for PNG files.
        dataset: The path follows its cameras. Default: those of the run.
        orbit: Circle what the first camera looks at, also if there are cameras to follow.
        depth: Show distance in place of colour: red is near and blue is far.
        frames: How many, at 30 a second; more is slower and calmer. Default: chosen for the path's length.
        size: The longer side of a frame. Default: that of the photos, up to 1280.
        device: Where to draw. `auto` takes a GPU if a trial render works on it.
        overwrite: Replace the video, or the frames in the folder.
    """
    from splat_densify.cli.progress import open_display
    from splat_densify.present import camera_path
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.film_files import check_film_destination, write_film
    from splat_densify.present.framing import frame
    from splat_densify.present.opening import open_splats, within_degree_3

    for (flag, (low, high)), value in zip(_RANGES.items(), (frames, size), strict=True):
        if value is not None and not low <= value <= high:
            raise InputError(f"{flag} is {value}, but it must be from {low} to {high:,}.")
    check_film_destination(out, overwrite)
    gaussians = within_degree_3(open_splats(splats), splats)
    cameras = find_cameras(splats, gaussians, dataset)
    framing, (width, height) = frame(gaussians, cameras), _frame_size(cameras, size)
    tour = (
        None
        if orbit or not cameras
        else camera_path.tour(cameras, gaussians.offset, framing.distance, frames)
    )
    path = tour or camera_path.orbit(framing, frames)

    from splat_densify.kernels.threads import reserve_cores
    from splat_densify.present.filming import Film, Shot
    from splat_densify.train.device import choose_device

    chosen, reason = choose_device(device)
    count, route = len(path.eyes), f"past {len(cameras):,} cameras" if tour else "in an orbit"
    say(f"Rendering {count:,} frames of {width} by {height} pixels, {route}. {reason}")
    with open_display() as display, reserve_cores() if chosen.type == "cpu" else nullcontext():
        film = Film(gaussians, Shot(framing, path, width, height), chosen)
        written = write_film(out, _with_progress(film.depths() if depth else film.colors(), count, display))
    say(f"Wrote {out}: {count:,} frames in {file_size(written)}.")


def _frame_size(cameras: Sequence[Camera], longer: int | None) -> tuple[int, int]:
    """In the shape of the first photo, and even, as video needs."""
    width, height = (cameras[0].width, cameras[0].height) if cameras else _USUAL_SIZE
    scale = (longer or min(max(width, height, 16), _USUAL_SIZE[0])) / max(width, height)
    return 2 * max(round(scale * width / 2), 1), 2 * max(round(scale * height / 2), 1)


def _with_progress(frames: Iterable[ndarray], count: int, display: Display) -> Iterator[ndarray]:
    from splat_densify.cli.progress import Status

    status = Status(count, budget=None, unit="frame")
    display.activity("Starting. The first run on a machine compiles its kernels")
    for done, frame in enumerate(frames, 1):
        yield frame
        status.reach(done, time.monotonic())
        display.progress(status)
