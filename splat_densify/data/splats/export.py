"""Writing Gaussians in the compact formats that viewers load, and accounting for what that loses.

gsplat's exporter is not used: gsplat 1.4 lacks it, and it has no SPZ, drops rows without a count, and writes
a compressed PLY of SH degree 0 that PlayCanvas's reader refuses.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import FAINTEST_LOGIT, Splats
from splat_densify.data.splats.compressed_ply import encode_compressed_ply
from splat_densify.data.splats.encoded import Encoded
from splat_densify.data.splats.splat import encode_splat
from splat_densify.data.splats.spz import encode_spz
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

_ENCODERS = {".splat": encode_splat, ".compressed.ply": encode_compressed_ply, ".spz": encode_spz}


@dataclass(frozen=True)
class Exported:
    """`written` and the counts in `dropped`, by reason, add up to the input. `notes` name other losses."""

    written: int
    size: int
    dropped: dict[str, int]
    notes: tuple[str, ...]


def check_destination(path: Path, overwrite: bool) -> str:
    """The ending that selects the format of `path`, if a file can be written there."""
    ending = next((ending for ending in _ENCODERS if path.name.lower().endswith(ending)), None)
    if ending is None:
        raise InputError(f"{path} names no export format. End it in one of {', '.join(_ENCODERS)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return ending


def export_splats(path: Path, splats: Splats, *, overwrite: bool = False) -> Exported:
    """Write `splats` in the format that the ending of `path` names."""
    encode = _ENCODERS[check_destination(path, overwrite)]
    drawable = splats.drawable()
    visible = drawable & (splats.opacity_logits >= FAINTEST_LOGIT)
    dropped = {
        "not finite or without a rotation": int((~drawable).sum()),
        "too faint to be drawn": int((drawable & ~visible).sum()),
    }
    encoded = encode(_without_empty_bands(splats.select(visible))) if visible.any() else Encoded(b"")
    dropped = {reason: count for reason, count in (dropped | encoded.dropped).items() if count}
    written = len(splats) - sum(dropped.values())
    if not written:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        raise InputError(f"No Gaussian is left to write to {path}: {reasons or 'the input holds none'}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(encoded.data)
    return Exported(written, len(encoded.data), dropped, tuple(encoded.notes))


def _without_empty_bands(splats: Splats) -> Splats:
    """A PLY pads a model of a lower degree with zeros, which a compact file need not carry."""
    used = np.flatnonzero(splats.shN.any(axis=(0, 2)))
    return splats.with_sh_degree(math.isqrt(used[-1] + 1) if len(used) else 0)
