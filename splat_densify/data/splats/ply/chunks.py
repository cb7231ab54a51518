"""Which Gaussians share a chunk of a compressed PLY, and with it the ranges of their positions and colours.

One stray would stretch those ranges until its 255 neighbours have no precision left. So strays are taken out
and put into chunks of their own. Every chunk but the last must be full, and invisible copies fill the gaps.
"""

import numpy as np

from splat_densify.data.splats.arrays import Splats, block_slices
from splat_densify.data.splats.packing import CHUNK, base_colors, spatial_order

_REACH = 24  # times the radius that holds a quarter of a chunk; an even chunk ends at two or three
_NARROWEST_COLORS = 0.125  # so that only a colour that is 3 from the chunk's own is a stray


def chunked(splats: Splats, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of the file, and which of them only repeat the row before to fill a chunk."""
    colors, chunks, pending = base_colors(splats), [], [rows]
    shells = _shells(splats.means, splats.means[rows[:: len(rows) // 10_000 + 1]])
    while pending:
        rows = pending.pop()
        rows, strays = rows[spatial_order(splats.means[rows])], []
        for block in block_slices(len(rows)):
            for part in _tables(rows[block]):
                out = _far(splats.means[part], 0)
                # A chunk loses only one kind at a time, and so never all of its Gaussians.
                out |= _far(colors[part], _NARROWEST_COLORS) & ~out.any(axis=1, keepdims=True)
                chunks += [chunk[~gone] for chunk, gone in zip(part, out, strict=True)]
                strays.append(part[out])
        rows = np.concatenate(strays)
        pending += [rows[shells[rows] == shell] for shell in np.unique(shells[rows])]
    order = np.concatenate(
        [*(np.pad(chunk, (0, CHUNK - len(chunk)), "edge") for chunk in chunks[:-1]), chunks[-1]]
    )
    return order, np.diff(order, prepend=-1) == 0


def _shells(means: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Numbered shells round the scene, each eight times the last: a near stray must not join a far one."""
    middle = np.median(sample, axis=0).astype(np.float64)
    radius = np.median(np.abs(sample - middle).max(axis=1)) or 1
    return np.frexp(np.maximum(np.abs(means - middle).max(axis=1) / radius, 1))[1] // 3


def _tables(rows: np.ndarray) -> list[np.ndarray]:
    """The full chunks as one table, and what is left as another."""
    full = len(rows) // CHUNK * CHUNK
    return [table for table in (rows[:full].reshape(-1, CHUNK), rows[None, full:]) if table.size]


def _far(values: np.ndarray, least_radius: float) -> np.ndarray:
    """bool [C, M], for the values [C, M, 3] of C chunks."""
    values = values.astype(np.float64)
    central = np.abs(values - np.median(values, axis=1, keepdims=True)).max(axis=2).argmin(axis=1)
    distances = np.abs(values - values[np.arange(len(values)), central, None]).max(axis=2)
    radii = np.quantile(distances, 0.25, axis=1, keepdims=True, method="higher")
    return distances > _REACH * np.maximum(radii, least_radius)
