"""Splat PLY files, in the layout of the original 3D Gaussian Splatting (Kerbl et al., 2023).

This module and `ply_parsing` are the only ones that import plyfile, which is licensed under the GPL.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.ply_comments import (
    comments_for,
    read_antialiased,
    read_background,
    read_offset,
)
from splat_densify.data.splats.ply_parsing import parse_ply
from splat_densify.errors import InputError
from splat_densify.files import atomic_write

_MEANS = ("x", "y", "z")
_NORMALS = ("nx", "ny", "nz")
_SH0 = ("f_dc_0", "f_dc_1", "f_dc_2")
_SCALES = ("scale_0", "scale_1", "scale_2")
_QUATS = ("rot_0", "rot_1", "rot_2", "rot_3")


def write_ply(path: Path, splats: Splats) -> None:
    """Write 62 floats a Gaussian. Lower SH degrees are padded with zeros: many viewers expect degree 3."""
    splats = splats.with_sh_degree(max(splats.sh_degree, 3))
    rest = _rest_names(3 * splats.shN.shape[1])
    columns = {
        _MEANS: splats.means,
        _NORMALS: np.zeros_like(splats.means),
        _SH0: splats.sh0[:, 0],
        rest: splats.shN.transpose(0, 2, 1).reshape(len(splats), len(rest)),  # all red, all green, all blue
        ("opacity",): splats.opacity_logits[:, None],
        _SCALES: splats.log_scales,
        _QUATS: splats.quats,
    }
    table = np.ascontiguousarray(np.concatenate(list(columns.values()), axis=1))
    vertices = table.view([(name, "f4") for names in columns for name in names])[:, 0]
    ply = PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<", comments=comments_for(splats))
    with atomic_write(Path(path)) as file:
        ply.write(file)


def read_ply(path: Path) -> Splats:
    """Read a splat PLY from any tool: binary or ASCII, any SH degree, property order and float width."""
    ply = parse_ply(Path(path))
    vertices = _splat_vertices(path, ply)
    names = vertices.dtype.names or ()
    count = sum(name.startswith("f_rest_") for name in names)
    if count != 3 * (math.isqrt(count // 3 + 1) ** 2 - 1):
        raise InputError(
            f"{path} has {count} f_rest properties, which fits no SH degree (0, 9, 24, 45, 72, ... do). "
            "Export it again as a standard 3D Gaussian Splatting PLY."
        )
    comments = [*ply.comments, *(comment for element in ply for comment in element.comments)]
    rest = _columns(path, vertices, _rest_names(count))
    return Splats(
        means=_columns(path, vertices, _MEANS),
        quats=_columns(path, vertices, _QUATS),
        log_scales=_columns(path, vertices, _SCALES),
        opacity_logits=_columns(path, vertices, ["opacity"])[:, 0],
        sh0=_columns(path, vertices, _SH0)[:, None],
        shN=rest.reshape(len(vertices), 3, count // 3).transpose(0, 2, 1),
        offset=read_offset(path, comments),
        antialiased=read_antialiased(comments),
        background=read_background(path, comments),
    )


def _rest_names(count: int) -> tuple[str, ...]:
    return tuple(f"f_rest_{index}" for index in range(count))


def _splat_vertices(path: Path, ply: PlyData) -> np.ndarray:
    """The vertex table, or an error that says what kind of PLY this is instead."""
    names = {prop.name for prop in ply["vertex"].properties} if "vertex" in ply else set()
    if "packed_position" in names:
        raise InputError(
            f"{path} is a compressed PLY. Give the plain PLY that it was made from, or unpack it with "
            "`npx @playcanvas/splat-transform IN.compressed.ply OUT.ply`."
        )
    if not names:
        raise InputError(f"{path} has no vertices, so it holds no Gaussians. Give a splat PLY.")
    if names.isdisjoint(_SCALES + _QUATS):
        kind = "a mesh" if "face" in ply and ply["face"].count else "a plain point cloud"
        raise InputError(
            f"{path} is {kind}: it has no scales or rotations. Give a splat PLY, such as a run's splats.ply."
        )
    if set(_SCALES) - names == {"scale_2"}:
        raise InputError(f"{path} holds 2D Gaussians (two scales each). Only 3D Gaussians can be read.")
    return ply["vertex"].data


def _columns(path: Path, vertices: np.ndarray, names: Sequence[str]) -> np.ndarray:
    if missing := [name for name in names if name not in (vertices.dtype.names or ())]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. Export it again as a standard 3D Gaussian Splatting PLY."
        )
    # Whole numbers would be quantised by some rule that the file does not state.
    if odd := [name for name in names if vertices.dtype[name].kind != "f"]:
        raise InputError(f"{path} does not store {', '.join(odd)} as floats. Export it again, unquantised.")
    table = np.empty((len(vertices), len(names)), np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, len(table), 4096):  # in blocks, so that each row is fetched from memory once
            rows, block = np.asarray(vertices[start : start + 4096]), table[start : start + 4096]
            for index, name in enumerate(names):
                block[:, index] = rows[name]
    return table
