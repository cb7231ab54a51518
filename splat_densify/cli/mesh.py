"""`splat-densify mesh`."""

from __future__ import annotations

import time
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.cli.console import file_size, say, warn
from splat_densify.errors import InputError
from splat_densify.train.config import DeviceName

if TYPE_CHECKING:
    from splat_densify.cli.progress import Display
    from splat_densify.present.meshing.building import Report

_ENDINGS = (".glb", ".obj", ".ply", ".stl")
_FEWEST_FACES = 100
_STAGES = {
    "view": "Rendering depth. The first run on a machine compiles its kernels",
    "part": "Fusing the depth into a surface",
    "finish": "Joining the triangles",
}


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    out: Annotated[Path, arg(metavar="OUT")],
    /,
    faces: Annotated[int | None, arg(metavar="N", help_behavior_hint="")] = None,
    crop: Annotated[str | None, arg(metavar="auto|X0,Y0,Z0,X1,Y1,Z1", help_behavior_hint="")] = None,
    level: bool = False,
    scale: Annotated[str | None, arg(metavar="FACTOR|gps", help_behavior_hint="")] = None,
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    keep_location: bool = False,
    device: DeviceName = "auto",
    overwrite: bool = False,
) -> None:
    """Make a coloured triangle mesh of the surface that the cameras saw. Needs the `mesh` extra.

    With the same --crop, --level and --scale, the mesh and an `export` of the Gaussians coincide.

    Args:
        splats: A run's folder, or a splat file from any trainer.
        out: Its ending picks the format: .glb, .obj, .ply or .stl (no colour).
        faces: The most triangles to keep; a few thousand make a shape for collisions. Default: all.
        crop: `auto` keeps the captured subject or site, and two corners a box, as for `export`.
        level: Stand the scene upright, and centre it on what the cameras look at.
        scale: Multiply all lengths, after any crop. `gps` fits metres to the photos' tags, and with --level
            also up and north.
        dataset: Its cameras are the ones to look from. Default: those of the run.
        keep_location: Keep a georeferenced scene's frame, and print where on Earth the origin lies.
        device: Where to draw. `auto` takes a GPU if a trial render works on it.
        overwrite: Replace OUT if it exists.
    """
    from splat_densify.cli.progress import open_display
    from splat_densify.data.splats.export import check_destination, refuse_to_replace
    from splat_densify.data.splats.reading import splat_file
    from splat_densify.kernels.threads import reserve_cores
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.opening import open_splats, within_degree_3
    from splat_densify.present.trimming import Placement, Trimmed
    from splat_densify.train.device import choose_device

    try:
        from splat_densify.present.meshing.building import build_mesh
        from splat_densify.present.meshing.files import write_mesh
    except ImportError as error:
        raise InputError(
            f"Meshing needs the `mesh` extra ({error}). In this project's checkout, run:\n"
            '  pip install ".[mesh]"'
        ) from None

    ending, source = check_destination(out, overwrite, _ENDINGS), splat_file(splats)
    placement = Placement.typed(crop, level, scale, keep_location)
    if faces is not None and faces < _FEWEST_FACES:
        raise InputError(f"--faces is {faces}, but it must be {_FEWEST_FACES} or more.")
    refuse_to_replace(source, out)
    gaussians = within_degree_3(open_splats(source), source)
    if not (cameras := find_cameras(source, gaussians, dataset)):
        way_out = "Mesh the file that it was made from" if gaussians.levelled else "Give its --dataset"
        raise InputError(f"A mesh is made of what the cameras saw, and {source} has none. {way_out}.")
    scene = Trimmed(gaussians, cameras, source, placement, dataset)
    scene.finish(private=True)
    for remark in scene.remarks:
        say(remark)
    chosen, reason = choose_device(device)
    say(f"Meshing {len(gaussians):,} Gaussians from {len(cameras):,} cameras. {reason}")
    with open_display() as display, reserve_cores() if chosen.type == "cpu" else nullcontext():
        mesh = build_mesh(
            scene.splats, scene.cameras, chosen, region=scene.region, faces=faces, report=_shown_on(display)
        )
        size = write_mesh(out, ending, mesh, overwrite=overwrite)
    if faces and len(mesh.faces) > faces:
        warn(f"The surface has too many holes and pieces for {faces:,} triangles. A --crop leaves fewer.")
    if scene.splats.offset.any():
        say(f"Add {' '.join(map(str, scene.splats.offset.tolist()))} to a position for the dataset's.")
    say(f"Wrote {out}: {len(mesh.faces):,} triangles in {file_size(size)}.")


def _shown_on(display: Display) -> Report:
    from splat_densify.cli.progress import Status

    statuses: dict[str, Status] = {}

    def report(unit: str, done: int, count: int) -> None:
        if not done:
            statuses[unit] = Status(count, budget=None, unit=unit)
            return display.activity(_STAGES[unit])
        statuses[unit].reach(done, time.monotonic())
        display.progress(statuses[unit])

    return report
