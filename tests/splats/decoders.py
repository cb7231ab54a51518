"""Readers of the export formats, from their descriptions. They share no code with the encoders."""

import gzip
import struct

import numpy as np
from plyfile import PlyData
from scipy.special import logit

from splat_densify.data.splats import Splats

C0 = 0.28209479177387814


def harmonics(points):
    """Bands 1 to 3 at `points` [P, 3], up to constant factors."""
    x, y, z = points.T
    bands = [y, z, x, x * y, y * z, 2 * z * z - x * x - y * y, x * z, x * x - y * y]
    bands += [y * (3 * x * x - y * y), x * y * z, y * (4 * z * z - x * x - y * y)]
    bands += [z * (2 * z * z - 3 * x * x - 3 * y * y), x * (4 * z * z - x * x - y * y)]
    return np.column_stack([*bands, z * (x * x - y * y), x * (x * x - 3 * y * y)])


def bit_fields(words, *widths):
    shifts = np.cumsum(widths[::-1])[::-1] - widths
    return words.astype(np.int64)[:, None] >> shifts & (1 << np.array(widths)) - 1


def complete(largest, others):
    rest = np.sqrt(1 - (others**2).sum(axis=1))
    return np.array([np.insert(*row) for row in zip(others, largest, rest, strict=True)])


def read_splat(path):
    rows = np.fromfile(path, [("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])
    rgba, quats, none = rows["rgba"] / 255, rows["quat"] / 128 - 1, np.zeros((len(rows), 0, 3))
    return Splats(
        rows["mean"], quats, np.log(rows["scale"]), logit(rgba[:, 3]), (rgba[:, None, :3] - 0.5) / C0, none
    )


def read_compressed_ply(path):
    ply = PlyData.read(str(path), mmap=False)
    vertices = ply["vertex"].data
    chunks = ply["chunk"].data[np.arange(len(vertices)) // 256]

    def within(names, fractions):
        low, high = (np.column_stack([chunks[f"{end}_{name}"] for name in names]) for end in ("min", "max"))
        return low + fractions * (high - low)

    def fractions(name, *widths):
        return bit_fields(vertices[f"packed_{name}"], *widths) / (2 ** np.array(widths) - 1)

    rgba, rotation = fractions("color", 8, 8, 8, 8), bit_fields(vertices["packed_rotation"], 2, 10, 10, 10)
    codes = np.array(ply["sh"].data.tolist()) if "sh" in ply else np.zeros((len(vertices), 0))
    return Splats(
        within("xyz", fractions("position", 11, 10, 11)),
        complete(rotation[:, 0], (rotation[:, 1:] / 1023 - 0.5) * 2**0.5),
        within(["scale_x", "scale_y", "scale_z"], fractions("scale", 11, 10, 11)),
        logit(rgba[:, 3]),
        (within("rgb", rgba[:, :3])[:, None] - 0.5) / C0,
        ((codes + 0.5) / 32 - 4).reshape(len(codes), 3, -1).transpose(0, 2, 1),
        antialiased="SplatRenderMode: mip" in ply.comments,
    )


def read_spz(path):
    data = gzip.decompress(path.read_bytes())
    magic, version, count, degree, fraction_bits, flags = struct.unpack_from("<IIIBBB", data)
    assert (magic, version, flags & ~1) == (0x5053474E, 3, 0)
    parts = np.split(
        np.frombuffer(data, "u1", offset=16).astype(np.int64), count * np.cumsum([9, 1, 3, 3, 4])
    )
    positions, alphas, colors, scales, rotations, rest = (part.reshape(count, -1) for part in parts)
    fixed = (positions.reshape(count, 3, 3) @ [1, 2**8, 2**16] + 2**23) % 2**24 - 2**23
    rotation = bit_fields(rotations @ [1, 2**8, 2**16, 2**24], 2, 1, 9, 1, 9, 1, 9)
    xyzw = complete(rotation[:, 0], (1 - 2 * rotation[:, 1::2]) * rotation[:, 2::2] / 511 / 2**0.5)
    flip, probe, higher = np.array([1, -1, -1]), np.array([[0.3, 0.5, 0.9]]), (degree + 1) ** 2 - 1
    signs = (harmonics(probe * flip) / harmonics(probe)).T[:higher]
    return Splats(
        fixed / 2**fraction_bits * flip,
        np.hstack([xyzw[:, 3:], xyzw[:, :3] * flip]),
        scales / 16 - 10,
        logit(alphas[:, 0] / 255),
        (colors[:, None] / 255 - 0.5) / 0.15,
        (rest.reshape(count, higher, 3) / 128 - 1) * signs,
        antialiased=bool(flags),
    )


READERS = {".splat": read_splat, ".compressed.ply": read_compressed_ply, ".spz": read_spz}
