"""The names, axes and header that writing and reading share."""

import struct

import numpy as np

GLB_MAGIC = b"glTF"
HEADER = struct.Struct("<4sII")  # magic, version, the file's length
CHUNK = struct.Struct("<I4s")  # length, kind
JSON, BINARY = b"JSON", b"BIN\0"
POINTS = 0
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
SHAPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}

EXTENSION = "KHR_gaussian_splatting"
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
SRGB = "srgb_rec709_display"
COMMENTS = "comments"  # among the asset's extras

# A PLY's right, down and forward are glTF's -x, -y and z. This half turn is its own inverse.
TO_GLTF = np.diag([-1.0, -1.0, 1.0])


def harmonic_names(degree: int) -> list[str]:
    """From band 0 on. Their order and signs are a PLY's."""
    return [
        f"{EXTENSION}:SH_DEGREE_{band}_COEF_{n}" for band in range(degree + 1) for n in range(2 * band + 1)
    ]


def linear_light(srgb: np.ndarray) -> np.ndarray:
    """From 0 to 1, as glTF wants the colours of vertices."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
