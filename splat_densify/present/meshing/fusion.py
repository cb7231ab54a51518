"""The signed distance to the surface, as a mean over depth maps (Curless and Levoy, 1996).

It is sampled only in blocks that the surface passes through, a few blocks at a time, so no volume is stored.
Neighbouring blocks both hold the samples of their common side, and need not know of each other.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from splat_densify.kernels.jit import inline, kernel, tasks
from splat_densify.kernels.threads import parallel
from splat_densify.present.meshing.depth_maps import DepthMap

CELLS = 8  # along a block's side
SAMPLES = CELLS + 1
REACH = 2.5  # times the usual depth. What is farther is seen too coarsely for the grid.

_BAND = 3.0  # cells on either side of the surface, across which a distance goes from 0 to 1
_BAND_OF_DEPTH = 0.02  # It is wider far from a camera, whose depth is less sure there.
_BEHIND = 1.5  # bands behind a map's surface, at which its vote has faded to `_FAINT`
_DEEPEST = 4.0  # and at which it ends. A ray that grazes the ground needs so many to get a cell below it.
_CLOSE = 0.4  # bands from a map's surface, within which it supports a sample
_FAINT = 0.01  # the weight of a vote or a colour that counts only where there is no better one
_MOST_SUPPORT = 2.0  # from one map


class Grid(NamedTuple):
    cell: float  # its side
    blocks: np.ndarray  # int [B, 3]: block b spans from b * CELLS * cell to the next
    depth: float  # the usual one, from a camera to the surface


class Field(NamedTuple):
    """Each is [B, SAMPLES, SAMPLES, SAMPLES, ...]."""

    distances: np.ndarray  # from -1 to 1, positive in the air, and NaN where no camera looked
    support: np.ndarray  # how many maps have their surface here. One from half the usual depth counts as two
    colors: np.ndarray  # [..., 4]: the sums of weight * colour and of weight


def fuse(maps: Sequence[DepthMap], grid: Grid) -> Field:
    shape = len(grid.blocks), SAMPLES, SAMPLES, SAMPLES
    sums, colors = np.zeros((*shape, 3), np.float32), np.zeros((*shape, 4), np.float32)
    for each in maps:
        projection = (each.K @ each.viewmat[:3]).astype(float) * [grid.cell, grid.cell, grid.cell, 1]
        parallel(_add, len(sums), grid, projection, (each.depth, each.colors, each.outline), sums, colors)
    distances, weights, support = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore"):
        return Field(distances / weights, support, colors)


@kernel
def _add(counter: Any, grid: Grid, projection: Any, pictures: Any, sums: Any, colors: Any) -> None:
    """One map's vote on each sample that it sees, or that lies just behind what it sees.

    A ray that passes through votes for air, which takes away what only a few cameras take for a surface.
    """
    depth, image, outline = pictures
    (height, width), reach = depth.shape, REACH * grid.depth
    for block in tasks(counter, len(sums)):
        i, j, k = grid.blocks[block, 0] * CELLS, grid.blocks[block, 1] * CELLS, grid.blocks[block, 2] * CELLS
        if _out_of_view(projection, i, j, k, width, height, reach):
            continue
        for a, b, c in np.ndindex(SAMPLES, SAMPLES, SAMPLES):
            x, y, z = _projected(projection, i + a, j + b, k + c)
            if not (z < reach and 0 < x < width * z and 0 < y < height * z):
                continue
            row, column = min(int(y / z), height - 1), min(int(x / z), width - 1)
            surface = depth[row, column] if depth[row, column] > 0 else math.inf
            gap = (surface - z) / max(_BAND * grid.cell, _BAND_OF_DEPTH * z)
            if gap < -_DEEPEST:
                continue
            nearness = grid.depth / z
            weight = nearness * nearness * min(max(1 + gap * (1 / _BEHIND), _FAINT), 1.0)
            sums[block, a, b, c, 0] += weight * max(min(gap, 1.0), -1.0)
            sums[block, a, b, c, 1] += weight
            if gap < 1:
                if abs(gap) < _CLOSE:
                    sums[block, a, b, c, 2] += min(nearness, _MOST_SUPPORT)
                if abs(gap) >= _CLOSE or outline[row, column]:
                    weight *= _FAINT
                for channel in range(3):
                    colors[block, a, b, c, channel] += weight * image[row, column, channel]
                colors[block, a, b, c, 3] += weight


@inline
def _out_of_view(projection: Any, i: int, j: int, k: int, width: int, height: int, reach: float) -> bool:
    """Whether all corners of the block at (i, j, k) lie beyond one side of the view."""
    beyond = 0b111111
    for a, b, c in np.ndindex(2, 2, 2):
        x, y, z = _projected(projection, i + a * CELLS, j + b * CELLS, k + c * CELLS)
        sides = (x < 0) | (y < 0) << 1 | (x > width * z) << 2 | (y > height * z) << 3
        beyond &= sides | (z < 0) << 4 | (z > reach) << 5
    return beyond != 0


@inline
def _projected(p: Any, i: int, j: int, k: int) -> tuple[float, float, float]:
    return (
        p[0, 0] * i + p[0, 1] * j + p[0, 2] * k + p[0, 3],
        p[1, 0] * i + p[1, 1] * j + p[1, 2] * k + p[1, 3],
        p[2, 0] * i + p[2, 1] * j + p[2, 2] * k + p[2, 3],
    )
