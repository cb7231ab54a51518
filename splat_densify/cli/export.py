"""`splat-densify export`."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from splat_densify.cli.console import file_size, say, warn
from splat_densify.errors import InputError

if TYPE_CHECKING:
    from numpy import ndarray

    from splat_densify.data.splats import Splats
    from splat_densify.present.cropping import Box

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
        level: Stand the scene upright, with -y as up, and centre it.
        dataset: Its cameras say what is up and what was captured. Default: those of the run.
        overwrite: Replace OUT if it exists.
    """
    from splat_densify.data.splats.export import ENCODERS, check_destination, export_with
    from splat_densify.data.splats.reading import read_splats, splat_file
    from splat_densify.present import cropping
    from splat_densify.present.cameras import find_cameras
    from splat_densify.present.opening import scene_name

    ending = check_destination(out, overwrite, [*ENCODERS, _PAGE])
    box = None if crop in (None, "auto") else _typed_box(str(crop))
    source = splat_file(splats)
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"{out} is the input, and the export may lose some of it. Choose another name.")
    gaussians = read_splats(source)
    count, automatic = len(gaussians), level or crop == "auto"
    if dataset and not (automatic or ending == _PAGE):
        raise InputError("--dataset serves --crop auto, --level and .html. Add one, or leave it out.")
    cameras = find_cameras(source, gaussians, dataset) if automatic or ending == _PAGE else []
    if automatic:
        if not gaussians.drawable().any():
            raise InputError(f"{source} holds no Gaussian that can be drawn.")
        subject = cropping.subject_box(gaussians, cameras)
        if level and not gaussians.levelled:
            if not cameras:
                raise InputError(f"--level needs cameras, and {source} has none. Give its --dataset.")
            gaussians, cameras, subject = cropping.level(gaussians, cameras, subject)
    if crop:
        gaussians = gaussians.select(_inside(gaussians, box) if box else _of_subject(gaussians, subject))
    if ending == _PAGE:
        from splat_densify.present.page import encode_page

        name = scene_name(source).removesuffix("/splats.ply")
        exported = export_with(partial(encode_page, cameras=cameras, name=name), out, gaussians)
    else:
        exported = export_with(ENCODERS[ending], out, gaussians)
    for reason, dropped in {"outside the crop": count - len(gaussians), **exported.dropped}.items():
        if dropped:
            warn(f"Dropped {dropped:,} of {count:,} Gaussians: {reason}.")
    for note in exported.notes:
        warn(note)
    say(
        f"Wrote {out}: {exported.written:,} Gaussians in {file_size(exported.size)}, "
        f"from {file_size(source.stat().st_size)}."
    )


def _typed_box(text: str) -> Box:
    import numpy as np

    from splat_densify.present.cropping import Box

    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != 6 or any(map(math.isnan, numbers)):
        raise InputError(
            f"--crop is {text!r}. Give auto, or two corners as six numbers: --crop=-1,-1,-1,1,1,1"
        )
    return Box(np.eye(3), *np.sort(np.reshape(numbers, (2, 3)), axis=0))


def _inside(splats: Splats, box: Box) -> ndarray:
    import numpy as np

    from splat_densify.present.framing import sample_positions

    inside = box.holds(splats)
    if not inside.any() and len(points := sample_positions(splats)):
        bulk = _as_flag(*np.quantile(points, (0.05, 0.95), axis=0))
        raise InputError(f"No Gaussian lies in the box of --crop. Most of them lie within {bulk}")
    return inside


def _of_subject(splats: Splats, box: Box) -> ndarray:
    if splats.levelled:  # Otherwise the box is not along the file's axes.
        say(f"Cropping as {_as_flag(box.low, box.high)}")
    inside = box.holds(splats)
    return solid if (solid := inside & box.dwarfs(splats)).any() else inside


def _as_flag(low: ndarray, high: ndarray) -> str:
    digits = max(0, 2 - math.floor(math.log10((high - low).max() or 1)))
    return "--crop=" + ",".join(f"{value:.{digits}f}" for value in (*low, *high))
