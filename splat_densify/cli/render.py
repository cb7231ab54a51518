"""`splat-densify render`."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import arg

from splat_densify.cli.console import file_size, say
from splat_densify.errors import InputError
from splat_densify.train.config import DeviceName
from splat_densify.train.config.background import Color, parse_background

if TYPE_CHECKING:
    from numpy import ndarray

    from splat_densify.cli.progress import Display
    from splat_densify.data.dataset import Camera

_USUAL_SIZE = 1280, 720
_SHORTEST, _LONGEST = 16, 7680


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    /,
    out: Annotated[Path, arg(metavar="VIDEO.mp4|DIR")],
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    orbit: bool = False,
    depth: bool = False,
    frames: Annotated[int | None, arg(metavar="N", help_behavior_hint="")] = None,
    size: Annotated[str | None, arg(metavar="N|WxH", help_behavior_hint="")] = None,
    device: DeviceName = "auto",
    overwrite: bool = False,
    background: Annotated[str | None, arg(metavar="COLOUR|transparent", help_behavior_hint="")] = None,
    path: Annotated[Path | None, arg(metavar="FILE.json", help_behavior_hint="")] = None,
    maps: Annotated[str | None, arg(metavar="depth,normal", help_behavior_hint="")] = None,
) -> None:
    """Film Gaussians along a smooth path through their cameras, in an orbit, or along your own path.

    Args:
        splats: A run's folder, or a .ply, .sog, .spz, .glb or .splat file from any trainer.
        out: An .mp4 video or a looping .webp (both need the `capture` extra), or a folder for PNG files.
        dataset: The path follows its cameras. Default: those of the run.
        orbit: Circle what the first camera looks at, also if there are cameras to follow.
        depth: Show distance in place of colour: red is near and blue is far. For numbers, give --maps.
        frames: How many, at 30 a second; more is slower and calmer. Default: chosen for the path's length.
        size: The longer side of a frame, or both, as in 1080x1920. Default: that of the photos, up to 1280.
        device: Where to draw. `auto` takes a GPU if a trial render works on it.
        overwrite: Replace the video, or the frames in the folder.
        background: black, white, R,G,B, hex, or transparent (not for .mp4). Default: the one trained on.
        path: Follow a camera_path.json from `view` or nerfstudio, or a transforms.json, pose by pose.
        maps: Also write these as numbers, in folders beside the frames. maps.json has the unit of depth.
    """
    from splat_densify.cli.progress import open_display
    from splat_densify.present import camera_path
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.closeup import close_up, close_up_along
    from splat_densify.present.film_files import check_film_destination, is_folder
    from splat_densify.present.framing import frame, usual_size
    from splat_densify.present.opening import open_splats, within_degree_3
    from splat_densify.present.path_files import Route, read_route

    if frames is not None and not 1 <= frames <= camera_path.MOST_FRAMES:
        raise InputError(f"--frames is {frames}, but it must be from 1 to {camera_path.MOST_FRAMES:,}.")
    if path and (orbit or frames):
        raise InputError(f"--path gives every frame. Leave out {'--orbit' if orbit else '--frames'}.")
    kinds = [] if maps is None else _maps(maps)
    sides = None if size is None else _sides(str(size))
    behind = None if background is None else _background(background)
    check_film_destination(out, overwrite, behind == "transparent", kinds)
    gaussians = within_degree_3(open_splats(splats), splats)
    cameras = find_cameras(splats, gaussians, dataset)
    shape = usual_size(cameras) if cameras else gaussians.photo_size or _USUAL_SIZE
    if path:
        framing = close_up(gaussians, frame(gaussians, cameras))  # the viewer's, for the same near plane
        route, way = read_route(path, gaussians, shape), f"along {path}"
        route = replace(route, cameras=_sized(route.cameras, sides, video=not is_folder(out)))
        if route.crop:
            gaussians = gaussians.select(route.crop.holds(gaussians))
    else:
        if orbit or not cameras:
            framing, tour = frame(gaussians, cameras), None
        else:  # from where the photos were taken, whatever view the file records
            framing = frame(replace(gaussians, viewpoint=()), cameras)
            tour = camera_path.tour(cameras, gaussians.offset, framing.distance, frames)
        framing, poses = close_up_along(gaussians, framing, tour or camera_path.orbit(framing, frames))
        usual = min(max(*shape, _SHORTEST), _USUAL_SIZE[0]) if cameras else _USUAL_SIZE[0]
        route = Route(poses.cameras(framing, gaussians.offset, *_frame_size(shape, sides or (usual,))))
        way = f"past {len(cameras):,} cameras" if tour else "in an orbit"

    from splat_densify.kernels.threads import reserve_cores
    from splat_densify.present.film_files import write_film
    from splat_densify.present.film_maps import write_with_maps
    from splat_densify.present.filming import Film, Shot
    from splat_densify.train.device import choose_device

    chosen, reason = choose_device(device)
    count, (width, height) = len(route.cameras), usual_size(route.cameras)
    say(f"Rendering {count:,} frames of {width} by {height} pixels, {way}. {reason}")
    with open_display() as display, reserve_cores() if chosen.type == "cpu" else nullcontext():
        film = Film(gaussians, Shot(framing, route.cameras, behind or route.background), chosen)
        pictures = _with_progress(film.depths() if depth else film.colors(), count, display)
        if kinds:
            written, step = write_with_maps(out, pictures, film, kinds, overwrite=overwrite)
        else:
            written = write_film(out, pictures, overwrite=overwrite, rate=route.rate)
    unit = f" A step of depth is {step:g} of the scene's unit." if "depth" in kinds else ""
    say(f"Wrote {out}: {count:,} frames in {file_size(written)}.{unit}")


def _sized(cameras: Sequence[Camera], sides: tuple[int, ...] | None, video: bool) -> Sequence[Camera]:
    """Those of a path file keep their own sizes, unless --size is given or a video needs even ones."""
    from splat_densify.present.camera_path import refitted

    shapes = [(camera.width, camera.height) for camera in cameras]
    sizes = [_frame_size(shape, sides or shape) for shape in shapes] if sides or video else shapes
    if (longest := max(map(max, sizes))) > _LONGEST:
        raise InputError(
            f"The path asks for {longest:,} pixels a side, but {_LONGEST:,} is the most. Give --size."
        )
    if video and len(set(sizes)) > 1:
        raise InputError(
            "The path's frames differ in size. Give one, as in --size 1920x1080, or a folder as --out."
        )
    return [refitted(camera, *size) for camera, size in zip(cameras, sizes, strict=True)]


def _maps(text: str) -> list[str]:
    from splat_densify.present.film_files import MAPS

    kinds = {kind.strip().removesuffix("s") for kind in text.lower().split(",")}
    if not kinds <= set(MAPS):
        raise InputError(f"--maps is {text!r}, but it must be depth, normal or depth,normal.")
    return sorted(kinds)


def _sides(size: str) -> tuple[int, ...]:
    match = re.fullmatch(r"([0-9]{1,5})(?: *[x\u00d7] *([0-9]{1,5}))?", size.strip().lower())
    sides = tuple(int(side) for side in match.groups() if side) if match else ()
    if not sides or not all(_SHORTEST <= side <= _LONGEST for side in sides):
        raise InputError(
            f"--size is {size}, but it must be the longer side, such as 1280, or the width and the height, "
            f"such as 1080x1920. A side has {_SHORTEST} to {_LONGEST:,} pixels."
        )
    return sides


def _frame_size(shape: tuple[int, ...], sides: tuple[int, ...]) -> tuple[int, int]:
    """One side scales `shape`, and two replace it. The result is even, as video needs."""
    width, height = sides if len(sides) == 2 else (side * sides[0] / max(shape) for side in shape)
    return 2 * max(round(width / 2), 1), 2 * max(round(height / 2), 1)


def _background(text: str) -> Color | Literal["transparent"]:
    try:
        color = None if text.strip().lower() == "transparent" else parse_background(text)
    except InputError:
        raise InputError(
            f"--background is {text!r}, but it must be transparent, black, white, three numbers up to 255 "
            "such as 0,177,64, or six hex digits such as 00b140."
        ) from None
    return color or "transparent"  # which is what `none` says too


def _with_progress(frames: Iterable[ndarray], count: int, display: Display) -> Iterator[ndarray]:
    from splat_densify.cli.progress import Status

    status = Status(count, budget=None, unit="frame")
    display.activity("Starting. The first run on a machine compiles its kernels")
    for done, frame in enumerate(frames, 1):
        yield frame
        status.reach(done, time.monotonic())
        display.progress(status)
