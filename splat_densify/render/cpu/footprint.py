"""What a splat covers inside a tile: its alpha on a block of pixels, and the blocks that it reaches.

The table holds the form of `ellipse.py` to the base 2. As a sum of squares, it cannot go negative:

    log2 alpha = level - steep * (dx + shear * dy)^2 - rest * dy^2
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from splat_densify.kernels.jit import inline, kernel, tasks
from splat_densify.kernels.memory import load, load_rows, load_some, store, store_rows
from splat_densify.kernels.simd import (
    LANES,
    Lanes,
    Mask,
    ceil,
    clamp,
    exp2,
    fma,
    log2,
    low_bits,
    maximum,
    minimum,
    select,
    spread,
    sqrt,
)
from splat_densify.render.cpu.constants import (
    BLOCK,
    BLOCKS,
    BLOCKS_ACROSS,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    TILE,
)
from splat_densify.render.cpu.groups import groups, task_count

FIELDS = 8  # floats in a row of the table that `tabulate` fills
TO_LOG2 = 0.5 / math.log(2)  # from the conic's quadratic form to -log2 alpha
_MIN_LEVEL = math.log2(MIN_ALPHA)
_CULL_LEVEL = _MIN_LEVEL - 0.01  # rounding must never cull a block that holds a pixel

_BLOCK_X = (np.arange(BLOCKS) % BLOCKS_ACROSS * BLOCK + 0.5).astype(np.float32)  # first pixel centres
_BLOCK_Y = (np.arange(BLOCKS) // BLOCKS_ACROSS * BLOCK + 0.5).astype(np.float32)
_LANE_X = (np.arange(LANES) % BLOCK).astype(np.float32)
_LANE_Y = (np.arange(LANES) // BLOCK).astype(np.float32)
_ROW_Y = np.tile(_BLOCK_Y[::BLOCKS_ACROSS], 2)
_SIDE = np.repeat(np.array([1, -1], np.float32), BLOCKS_ACROSS)
_EDGE = np.repeat(
    np.array([-0.5, 0.5 - BLOCK], np.float32) / BLOCK, BLOCKS_ACROSS
)  # a block's first and last pixel


class Footprint(NamedTuple):
    x: float  # the centre, from the tile's corner
    y: float
    level: float
    steep: float
    shear: float
    rest: float
    tip: float  # dy of the rightmost point at which alpha reaches the cut


@inline
def table_rows(centre: Any, form: Any, opacity: Lanes) -> Any:
    steep, shear, rest = form
    level, slant = log2(maximum(opacity, 1e-30)), steep * shear
    room = maximum(level - _CULL_LEVEL, 0.0) / TO_LOG2
    tip = -slant * sqrt(room / maximum(steep * fma(slant, shear, rest) * rest, 1e-36))
    return centre[0], centre[1], level, steep * TO_LOG2, shear, rest * TO_LOG2, tip, spread(0.0)


@kernel
def tabulate(
    counter: np.ndarray, means2d: np.ndarray, forms: np.ndarray, opacities: np.ndarray, table: np.ndarray
) -> None:
    """Write each splat's footprint as one row, so that a tile reads one cache line for it."""
    n = len(table)
    for task in tasks(counter, task_count(n)):
        for i in groups(task, n):
            count = min(LANES, n - i)
            centre, form = load_rows(means2d, i, count, 2), load_rows(forms, i, count, 3)
            store_rows(table, i, count, table_rows(centre, form, load_some(opacities, i, count)))


@inline
def footprint(table: np.ndarray, splat: int, left: int, top: int) -> Footprint:
    row = table[np.uint32(splat)]
    return Footprint(
        row[0] - np.float32(left), row[1] - np.float32(top), row[2], row[3], row[4], row[5], row[6]
    )


@inline
def tile_corner(tile: int, across: int, down: int) -> tuple[int, int, int]:
    """The camera, left edge and top edge of a tile."""
    return tile // (across * down), tile % across * TILE, tile // across % down * TILE


@inline
def block_corner(block: int) -> tuple[int, int]:
    return block % BLOCKS_ACROSS * BLOCK, block // BLOCKS_ACROSS * BLOCK


@inline
def pop_block(blocks: np.uint64) -> tuple[np.int64, np.uint64]:
    """The lowest block in a set of bits, and the set without it."""
    return np.int64(trailing_zeros(blocks)), blocks & (blocks - np.uint64(1))


@inline
def offsets(f: Footprint, block: int) -> tuple[Lanes, Lanes]:
    """From the splat's centre to the centres of a block's pixels: dx + shear * dy, and dy."""
    at = np.uint32(block)
    dx, dy = (load(_LANE_X, 0) - f.x) + _BLOCK_X[at], (load(_LANE_Y, 0) - f.y) + _BLOCK_Y[at]
    return fma(dy, f.shear, dx), dy


@inline
def inside(block: int, columns: int, rows: int) -> Mask:
    """The pixels of a block that lie in the first `columns` and `rows` of the tile."""
    return (load(_LANE_X, 0) + _BLOCK_X[block] < columns) & (load(_LANE_Y, 0) + _BLOCK_Y[block] < rows)


@inline
def blocks_reached(f: Footprint) -> np.uint64:
    """One bit for each block in whose rectangle alpha reaches the cut.

    Within a row of blocks, the ellipse of the cut reaches farthest sideways at the height nearest to its
    tip. Lanes 0 to 7 find that end on the right of the eight rows, and lanes 8 to 15 on the left.
    """
    side, room = load(_SIDE, 0), f.level - np.float32(_CULL_LEVEL)
    top = load(_ROW_Y, 0) - f.y
    bottom = top + (BLOCK - 1)
    nearest, dy = clamp(spread(0.0), top, bottom), clamp(side * f.tip, top, bottom)
    half_width = sqrt(maximum(fma(dy * -f.rest, dy, room), 0.0) / f.steep)
    end = fma(side, half_width, fma(dy, -f.shear, f.x))
    # Blocks whose first pixel lies before the right end, and blocks whose last one lies before the left end.
    before = clamp(ceil(fma(end, 1 / BLOCK, load(_EDGE, 0))), spread(0.0), spread(BLOCKS_ACROSS))
    before = select(fma(nearest * -f.rest, nearest, room) >= 0.0, before, 0.0)
    up_to_right, left_of = low_bits(before)
    return up_to_right & ~left_of


@inline
def alphas_on(f: Footprint, blocks: np.uint64, alphas: Any) -> None:
    """Store a splat's alpha on the pixels of each of `blocks`, zero below the cut, at that block's place."""
    while blocks:
        block, blocks = pop_block(blocks)
        u, dy = offsets(f, block)
        exponent = fma(u * -f.steep, u, fma(dy * -f.rest, dy, f.level))
        store(alphas, block * LANES, select(exponent >= _MIN_LEVEL, minimum(exp2(exponent), MAX_ALPHA), 0.0))


@inline
def composite(alpha: Lanes, transmittance: Lanes) -> tuple[Lanes, Lanes]:
    """Put a splat behind a block's pixels: its blend weight, and the new transmittance.

    A pixel that has finished holds its transmittance negated, and takes no more weight. Forward and
    backward both call this, so they agree on every cut.
    """
    behind = fma(-alpha, transmittance, transmittance)
    open_ = behind > MIN_TRANSMITTANCE
    return select(open_, alpha * transmittance, 0.0), select(open_, behind, -abs(transmittance))
