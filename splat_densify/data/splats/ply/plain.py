"""Splat PLY files, in the layout of the original 3D Gaussian Splatting (Kerbl et al., 2023).

This module and `parsing` are the only ones that import plyfile, which is licensed under the GPL.
"""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from plyfile import PlyData

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.comments import with_comments
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.ply.compressed import decode_compressed_ply
from splat_densify.data.splats.ply.parsing import parse_ply
from splat_densify.data.splats.ply.tables import (
    by_channel,
    by_coefficient,
    columns,
    ply_header,
    rest_names,
    sh_degree_of,
)
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

_MEANS = ("x", "y", "z")
_NORMALS = ("nx", "ny", "nz")
_SH0 = ("f_dc_0", "f_dc_1", "f_dc_2")
_SCALES = ("scale_0", "scale_1", "scale_2")
_QUATS = ("rot_0", "rot_1", "rot_2", "rot_3")


def write_ply(path: Path, splats: Splats) -> None:
    """Write 62 floats a Gaussian. Lower SH degrees are padded with zeros: many viewers expect degree 3."""
    with atomic_write(Path(path)) as file:
        encode_ply(file, splats, np.arange(len(splats)))


def encode_ply(file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
    degree = max(splats.sh_degree, 3)
    names = (*_MEANS, *_NORMALS, *_SH0, *rest_names(degree), "opacity", *_SCALES, *_QUATS)
    file.write(ply_header(splats, ("vertex", len(rows), "float", names)))
    for block in splats.blocks(rows):
        table = (
            block.means,
            np.zeros_like(block.means),
            block.sh0[:, 0],
            by_channel(block.with_sh_degree(degree).shN),
            block.opacity_logits[:, None],
            block.log_scales,
            block.quats,
        )
        file.write(np.hstack(table, dtype="<f4").tobytes())
    return Losses()


def read_ply(path: Path) -> Splats:
    """Read a splat PLY from any tool: binary, ASCII or compressed, of any SH degree and property order."""
    ply = parse_ply(Path(path))
    if "vertex" in ply and "packed_position" in ply["vertex"]:
        splats = decode_compressed_ply(path, {element.name: element.data for element in ply})
    else:
        splats = _decode(path, _splat_vertices(path, ply))
    comments = [*ply.comments, *(comment for element in ply for comment in element.comments)]
    return with_comments(splats, path, comments)


def _decode(path: Path, vertices: np.ndarray) -> Splats:
    rest = rest_names(sh_degree_of(path, vertices))

    def decode(rows: np.ndarray) -> Splats:
        return Splats(
            means=columns(path, rows, _MEANS),
            quats=columns(path, rows, _QUATS),
            log_scales=columns(path, rows, _SCALES),
            opacity_logits=columns(path, rows, ["opacity"])[:, 0],
            sh0=columns(path, rows, _SH0)[:, None],
            shN=by_coefficient(columns(path, rows, rest)),
        )

    return Splats.joined(len(vertices), (decode(vertices[part]) for part in block_slices(len(vertices))))


def _splat_vertices(path: Path, ply: PlyData) -> np.ndarray:
    """The vertex table, or an error that says what kind of PLY this is instead."""
    names = {prop.name for prop in ply["vertex"].properties} if "vertex" in ply else set()
    if not names:
        raise InputError(f"{path} has no vertices, so it holds no Gaussians. Give a splat PLY.")
    if names.isdisjoint(_SCALES + _QUATS):
        kind = "a mesh" if "face" in ply and ply["face"].count else "a plain point cloud"
        raise InputError(
            f"{path} is {kind}: it has no scales or rotations. Give a splat PLY, such as a run's splats.ply."
        )
    if set(_SCALES) - names == {"scale_2"}:
        raise InputError(f"{path} holds 2D Gaussians (two scales each). Only 3D Gaussians can be read.")
    if "opacity_linear" in names and "opacity" not in names:
        raise InputError(
            f"{path} holds opacities that may exceed 1, as splat-transform's decimation leaves them. "
            "Write it again with that tool's --ply-logit-opacity."
        )
    return ply["vertex"].data
