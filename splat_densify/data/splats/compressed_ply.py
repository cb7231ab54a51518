"""PlayCanvas's compressed PLY."""

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.encoded import Encoded
from splat_densify.data.splats.packing import (
    CHUNK,
    MAX_LOG_SCALE,
    base_colors,
    opacity_column,
    pack_bits,
    smallest_three,
    spatial_order,
    to_bytes,
)
from splat_densify.data.splats.ply_comments import comments_for

_CHUNK_RANGES = (("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b"))


def encode_compressed_ply(splats: Splats) -> Encoded:
    """Chunks of 256 Gaussians with their ranges; then 16 bytes a Gaussian; then a byte an SH coefficient."""
    encoded = Encoded()
    splats = encoded.limit_degree(splats, 3).select(spatial_order(splats.means))
    log_scales = encoded.clip(splats.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE, "scale")
    ranges, (means, scales, colors) = zip(
        *map(_in_chunks, (splats.means, log_scales, base_colors(splats))), strict=True
    )
    largest, others = smallest_three(splats.quats)
    vertices = {
        "position": pack_bits(means, (11, 10, 11)),
        "rotation": largest << 30 | pack_bits(0.5 + others / 2, (10, 10, 10)),
        "scale": pack_bits(scales, (11, 10, 11)),
        "color": pack_bits(np.hstack([colors, opacity_column(splats)]), (8, 8, 8, 8)),
    }
    rest = encoded.clip(splats.shN, -4, 4, "harmonics").transpose(0, 2, 1).reshape(len(splats), -1)
    # Zero lies midway between two codes. Taking them in turn lets overlapping Gaussians cancel the error.
    codes = 127.5 + 32 * rest
    codes[::2][rest[::2] == 0] = 127
    bounds = [f"{end}_{name}" for names in _CHUNK_RANGES for end in ("min", "max") for name in names]
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {c}" for c in comments_for(splats))]
    header += [f"element chunk {len(ranges[0])}", *(f"property float {name}" for name in bounds)]
    header += [f"element vertex {len(splats)}", *(f"property uint packed_{name}" for name in vertices)]
    if rest.size:
        header += [f"element sh {len(splats)}", *(f"property uchar f_rest_{i}" for i in range(rest.shape[1]))]
    tables = (
        np.hstack(ranges).astype("<f4"),
        np.column_stack([*vertices.values()]).astype("<u4"),
        to_bytes(codes),
    )
    encoded.data = "\n".join([*header, "end_header\n"]).encode() + b"".join(
        table.tobytes() for table in tables
    )
    return encoded


def _in_chunks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's minima and maxima, and where between them each value lies."""
    starts, chunk = np.arange(0, len(values), CHUNK), np.arange(len(values)) // CHUNK
    low, high = (end.reduceat(values, starts).astype(np.float64) for end in (np.minimum, np.maximum))
    return np.hstack([low, high]), (values - low[chunk]) / np.where(high > low, high - low, 1)[chunk]
