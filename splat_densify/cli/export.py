"""`splat-densify export`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from splat_densify.cli.console import file_size, say, warn
from splat_densify.errors import InputError


def run(
    splats: Annotated[Path, arg(metavar="SPLATS.ply")],
    out: Annotated[Path, arg(metavar="OUT")],
    /,
    overwrite: bool = False,
) -> None:
    """Convert a splat file to a compact format for viewers and the web.

    Args:
        splats: Gaussians from this trainer or another.
        out: Its ending picks the format: .spz (smallest), .compressed.ply or .splat (base colour only).
        overwrite: Replace OUT if it exists.
    """
    from splat_densify.data.splats.export import check_destination, export_splats
    from splat_densify.data.splats.ply import read_ply

    check_destination(out, overwrite)
    gaussians = read_ply(splats)
    if out.exists() and out.samefile(splats):
        raise InputError(f"{out} is the input, and the export loses precision. Choose another name.")
    exported = export_splats(out, gaussians, overwrite=overwrite)
    for reason, count in exported.dropped.items():
        warn(f"Dropped {count:,} of {len(gaussians):,} Gaussians: {reason}.")
    for note in exported.notes:
        warn(note)
    say(
        f"Wrote {out}: {exported.written:,} Gaussians in {file_size(exported.size)}, "
        f"from {file_size(splats.stat().st_size)}."
    )
