"""`splat-densify export`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from splat_densify.cli.console import file_size, say, warn
from splat_densify.errors import InputError

_PAGE = ".html"


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    out: Annotated[Path, arg(metavar="OUT")],
    /,
    crop: Annotated[str | None, arg(metavar="auto|X0,Y0,Z0,X1,Y1,Z1", help_behavior_hint="")] = None,
    level: bool = False,
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    overwrite: bool = False,
) -> None:
    """Convert Gaussians to a compact format or a web page, and crop or level them on the way.

    Args:
        splats: A run's folder, or a .ply, .spz or .splat file from any trainer.
        out: Its ending picks the format: .spz (smallest), .compressed.ply, .splat (base colour only), .ply
            (exact) or .html (a page that opens offline; needs the `viewer` extra).
        crop: `auto` keeps the captured subject or site. Two corners keep a box, in the coordinates of OUT.
        level: Stand the scene upright, with -y as up, and centre it on what the cameras look at.
        dataset: Its cameras say what is up and what was captured. Default: those of the run.
        overwrite: Replace OUT if it exists.
    """
    from splat_densify.data.splats.export import ENCODERS, check_destination, export_with
    from splat_densify.data.splats.reading import read_splats, splat_file
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.cropping import Box
    from splat_densify.present.opening import scene_name
    from splat_densify.present.trimming import trim

    ending = check_destination(out, overwrite, [*ENCODERS, _PAGE])
    box: Box | Literal["auto"] | None = (
        None if crop is None else "auto" if crop == "auto" else Box.typed(crop)
    )
    source = splat_file(splats)
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"{out} is the input, and the export may lose some of it. Choose another name.")
    gaussians = read_splats(source)
    count, cameras = len(gaussians), find_cameras(source, gaussians, dataset)
    trimmed = trim(gaussians, cameras, source, crop=box, level=level)
    gaussians, cameras = trimmed.splats, list(trimmed.cameras)
    if trimmed.box:
        say(f"Cropping as {trimmed.box.flag()}")
    if ending == _PAGE:
        from splat_densify.present.page import encode_page

        name = scene_name(source).removesuffix("/splats.ply")
        exported = export_with(partial(encode_page, cameras=cameras, name=name), out, gaussians)
    else:
        exported = export_with(ENCODERS[ending], out, gaussians)
    for reason, dropped in (trimmed.dropped | exported.dropped).items():
        if dropped:
            warn(f"Dropped {dropped:,} of {count:,} Gaussians: {reason}.")
    for note in exported.notes:
        warn(note)
    say(
        f"Wrote {out}: {exported.written:,} Gaussians in {file_size(exported.size)}, "
        f"from {file_size(source.stat().st_size)}."
    )
