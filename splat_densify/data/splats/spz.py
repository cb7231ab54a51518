"""Niantic's SPZ."""

import gzip
import math
import struct

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.encoded import Encoded
from splat_densify.data.splats.packing import (
    opacity_column,
    pack_bits,
    smallest_three,
    spatial_order,
    to_bytes,
)

_ANTIALIASED_FLAG = 1
_SH_STEP = 4  # in 128ths: 6 bits, where Niantic's default of 4 or 5 rounds most small coefficients away
# SPZ's axes are right, up, back: COLMAP's with y and z negated. Harmonics odd in (y, z) change sign.
_AXIS_SIGNS = np.array([1, -1, -1], np.float32)
_SH_SIGNS = np.array([-1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1], np.float32)[:, None]


def encode_spz(splats: Splats) -> Encoded:
    """Version 3: one gzip stream with a header, then each attribute of all Gaussians in turn."""
    encoded = Encoded()
    encoded.note_offset(splats)
    reach = np.abs(splats.means).max(axis=1).astype(np.float64)
    fraction_bits = _fraction_bits(reach)
    fits = reach * 2**fraction_bits < 2**23 - 1
    encoded.dropped["too far out for 24-bit positions"] = int((~fits).sum())
    if not fits.any():
        return encoded
    splats = encoded.limit_degree(splats, 3).select(np.flatnonzero(fits)[spatial_order(splats.means[fits])])
    positions = np.round(splats.means * _AXIS_SIGNS * 2**fraction_bits).astype("<i4")
    largest, others = smallest_three(np.hstack([splats.quats[:, 1:] * _AXIS_SIGNS, splats.quats[:, :1]]))
    signed = (others < 0) * 512 + np.round(511 * np.abs(others))
    rest = encoded.clip(splats.shN, -1, 1, "harmonics") * _SH_SIGNS[: splats.shN.shape[1]]
    streams = (
        positions.view(np.uint8).reshape(-1, 4)[:, :3],
        to_bytes(255 * opacity_column(splats)),
        to_bytes(255 * encoded.clip(0.5 + 0.15 * splats.sh0, 0, 1, "colour")),
        to_bytes(16 * (10 + encoded.clip(splats.log_scales, -10, 255 / 16 - 10, "scale"))),
        (largest << 30 | pack_bits(signed / 1023, (10, 10, 10))).astype("<u4"),
        to_bytes(128 + _SH_STEP * np.round(128 * rest / _SH_STEP)),
    )
    flags = _ANTIALIASED_FLAG if splats.antialiased else 0
    header = struct.pack("<4sIIBBBx", b"NGSP", 3, len(splats), splats.sh_degree, fraction_bits, flags)
    encoded.data = gzip.compress(
        header + b"".join(part.tobytes() for part in streams), compresslevel=6, mtime=0
    )
    return encoded


def _fraction_bits(reach: np.ndarray) -> int:
    """The most fraction bits that still hold the positions. Far strays are given up to keep precision."""
    needed = min(reach.max(), 256 * np.quantile(reach, 0.9) or math.inf)
    return min(max(23 - math.frexp(needed * 1.001)[1], 0), 23)
