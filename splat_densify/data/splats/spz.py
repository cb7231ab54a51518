"""Niantic's SPZ: how its bytes stand for Gaussians. `spz_container` packs and unpacks those bytes."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.comments import comments_for, with_comments
from splat_densify.data.splats.harmonics import turning
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.moving import moved
from splat_densify.data.splats.packing import (
    from_smallest_three,
    last_component,
    logits_of,
    opacity_column,
    pack_bits,
    smallest_three,
    spatial_order,
    to_bytes,
    unpack_bits,
)
from splat_densify.data.splats.spz_container import Contents, Header, pack, unpack

_SH_STEP = 4  # in 128ths: 6 bits, where Niantic's default of 4 or 5 rounds most small coefficients away
_COLOR_SCALE = 0.15
# SPZ's axes are right, up, back: COLMAP's with y and z negated. Harmonics odd in (y, z) change sign.
_AXES = "RUB"
_AXIS_SIGNS = np.array([1, -1, -1], np.float32)
_SH_SIGNS = turning(np.diag(_AXIS_SIGNS), 4).diagonal().astype(np.float32)[:, None]
_DIRECTIONS = dict(zip("RDFLUB", [*np.eye(3), *-np.eye(3)], strict=True))  # in COLMAP's axes


def encode_spz(file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
    """Version 3, which more viewers read than version 4."""
    losses = Losses()
    if splats.offset.any():
        offset = tuple(splats.offset.tolist())
        losses.remarks.append(f"Other tools do not read the offset in an SPZ: add {offset} to its positions.")
    reach = np.abs(splats.means[rows]).max(axis=1).astype(np.float64)
    fraction_bits = _fraction_bits(reach)
    fits = reach * 2**fraction_bits < 2**23 - 1
    losses.dropped["too far out for 24-bit positions"] = int((~fits).sum())
    if fits.any():
        rows = rows[fits]
        header = Header(3, len(rows), losses.degree(splats, 3), fraction_bits, splats.antialiased)
        blocks = splats.blocks(rows[spatial_order(splats.means[rows])])
        streams = zip(*(_encode(block, header, losses) for block in blocks), strict=True)
        pack(file, header, (part for stream in streams for part in stream), comments_for(splats))
    return losses


def read_spz(path: Path) -> Splats:
    """Versions 2 to 4."""
    contents = unpack(path)
    count, axes = contents.header.gaussians, contents.axes
    splats = Splats.joined(count, (_decode(contents, part) for part in block_slices(count)))
    if axes not in (None, _AXES):
        to_colmap = np.column_stack([_DIRECTIONS[letter] for letter in axes])
        splats = moved(splats, to_colmap * _AXIS_SIGNS)  # `_decode` has applied the usual signs
    return with_comments(splats, path, contents.comments)


def _encode(splats: Splats, header: Header, losses: Losses) -> tuple[np.ndarray, ...]:
    positions = np.round(splats.means * _AXIS_SIGNS * 2**header.fraction_bits).astype("<i4")
    largest, others = smallest_three(np.hstack([splats.quats[:, 1:] * _AXIS_SIGNS, splats.quats[:, :1]]))
    signed = (others < 0) * 512 + np.round(511 * np.abs(others))
    rest = losses.clip(splats.with_sh_degree(header.degree).shN, -1, 1, "harmonics")
    return (
        positions.view(np.uint8).reshape(-1, 4)[:, :3],
        to_bytes(255 * opacity_column(splats)),
        to_bytes(255 * losses.clip(0.5 + _COLOR_SCALE * splats.sh0, 0, 1, "colour")),
        to_bytes(16 * (10 + losses.clip(splats.log_scales, -10, 255 / 16 - 10, "scale"))),
        (largest << 30 | pack_bits(signed / 1023, (10, 10, 10))).astype("<u4"),
        to_bytes(128 + _SH_STEP * np.round(128 * rest * _SH_SIGNS[: rest.shape[1]] / _SH_STEP)),
    )


def _decode(contents: Contents, rows: slice) -> Splats:
    header = contents.header
    positions, alphas, colors, scales, rotations, rest = (stream[rows] for stream in contents.streams)
    unsigned = positions.reshape(-1, 3, 3) @ np.array([1, 2**8, 2**16])
    if header.version == 2:
        xyz = rotations / 127.5 - 1
        xyzw = np.column_stack([xyz, last_component(xyz)])
    else:
        words = rotations.view("<u4")[:, 0]
        fields = unpack_bits(words, (1, 9) * 3)
        xyzw = from_smallest_three(words >> 30, (1 - 2 * fields[:, ::2]) * fields[:, 1::2])
    higher = rest.shape[1] // 3
    return Splats(
        means=((unsigned ^ 2**23) - 2**23) / 2**header.fraction_bits * _AXIS_SIGNS,
        quats=np.hstack([xyzw[:, 3:], xyzw[:, :3] * _AXIS_SIGNS]),
        log_scales=scales / 16 - 10,
        opacity_logits=logits_of(alphas[:, 0] / 255),
        sh0=(colors[:, None] / 255 - 0.5) / _COLOR_SCALE,
        shN=(rest.reshape(len(rest), higher, 3) / np.float32(128) - 1) * _SH_SIGNS[:higher],
        antialiased=header.antialiased,
    )


def _fraction_bits(reach: np.ndarray) -> int:
    """The most fraction bits that still hold the positions. Far strays are given up to keep precision."""
    needed = min(reach.max(), 256 * np.quantile(reach, 0.9) or math.inf)
    return min(max(23 - math.frexp(needed * 1.001)[1], 0), 23)
