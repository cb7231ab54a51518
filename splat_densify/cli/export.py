"""`splat-densify export`."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import arg

from splat_densify.cli.console import file_size, say, warn
from splat_densify.errors import InputError

if TYPE_CHECKING:
    from splat_densify.data.dataset import Camera
    from splat_densify.data.splats.export import Encoder

_PAGE = ".html"
_Axes = Literal["rub", "rdf"] | None


def run(
    splats: Annotated[Path, arg(metavar="SPLATS")],
    out: Annotated[Path, arg(metavar="OUT")],
    /,
    crop: Annotated[str | None, arg(metavar="auto|X0,Y0,Z0,X1,Y1,Z1", help_behavior_hint="")] = None,
    level: bool = False,
    dataset: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None,
    overwrite: bool = False,
    max_mb: Annotated[float | None, arg(metavar="N", help_behavior_hint="")] = None,
    spz_axes: Annotated[_Axes, arg(help_behavior_hint="")] = None,
    source_axes: Annotated[_Axes, arg(help_behavior_hint="")] = None,
    clean: bool = False,
    keep_location: bool = False,
    scale: Annotated[str | None, arg(metavar="FACTOR|gps", help_behavior_hint="")] = None,
) -> None:
    """Convert Gaussians to a compact format or a web page, and crop, level, clean or scale them on the way.

    Args:
        splats: A run's folder, or a .ply, .sog, .spz, .glb or .splat file from any trainer.
        out: Its ending picks the format: .sog (smallest), .spz, .compressed.ply, .splat (base colour only),
            .glb (glTF), .ply (exact) or .html (a page that opens offline; needs the `viewer` extra).
        crop: `auto` keeps the captured subject or site. Two corners keep a box, in the coordinates of
            SPLATS or, with --level, in level ones.
        level: Stand the scene upright, with -y as up, and centre it on what the cameras look at.
        dataset: Its cameras say what is up and what was captured. Default: those of the run.
        overwrite: Replace OUT if it exists.
        max_mb: Write the best picture that fits into this many million bytes.
        spz_axes: The axes of an SPZ that is written. The default, rub, is what SPZ specifies; splat-transform
            3 needs rdf.
        source_axes: The axes of an SPZ that is read. Give rdf if it comes out upside down.
        clean: Remove the floaters and fog that the photos can do without, and calm colours that none saw.
        keep_location: Say where on Earth a georeferenced scene lies. Otherwise only a .ply does.
            With --scale gps and --level, record the latitude and longitude of the origin.
        scale: Multiply all lengths, after any crop. `gps` fits metres to the photos' tags, and with --level
            also up and north.
    """
    from splat_densify.data.splats.export import ENCODERS, check_destination, export_with, refuse_to_replace
    from splat_densify.data.splats.reading import read_splats, splat_file
    from splat_densify.present.cameras import find_cameras, find_photos
    from splat_densify.present.trimming import Placement, Trimmed

    ending = check_destination(out, overwrite, [*ENCODERS, _PAGE])
    placement = Placement.typed(crop, level, scale, keep_location)
    if max_mb is not None and not 0 < max_mb < math.inf:
        raise InputError(f"--max-mb is {max_mb:g}. Give a number above 0.")
    if spz_axes and ending != ".spz":
        raise InputError(
            f"--spz-axes is for writing an SPZ, which {out} is not. For reading one, give --source-axes."
        )
    if keep_location and ending == _PAGE:
        raise InputError("A web page has coordinates of its own, and no location. Leave out --keep-location.")
    source = splat_file(splats)
    refuse_to_replace(source, out)
    gaussians = read_splats(source, source_axes)
    count, cameras = len(gaussians), find_cameras(source, gaussians, dataset)
    photos = find_photos(source, gaussians, dataset) if clean else None
    trimmed = Trimmed(gaussians, cameras, source, placement, dataset)
    trimmed.cut(photos)
    trimmed.finish(private=ending not in (".ply", _PAGE))  # A page is centred on its first view.
    gaussians, cameras = trimmed.splats, list(trimmed.cameras)
    for remark in trimmed.remarks:
        say(remark)
    encode = _encoder(ending, source, cameras, spz_axes)
    if max_mb is not None:
        from splat_densify.present.sizing.fitting import Limit
        from splat_densify.train.device import choose_device

        encode = Limit(int(1e6 * max_mb), ending, encode, cameras, choose_device("auto")[0])
    exported = export_with(encode, out, gaussians, overwrite=overwrite)
    for reason, dropped in (trimmed.dropped | exported.dropped).items():
        if dropped:
            warn(f"Dropped {dropped:,} of {count:,} Gaussians: {reason}.")
    for note in exported.notes:
        warn(note)
    say(
        f"Wrote {out}: {exported.written:,} Gaussians in {file_size(exported.size)}, "
        f"from {file_size(source.stat().st_size)}."
    )


def _encoder(ending: str, source: Path, cameras: list[Camera], spz_axes: _Axes) -> Encoder:
    from splat_densify.data.splats.export import ENCODERS
    from splat_densify.data.splats.spz import encode_spz
    from splat_densify.present.opening import scene_name

    if ending == _PAGE:
        from splat_densify.present.page import encode_page

        return partial(encode_page, cameras=cameras, name=scene_name(source).removesuffix("/splats.ply"))
    if ending == ".sog" and cameras:
        from splat_densify.present.sizing.studio import encode_seen_sog

        return partial(encode_seen_sog, cameras=cameras)
    return partial(encode_spz, axes=spz_axes) if spz_axes else ENCODERS[ending]
