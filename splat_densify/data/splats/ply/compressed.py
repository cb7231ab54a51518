"""PlayCanvas's compressed PLY.

Chunks of 256 Gaussians with their ranges; then 16 bytes a Gaussian; then a byte an SH coefficient.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.horizon import within_horizon
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.packing import (
    CHUNK,
    MAX_LOG_SCALE,
    base_colors,
    from_smallest_three,
    logits_of,
    opacity_column,
    pack_bits,
    sh0_of,
    smallest_three,
    unpack_bits,
)
from splat_densify.data.splats.ply.chunks import chunked
from splat_densify.data.splats.ply.sh_codes import ShCoder, from_codes
from splat_densify.data.splats.ply.tables import (
    by_channel,
    by_coefficient,
    columns,
    ply_header,
    rest_names,
    sh_degree_of,
)
from splat_densify.errors import InputError

_BOUNDS = [
    [f"{end}_{name}" for end in ("min", "max") for name in names]
    for names in (("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b"))
]
_PACKED = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_VECTOR_BITS, _ROTATION_BITS, _COLOR_BITS = (11, 10, 11), (10, 10, 10), (8, 8, 8, 8)


def encode_compressed_ply(file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
    losses = Losses()
    splats = within_horizon(splats, rows, losses)
    degree, (rows, fillers) = losses.degree(splats, 3), chunked(splats, rows)
    coder = ShCoder(splats.select(rows[:: len(rows) // 50_000 + 1]).with_sh_degree(degree).shN)
    elements = (
        ("chunk", -(-len(rows) // CHUNK), "float", [name for names in _BOUNDS for name in names]),
        ("vertex", len(rows), "uint", _PACKED),
        ("sh", len(rows), "uchar", rest_names(degree)),
    )
    file.write(ply_header(splats, *elements))
    blocks = (
        _encode(splats.select(rows[part]).with_sh_degree(degree), fillers[part], coder, losses)
        for part in block_slices(len(rows))
    )
    for table in zip(*blocks, strict=True):
        file.writelines(part.tobytes() for part in table)
    return losses


def decode_compressed_ply(path: Path, elements: Mapping[str, np.ndarray]) -> Splats:
    """From the tables of a parsed file, by the names of their elements."""
    count = len(elements["vertex"])
    for name, needed in ("chunk", -(-count // CHUNK)), ("sh", count if "sh" in elements else 0):
        if (found := len(elements.get(name, ()))) != needed or "chunk" not in elements:
            raise InputError(
                f"{path} is a compressed PLY of {count:,} Gaussians, which needs {needed:,} `{name}` rows "
                f"but has {found:,}. Export it again."
            )
    chunks, sh = elements["chunk"], elements.get("sh", np.empty((count, 0)))
    bounds = [columns(path, chunks, names) for names in _BOUNDS[:2]]
    if "min_r" in (chunks.dtype.names or ()):
        bounds.append(columns(path, chunks, _BOUNDS[2]))
    else:  # Early files have no ranges of colour.
        bounds.append(np.tile([0, 0, 0, 1, 1, 1], (len(chunks), 1)))
    rest = rest_names(sh_degree_of(path, sh))

    places, colors = columns(path, elements["vertex"], _PACKED[::3], np.uint32).T
    # An invisible Gaussian in the place of the one before it only fills a chunk.
    real = np.flatnonzero((colors & 255 > 0) | (np.diff(places, prepend=~places[:1]) != 0))

    def decode(rows: np.ndarray) -> Splats:
        position, rotation, scale, color = columns(path, elements["vertex"][rows], _PACKED, np.uint32).T
        places, sizes, colors = (ranges[rows // CHUNK] for ranges in bounds)
        rgba = unpack_bits(color, _COLOR_BITS)
        return Splats(
            means=_within(places, unpack_bits(position, _VECTOR_BITS)),
            quats=from_smallest_three(rotation >> 30, 2 * unpack_bits(rotation, _ROTATION_BITS) - 1),
            log_scales=_within(sizes, unpack_bits(scale, _VECTOR_BITS)),
            opacity_logits=logits_of(rgba[:, 3]),
            sh0=sh0_of(_within(colors, rgba[:, :3])),
            shN=by_coefficient(from_codes(columns(path, sh[rows], rest, np.uint8))),
        )

    with np.errstate(all="ignore"):  # A damaged range leaves its chunk undrawable, which callers count.
        return Splats.joined(len(real), (decode(real[part]) for part in block_slices(len(real))))


def _encode(splats: Splats, fillers: np.ndarray, coder: ShCoder, losses: Losses) -> tuple[np.ndarray, ...]:
    """A block's rows of the three tables."""
    log_scales = losses.clip(splats.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE, "scale", ~fillers)
    ranges, (means, scales, colors) = zip(
        *map(_in_chunks, (splats.means, log_scales, base_colors(splats))), strict=True
    )
    largest, others = smallest_three(splats.quats)
    vertices = (
        pack_bits(means, _VECTOR_BITS),
        largest << 30 | pack_bits(0.5 + others / 2, _ROTATION_BITS),
        pack_bits(scales, _VECTOR_BITS),
        pack_bits(np.hstack([colors, opacity_column(splats) * ~fillers[:, None]]), _COLOR_BITS),
    )
    codes = coder.codes(losses.clip(splats.shN, -4, 4, "harmonics", ~fillers))
    return np.hstack(ranges).astype("<f4"), np.column_stack(vertices).astype("<u4"), by_channel(codes)


def _in_chunks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's minima and maxima, and where between them each value lies."""
    starts, chunk = np.arange(0, len(values), CHUNK), np.arange(len(values)) // CHUNK
    low, high = (end.reduceat(values, starts).astype(np.float64) for end in (np.minimum, np.maximum))
    return np.hstack([low, high]), (values - low[chunk]) / np.where(high > low, high - low, 1)[chunk]


def _within(ranges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    return ranges[:, :3] * (1 - fractions) + ranges[:, 3:] * fractions
