"""What a splat covers inside a tile: its alpha on a block of pixels, and the blocks that it reaches.

The table holds the form of `ellipse.py` to the base 2. As a sum of squares, it cannot go negative:

    log2 alpha = level - u^2 - v^2,  with v = y_scale * dy and u = x_scale * dx + slant * v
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
    BLOCKS_ACROSS,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    TILE,
    TILE_PIXELS,
)
from splat_densify.render.cpu.groups import groups, task_count

FIELDS = 8  # floats in a row of the table that `tabulate` fills
TO_LOG2 = 0.5 / math.log(2)  # from the conic's quadratic form to -log2 alpha
_MIN_LEVEL = math.log2(MIN_ALPHA)
_CLAMP_LEVEL = math.log2(MAX_ALPHA) - 1e-4  # below it, no alpha needs its upper bound
_CULL_LEVEL = _MIN_LEVEL - 0.01  # rounding must never cull a block that holds a pixel

_CORNERS = np.arange(0.5, TILE, BLOCK, dtype=np.float32)  # the first pixel centres of blocks
# The centres of a block's pixels: x for each column of blocks, and y for each row.
_PIXEL_X = np.add.outer(_CORNERS, np.arange(LANES, dtype=np.float32) % BLOCK)
_PIXEL_Y = np.add.outer(_CORNERS, np.arange(LANES, dtype=np.float32) // BLOCK)
_ROW_Y = np.tile(_CORNERS, 2)
_SIDE = np.repeat(np.array([1, -1], np.float32), BLOCKS_ACROSS)
_EDGE = np.repeat(
    np.array([-0.5, 0.5 - BLOCK], np.float32) / BLOCK, BLOCKS_ACROSS
)  # a block's first and last pixel


class Footprint(NamedTuple):
    x: float  # the centre, from the tile's corner
    y: float
    level: float
    x_scale: float
    slant: float
    y_scale: float
    tip: float  # v of the rightmost point at which alpha reaches the cut
    width: float  # 1 / x_scale


@inline
def table_rows(centre: Any, form: Any, opacity: Lanes) -> Any:
    steep, shear, rest = form
    x_scale, y_scale = sqrt(maximum(steep * TO_LOG2, 1e-36)), sqrt(maximum(rest * TO_LOG2, 1e-36))
    level, slant = log2(maximum(opacity, 1e-30)), x_scale * shear / y_scale
    tip = -slant * sqrt(maximum(level - _CULL_LEVEL, 0.0) / fma(slant, slant, 1.0))
    return centre[0], centre[1], level, x_scale, slant, y_scale, tip, 1.0 / x_scale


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
        row[0] - np.float32(left), row[1] - np.float32(top), row[2], row[3], row[4], row[5], row[6], row[7]
    )


@inline
def tile_corner(tile: int, across: int, down: int) -> tuple[int, int, int]:
    """The camera, left edge and top edge of a tile."""
    return tile // (across * down), tile % across * TILE, tile // across % down * TILE


@inline
def pop_block(blocks: np.uint64) -> tuple[np.int64, np.uint64]:
    """The lowest block in a set of bits, and the set without it."""
    return np.int64(trailing_zeros(blocks)), blocks & (blocks - np.uint64(1))


@inline
def _centres(block: int) -> tuple[Lanes, Lanes]:
    return load(_PIXEL_X, block % BLOCKS_ACROSS * LANES), load(_PIXEL_Y, block // BLOCKS_ACROSS * LANES)


@inline
def inside(block: int, columns: int, rows: int) -> Mask:
    """The pixels of a block that lie in the first `columns` and `rows` of the tile."""
    x, y = _centres(block)
    return (x < columns) & (y < rows)


@inline
def blocks_reached(f: Footprint) -> np.uint64:
    """One bit for each block in whose rectangle alpha reaches the cut.

    Within a row of blocks, the ellipse of the cut reaches farthest sideways at the height nearest to its
    tip. Lanes 0 to 7 find that end on the right of the eight rows, and lanes 8 to 15 on the left.
    """
    side, room = load(_SIDE, 0), f.level - np.float32(_CULL_LEVEL)
    top = (load(_ROW_Y, 0) - f.y) * f.y_scale
    bottom = fma(BLOCK - 1, f.y_scale, top)
    nearest, v = clamp(spread(0.0), top, bottom), clamp(side * f.tip, top, bottom)
    end = fma(fma(side, sqrt(maximum(fma(-v, v, room), 0.0)), v * -f.slant), f.width, f.x)
    # Blocks whose first pixel lies before the right end, and blocks whose last one lies before the left end.
    before = clamp(ceil(fma(end, 1 / BLOCK, load(_EDGE, 0))), spread(0.0), spread(BLOCKS_ACROSS))
    before = select(nearest * nearest <= room, before, 0.0)
    up_to_right, left_of = low_bits(before)
    return up_to_right & ~left_of


@inline
def may_clamp(f: Footprint) -> bool:
    return bool(f.level > np.float32(_CLAMP_LEVEL))


@inline
def _exponent(f: Footprint, block: int, offsets: Any, at: int) -> Lanes:
    x, y = _centres(block)
    v = fma(y, f.y_scale, -f.y * f.y_scale)
    u = fma(v, f.slant, fma(x, f.x_scale, -f.x * f.x_scale))
    if offsets is not None:
        store(offsets, at, u)
        store(offsets, TILE_PIXELS + at, v)
    return fma(-u, u, fma(-v, v, f.level))


@inline
def _alpha(exponent: Lanes) -> Lanes:
    return select(exponent >= _MIN_LEVEL, exp2(exponent), 0.0)


@inline
def alphas_on(f: Footprint, blocks: np.uint64, alphas: Any, offsets: Any) -> int:
    """Store a splat's alpha, zero below the cut, on one of `blocks` after another. Returns how many values.

    There must be a block. `offsets` is None, or gets u in the same way, and v a tile's pixels further on.
    """
    block, blocks = pop_block(blocks)
    exponent, end = _exponent(f, block, offsets, 0), LANES
    while blocks:  # an exponent is found a round early, which shortens the chain of steps that wait
        block, blocks = pop_block(blocks)
        store(alphas, end - LANES, _alpha(exponent))
        exponent, end = _exponent(f, block, offsets, end), end + LANES
    store(alphas, end - LANES, _alpha(exponent))
    for at in range(0, end if may_clamp(f) else 0, LANES):
        store(alphas, at, minimum(load(alphas, at), MAX_ALPHA))
    return end


@inline
def passing(alpha: Lanes, transmittance: Lanes) -> tuple[Lanes, Mask]:
    """The transmittance behind a splat, and the pixels that take the splat and do not finish before it.

    Forward and backward both call this, so they agree on every cut.
    """
    behind = fma(-alpha, transmittance, transmittance)
    return behind, behind > MIN_TRANSMITTANCE
