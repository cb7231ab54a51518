"""Random Gaussians, and PLY files as other tools write them, made without plyfile."""

import re
import shutil
import subprocess
from dataclasses import fields
from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splat_densify.data.splats import Splats

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 12345\n"
_TYPES = {"f4": "float", "f8": "double", "u1": "uchar"}


def random_splats(count, degree=3, seed=0, offset=(0, 0, 0)):
    random = np.random.default_rng(seed)
    return Splats(
        means=random.uniform(-3, 3, (count, 3)),
        quats=random.normal(size=(count, 4)),
        log_scales=random.uniform(-6, -1, (count, 3)),
        opacity_logits=random.uniform(-4, 4, count),
        sh0=random.uniform(-1.7, 1.7, (count, 1, 3)),
        shN=random.uniform(-0.9, 0.9, (count, (degree + 1) ** 2 - 1, 3)),
        offset=np.array(offset),
    )


def assert_same(actual, expected):
    for field in fields(Splats):
        np.testing.assert_array_equal(getattr(actual, field.name), getattr(expected, field.name), strict=True)


def properties(splats):
    """The columns that the original 3DGS names, without its normals."""
    higher = splats.shN.shape[1]
    return {
        **{name: splats.means[:, axis] for axis, name in enumerate("xyz")},
        **{f"f_dc_{channel}": splats.sh0[:, 0, channel] for channel in range(3)},
        **{f"f_rest_{c * higher + k}": splats.shN[:, k, c] for c in range(3) for k in range(higher)},
        "opacity": splats.opacity_logits,
        **{f"scale_{axis}": splats.log_scales[:, axis] for axis in range(3)},
        **{f"rot_{axis}": splats.quats[:, axis] for axis in range(4)},
    }


def ply_bytes(columns, form="binary_little_endian", newline="\n", before=(), after=()):
    rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    header = ["ply", f"format {form} 1.0", *before, f"element vertex {len(rows)}"]
    header += [f"property {_TYPES[column.dtype.str[1:]]} {name}" for name, column in columns.items()]
    text = newline.join([*header, *after, "end_header", ""])
    if form == "ascii":
        return (text + "".join(" ".join(map(repr, row)) + newline for row in rows)).encode()
    order = ">" if "big" in form else "<"
    table = np.array(rows, [(name, column.dtype.newbyteorder(order)) for name, column in columns.items()])
    return text.encode() + table.tobytes()


# Half a step of each format's quantisation, for the ranges of `random_splats`. Rotations are in degrees.
# Readers of .splat differ by another half step in where they put a quaternion's zero.
ERRORS = {
    ".splat": {"means": 0, "log_scales": 1e-6, "sh0": 0.007, "shN": 0, "rotation": 1.8},
    ".compressed.ply": {"means": 0.003, "log_scales": 0.0025, "sh0": 0.007, "shN": 1 / 64, "rotation": 0.3},
    ".spz": {"means": 1e-6, "log_scales": 1 / 32, "sh0": 0.0131, "shN": 1 / 64, "rotation": 0.3},
}


def assert_decodes_to(decoded, splats, ending, **errors):
    errors = ERRORS[ending] | errors
    assert len(decoded) == len(splats)
    decoded = decoded.select(KDTree(decoded.means).query(splats.means)[1])
    splats = splats.with_sh_degree(0) if ending == ".splat" else splats
    for name in ("means", "log_scales", "sh0", "shN"):
        tolerance = 1.001 * errors[name]
        np.testing.assert_allclose(getattr(decoded, name), getattr(splats, name), rtol=0, atol=tolerance)
    np.testing.assert_allclose(expit(decoded.opacity_logits), expit(splats.opacity_logits), atol=0.501 / 255)
    # A Gaussian is the same whichever way each of its own axes points.
    a, b = (Rotation.from_quat(np.roll(s.quats, -1, axis=1)).as_matrix() for s in (decoded, splats))
    assert np.abs((a * b).sum(axis=1)).min() > np.cos(np.radians(errors["rotation"]))


@cache
def splat_transform_series():
    if not (command := shutil.which("splat-transform")):
        pytest.skip("put npm's @playcanvas/splat-transform on the PATH")
    printed = subprocess.run([command, "--version"], check=True, capture_output=True, text=True)
    return int(re.search(r"v(\d+)\.", printed.stdout + printed.stderr)[1])


def splat_transform_axes():
    return "rdf" if splat_transform_series() >= 3 else "rub"


def splat_transform(source, target, *flags):
    """Convert a file with PlayCanvas's tool, an independent reader and writer."""
    splat_transform_series()
    subprocess.run([shutil.which("splat-transform"), "--quiet", source, target, *flags], check=True)
    return target
