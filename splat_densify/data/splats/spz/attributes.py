"""Niantic's SPZ: how its bytes stand for Gaussians. `container` packs and unpacks those bytes."""

import math
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.comments import comments_for, with_comments
from splat_densify.data.splats.harmonics import turning
from splat_densify.data.splats.horizon import within_horizon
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
from splat_densify.data.splats.spz.container import Contents, Header, pack, unpack

SpzAxes = Literal["rub", "rdf"]
"""Where x, y and z point: right, up and back as SPZ specifies, or right, down and forward as in a PLY."""

_SH_STEP = 4  # in 128ths: 6 bits, where Niantic's default of 4 or 5 rounds most small coefficients away
_COLOR_SCALE = 0.15
# SPZ's own axes are right, up, back: COLMAP's with y and z negated. Harmonics odd in (y, z) change sign.
_AXIS_SIGNS = {"RUB": np.array([1, -1, -1], np.float32), "RDF": np.ones(3, np.float32)}
_SH_SIGNS = {
    axes: turning(np.diag(signs), 4).diagonal().astype(np.float32)[:, None]
    for axes, signs in _AXIS_SIGNS.items()
}
_DIRECTIONS = dict(zip("RDFLUB", [*np.eye(3), *-np.eye(3)], strict=True))  # in COLMAP's axes


def encode_spz(file: BinaryIO, splats: Splats, rows: np.ndarray, axes: SpzAxes = "rub") -> Losses:
    """Version 3, which more viewers read than version 4. Axes other than SPZ's own are named in the file."""
    losses = Losses()
    if splats.offset.any():
        offset = tuple(splats.offset.tolist())
        losses.remarks.append(f"Other tools do not read the offset in an SPZ: add {offset} to its positions.")
    splats = within_horizon(splats, rows, losses)
    reach = np.abs(splats.means[rows]).max(axis=1).astype(np.float64)
    fraction_bits = min(max(23 - math.frexp(reach.max() * 1.001)[1], 0), 23)  # the most that hold them all
    fits = reach * 2**fraction_bits < 2**23 - 1
    losses.dropped["too far out for 24-bit positions"] = int((~fits).sum())
    if fits.any():
        rows = rows[fits]
        header = Header(3, len(rows), losses.degree(splats, 3), fraction_bits, splats.antialiased)
        blocks = splats.blocks(rows[spatial_order(splats.means[rows])])
        streams = zip(*(_encode(block, header, axes.upper(), losses) for block in blocks), strict=True)
        parts = (part for stream in streams for part in stream)
        pack(file, header, parts, comments_for(splats), None if axes == "rub" else axes.upper())
    return losses


def read_spz(path: Path, axes: SpzAxes = "rub") -> Splats:
    """Versions 2 to 4. `axes` are those of a file that does not name its own."""
    contents = unpack(path)
    count, stored = contents.header.gaussians, contents.axes or axes.upper()
    direct = stored if stored in _AXIS_SIGNS else "RDF"
    splats = Splats.joined(count, (_decode(contents, part, direct) for part in block_slices(count)))
    if stored != direct:
        splats = moved(splats, np.column_stack([_DIRECTIONS[letter] for letter in stored]))
    return with_comments(splats, path, contents.comments)


def _encode(splats: Splats, header: Header, axes: str, losses: Losses) -> tuple[np.ndarray, ...]:
    signs, sh_signs = _AXIS_SIGNS[axes], _SH_SIGNS[axes]
    positions = np.round(splats.means * signs * 2**header.fraction_bits).astype("<i4")
    largest, others = smallest_three(np.hstack([splats.quats[:, 1:] * signs, splats.quats[:, :1]]))
    signed = (others < 0) * 512 + np.round(511 * np.abs(others))
    rest = losses.clip(splats.with_sh_degree(header.degree).shN, -1, 1, "harmonics")
    return (
        positions.view(np.uint8).reshape(-1, 4)[:, :3],
        to_bytes(255 * opacity_column(splats)),
        to_bytes(255 * losses.clip(0.5 + _COLOR_SCALE * splats.sh0, 0, 1, "colour")),
        to_bytes(16 * (10 + losses.clip(splats.log_scales, -10, 255 / 16 - 10, "scale"))),
        (largest << 30 | pack_bits(signed / 1023, (10, 10, 10))).astype("<u4"),
        to_bytes(128 + _SH_STEP * np.round(128 * rest * sh_signs[: rest.shape[1]] / _SH_STEP)),
    )


def _decode(contents: Contents, rows: slice, axes: str) -> Splats:
    header, signs, sh_signs = contents.header, _AXIS_SIGNS[axes], _SH_SIGNS[axes]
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
        means=((unsigned ^ 2**23) - 2**23) / 2**header.fraction_bits * signs,
        quats=np.hstack([xyzw[:, 3:], xyzw[:, :3] * signs]),
        log_scales=scales / 16 - 10,
        opacity_logits=logits_of(alphas[:, 0] / 255),
        sh0=(colors[:, None] / 255 - 0.5) / _COLOR_SCALE,
        shN=(rest.reshape(len(rest), higher, 3) / np.float32(128) - 1) * sh_signs[:higher],
        antialiased=header.antialiased,
    )
