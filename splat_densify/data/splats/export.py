"""Writing Gaussians in the formats that viewers load, and accounting for what that loses.

gsplat's exporter is not used: gsplat 1.4 lacks it, and it has no SPZ, drops rows without a count, and writes
a compressed PLY of SH degree 0 that PlayCanvas's reader refuses.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splat_densify.data.splats.arrays import FAINTEST_LOGIT, Splats
from splat_densify.data.splats.glb import encode_glb
from splat_densify.data.splats.location import without_location
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.ply import encode_ply
from splat_densify.data.splats.ply.compressed import encode_compressed_ply
from splat_densify.data.splats.sog import encode_sog
from splat_densify.data.splats.splat import encode_splat
from splat_densify.data.splats.spz import encode_spz
from splat_densify.errors import InputError
from splat_densify.files import already_there, atomic_write

Encoder = Callable[[BinaryIO, Splats, np.ndarray], Losses]
ENCODERS: dict[str, Encoder] = {
    ".splat": encode_splat,
    ".compressed.ply": encode_compressed_ply,
    ".spz": encode_spz,
    ".sog": encode_sog,
    ".glb": encode_glb,
    ".ply": encode_ply,
}


@dataclass(frozen=True)
class Exported:
    """`written` and the counts in `dropped`, by reason, add up to the input. `notes` name other losses."""

    written: int
    size: int
    dropped: dict[str, int]
    notes: tuple[str, ...]


def check_destination(path: Path, overwrite: bool, endings: Iterable[str] = ENCODERS) -> str:
    """The ending that selects the format of `path`, if a file can be written there."""
    ending = next((ending for ending in endings if path.name.lower().endswith(ending)), None)
    if ending is None:
        raise InputError(
            f"{path} names no format that can be written. End it in one of {', '.join(endings)}."
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise already_there(path)
    return ending


def refuse_to_replace(source: Path, path: Path) -> None:
    if path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the input, and the export may lose some of it. Choose another name.")


def export_splats(
    path: Path, splats: Splats, *, overwrite: bool = False, keep_location: bool = False
) -> Exported:
    """Write `splats` in the format that the ending of `path` names.

    Only a plain PLY says where on Earth a georeferenced scene lies, unless `keep_location` is set.
    """
    ending = check_destination(path, overwrite)
    shared = splats if keep_location or ending == ".ply" else without_location(splats)
    return export_with(ENCODERS[ending], path, shared, overwrite=overwrite)


def export_with(encode: Encoder, path: Path, splats: Splats, *, overwrite: bool = True) -> Exported:
    """Have `encode` write the visible Gaussians. `path` is replaced only if that ends well."""
    drawable = splats.drawable()
    visible = drawable & (splats.opacity_logits >= FAINTEST_LOGIT)
    dropped = {
        "not finite or without a rotation": int((~drawable).sum()),
        "too faint to be drawn": int((drawable & ~visible).sum()),
    }
    _count_left(path, splats, dropped)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, overwrite=overwrite) as file:
        losses = encode(file, splats, np.flatnonzero(visible))
        dropped = {reason: count for reason, count in (dropped | losses.dropped).items() if count}
        return Exported(_count_left(path, splats, dropped), file.tell(), dropped, losses.notes)


def _count_left(path: Path, splats: Splats, dropped: dict[str, int]) -> int:
    if left := len(splats) - sum(dropped.values()):
        return left
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
    raise InputError(f"No Gaussian is left to write to {path}: {reasons or 'the input holds none'}.")
