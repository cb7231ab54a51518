"""The headers and columns that plain and compressed PLY files share."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.comments import comments_for
from splat_densify.errors import InputError


def ply_header(splats: Splats, *elements: tuple[str, int, str, Sequence[str]]) -> bytes:
    """For elements given as a name, a count, the one type of their properties, and those properties."""
    lines = ["ply", "format binary_little_endian 1.0"]
    for element, count, kind, names in elements:
        if names:
            lines += [f"element {element} {count}", *(f"property {kind} {name}" for name in names)]
    # The viewer of the original 3D Gaussian Splatting takes a plain file's count from the third line.
    place = len(lines) if len(elements) == 1 else 2
    lines[place:place] = [f"comment {text}" for text in comments_for(splats)]
    return "\n".join([*lines, "end_header\n"]).encode()


def rest_names(degree: int) -> list[str]:
    return [f"f_rest_{index}" for index in range(3 * ((degree + 1) ** 2 - 1))]


def sh_degree_of(path: Path, table: np.ndarray) -> int:
    count = sum(name.startswith("f_rest_") for name in table.dtype.names or ())
    degree = math.isqrt(count // 3 + 1) - 1
    if count != len(rest_names(degree)):
        raise InputError(
            f"{path} has {count} f_rest properties, which fits no SH degree (0, 9, 24, 45, 72, ... do). "
            "Export it again as a standard 3D Gaussian Splatting PLY."
        )
    return degree


def by_channel(shN: np.ndarray) -> np.ndarray:
    """[N, K, 3] as a PLY holds it: all red, all green, all blue."""
    return shN.transpose(0, 2, 1).reshape(len(shN), 3 * shN.shape[1])


def by_coefficient(rest: np.ndarray) -> np.ndarray:
    """The inverse of `by_channel`."""
    return rest.reshape(len(rest), 3, rest.shape[1] // 3).transpose(0, 2, 1)


def columns(path: Path, table: np.ndarray, names: Sequence[str], dtype: type = np.float32) -> np.ndarray:
    """[N, len(names)]. The file must hold them as floats of any width, or as exactly that integer type."""
    if missing := [name for name in names if name not in (table.dtype.names or ())]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. Export it again as a standard 3D Gaussian Splatting PLY."
        )
    wanted = np.dtype(dtype)
    if wanted.kind == "f":  # Whole numbers would be quantised by some rule that the file does not state.
        if odd := [name for name in names if table.dtype[name].kind != "f"]:
            raise InputError(
                f"{path} does not store {', '.join(odd)} as floats. Export it again, unquantised."
            )
    elif odd := [name for name in names if table.dtype[name].newbyteorder("=") != wanted]:
        raise InputError(f"{path} does not store {', '.join(odd)} as {wanted}. Export it again.")
    table, values = np.asarray(table), np.empty((len(table), len(names)), wanted)
    with np.errstate(all="ignore"):
        for index, name in enumerate(names):
            values[:, index] = table[name]
    return values
