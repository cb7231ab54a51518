"""The .splat format of Kevin Kwok's WebGL viewer: 32 bytes a Gaussian, and no header."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.horizon import within_horizon
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.packing import (
    MAX_LOG_SCALE,
    base_colors,
    logits_of,
    opacity_column,
    sh0_of,
    to_bytes,
    unit_quats,
)
from splat_densify.errors import InputError

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])


def encode_splat(file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
    """The most visible come first, since viewers draw while they load."""
    losses = Losses(remarks=_lost_marks(splats))
    losses.degree(splats, 0)
    splats = within_horizon(splats, rows, losses)
    volumes = splats.log_scales[rows].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE).sum(axis=1)
    order = np.argsort(np.logaddexp(0, -splats.opacity_logits[rows]) - volumes, kind="stable")
    for block in splats.with_sh_degree(0).blocks(rows[order]):
        table = np.empty(len(block), _ROW)
        table["mean"] = block.means
        table["scale"] = np.exp(losses.clip(block.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE, "scale"))
        colors = losses.clip(base_colors(block), 0, 1, "colour")
        table["rgba"] = to_bytes(255 * np.hstack([colors, opacity_column(block)]))
        table["quat"] = to_bytes(128 + 128 * unit_quats(block.quats))
        file.write(table.tobytes())
    return losses


def read_splat(path: Path) -> Splats:
    size = path.stat().st_size
    if size % _ROW.itemsize:
        raise InputError(
            f"{path} has {size:,} bytes, but a .splat has {_ROW.itemsize} for each Gaussian. "
            "The file is cut short or of another kind; copy or export it again."
        )
    table = np.fromfile(path, _ROW)
    with np.errstate(all="ignore"):
        splats = Splats.joined(len(table), (_decode(table[part]) for part in block_slices(len(table))))
    # Nothing else tells this format from any other bytes.
    sound = splats.drawable() & (np.abs(np.linalg.norm(splats.quats, axis=1) - 1) < 0.05)
    if 2 * sound.sum() < len(splats):
        raise InputError(
            f"{path} is not a .splat file, or is damaged: most of its rows have no valid scale or rotation."
        )
    return splats


def _decode(table: np.ndarray) -> Splats:
    rgba, scales = table["rgba"] / 255, table["scale"]
    return Splats(
        means=table["mean"],
        quats=table["quat"] / 128 - 1,
        log_scales=np.where(scales == 0, -MAX_LOG_SCALE, np.log(scales)),
        opacity_logits=logits_of(rgba[:, 3]),
        sh0=sh0_of(rgba[:, :3]),
        shN=np.zeros((len(table), 0, 3)),
    )


def _lost_marks(splats: Splats) -> list[str]:
    notes = []
    if splats.offset.any():
        offset = tuple(splats.offset.tolist())
        notes.append(f"The format has no place for the offset: add {offset} to its positions.")
    if any(splats.background):
        notes.append(
            f"The format has no place for the background, {splats.background}: set it in the viewer. "
            "The other formats keep it."
        )
    if splats.antialiased:
        notes.append(
            "The format cannot mark a model as anti-aliased, so viewers will draw small Gaussians too "
            "strongly. .spz and .compressed.ply keep the mark."
        )
    return notes
