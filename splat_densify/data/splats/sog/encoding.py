"""Writing SOG of version 2, which every viewer of SOG reads, as one ZIP."""

import json
import zipfile
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from scipy.spatial.transform import Rotation

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.comments import comments_for
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.packing import MAX_LOG_SCALE, opacity_column, to_bytes, unit_quats
from splat_densify.data.splats.sight import Sight
from splat_densify.data.splats.sog.bundle import META, add_file, add_picture
from splat_densify.data.splats.sog.codebook import codebook, indices
from splat_densify.data.splats.sog.decoding import FIRST_MODE, PALETTE_ROW
from splat_densify.data.splats.sog.palette import LARGEST_PALETTE, find_palette
from splat_densify.data.splats.sog.positions import morton_order, to_codes, within_reach

# The steps at a coarseness of 1. That of positions is a share of a small Gaussian's width.
_POSITION_STEP, _SCALE_STEP, _COLOR_STEP, _SH_STEP = 0.15, 1 / 16, 1 / 40, 1 / 64
_SHARING, _BLIND_SHARING = 16, 10  # Gaussians for each entry of the palette, with a `Sight` and without
_SMALLEST_PALETTE = 256
_MOST_COLOR, _MOST_SH = 32, 8
_CUBE = Rotation.create_group("O")  # the 24 ways to rename a Gaussian's axes


def encode_sog(
    file: BinaryIO, splats: Splats, rows: np.ndarray, sight: Sight | None = None, coarseness: int = 1
) -> Losses:
    """`sight` gives a better palette. `coarseness` multiplies each step and divides the palette's size."""
    losses = Losses()
    if splats.offset.any():
        offset = tuple(splats.offset.tolist())
        losses.remarks.append(f"Other tools do not read the offset in a SOG: add {offset} to its positions.")
    plain = within_reach(splats.with_sh_degree(0).select(rows), losses)
    codes, low, high = to_codes(plain, coarseness * _POSITION_STEP)
    order = morton_order(codes)
    rows, plain, codes = rows[order], plain.select(order), codes[order]
    plain = Splats.joined(len(plain), map(_least_turned, plain.blocks()))
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": "splat-densify"},
        "count": len(rows),
    }
    if splats.antialiased:
        meta |= {"antialias": True, "model": "antialiased"}  # for the specification, and for splat-transform
    if comments := comments_for(splats):
        meta["comments"] = comments
    with zipfile.ZipFile(file, "w") as archive:

        def coded(name: str, values: np.ndarray, step: float, *alpha: np.ndarray) -> dict[str, Any]:
            book = codebook(values, coarseness * step)
            pixels = np.hstack([indices(values, book), *alpha])
            return {"codebook": book.round(6).tolist(), "files": [add_picture(archive, name, pixels)]}

        colors = plain.sh0[:, 0]
        if degree := losses.degree(splats, 3):
            meta["shN"], shifts = _add_palette(archive, splats, rows, degree, sight, coarseness, losses)
            colors = colors + shifts
        halves = (
            add_picture(archive, "means_l.webp", codes & 255),
            add_picture(archive, "means_u.webp", codes >> 8),
        )
        meta["means"] = {"mins": low.tolist(), "maxs": high.tolist(), "files": halves}
        log_scales = losses.clip(plain.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE, "scale")
        meta["scales"] = coded("scales.webp", log_scales, _SCALE_STEP)
        turns = _multiples(127.5 + 127.5 * np.sqrt(2) * plain.quats[:, 1:], coarseness)
        pixels = np.pad(turns, ((0, 0), (0, 1)), constant_values=FIRST_MODE)
        meta["quats"] = {"files": [add_picture(archive, "quats.webp", pixels)]}
        colors = losses.clip(colors, -_MOST_COLOR, _MOST_COLOR, "colour")
        # A browser may lose the colour of a pixel whose alpha is 0.
        alphas = _multiples(255 * opacity_column(plain), 2 * coarseness - 1).clip(1)
        meta["sh0"] = coded("sh0.webp", colors, _COLOR_STEP, alphas)
        add_file(archive, META, json.dumps(meta, separators=(",", ":")).encode())
    return losses


def _add_palette(
    archive: zipfile.ZipFile,
    splats: Splats,
    rows: np.ndarray,
    degree: int,
    sight: Sight | None,
    coarseness: int,
    losses: Losses,
) -> tuple[dict[str, Any], np.ndarray]:
    """Its entry in meta.json, and what the base colours must make up for."""
    higher, ends = (degree + 1) ** 2 - 1, [0.0]
    for part in block_slices(len(rows)):
        values = losses.clip(splats.shN[rows[part], :higher], -_MOST_SH, _MOST_SH, "harmonics")
        ends += [values.min(), values.max()]
    book = codebook(np.array([min(ends), 0, max(ends)]), _SH_STEP)
    sharing = _SHARING if sight else _BLIND_SHARING
    size = min(max(len(rows) // sharing, _SMALLEST_PALETTE) // coarseness, LARGEST_PALETTE)
    palette = find_palette(splats, rows, degree, size, lambda entries: book[indices(entries, book)], sight)
    pixels = indices(palette.entries, book).reshape(-1, 3)
    files = [
        add_picture(archive, "shN_centroids.webp", pixels, PALETTE_ROW * higher),
        add_picture(archive, "shN_labels.webp", palette.labels[:, None] >> [0, 8, 16] & 255),
    ]
    entry = {"count": len(palette.entries), "bands": degree, "codebook": book.round(6).tolist()}
    return entry | {"files": files}, palette.shifts


def _least_turned(splats: Splats) -> Splats:
    """The same Gaussians, with their axes renamed so that w is as large as it can be.

    The other three components then span little over half of their range, which saves 4.6 bits.
    """
    xyzw = np.roll(unit_quats(splats.quats), -1, axis=1)
    nearest = np.abs(xyzw @ _CUBE.as_quat().T).argmax(axis=1)
    renaming = _CUBE[nearest]
    wxyz = np.roll((Rotation.from_quat(xyzw) * renaming.inv()).as_quat(), 1, axis=1)
    axes = np.abs(_CUBE.as_matrix()).argmax(axis=2)[nearest]
    log_scales = np.take_along_axis(splats.log_scales, axes, axis=1)
    return replace(splats, quats=wxyz * np.sign(wxyz[:, :1]), log_scales=log_scales)


def _multiples(values: np.ndarray, step: int) -> np.ndarray:
    """As bytes. They count down from 255, so that what is opaque stays so."""
    return to_bytes(255 - step * np.round((255 - values) / step))
