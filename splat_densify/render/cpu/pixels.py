"""Moving a tile's pixels between a picture, which has them row by row, and the order of its blocks.

Each move is a loop of its own: a load that spans stores which were made just before has to wait for them.
"""

from typing import Any

import numpy as np

from splat_densify.kernels.jit import inline
from splat_densify.kernels.memory import (
    load,
    load_rows,
    load_some,
    scratch,
    store,
    store_first,
    store_rows,
    store_some,
)
from splat_densify.kernels.simd import LANES
from splat_densify.render.cpu.constants import BLOCK, BLOCKS_ACROSS, TILE, TILE_PIXELS

_THREE_PLANES = 3 * TILE_PIXELS


def _movers(channels: int) -> tuple[Any, Any]:
    """For pictures [H, W] with so many interleaved channels."""
    size = BLOCK * channels  # of a block's row

    @inline
    def row_of(picture: np.ndarray, left: int, top: int, y: int) -> tuple[int, int, int]:
        """Where a tile's row starts in the picture and among the blocks, and how many values it has."""
        width = picture.shape[1]
        among_blocks = (y // BLOCK * BLOCKS_ACROSS * BLOCK + y % BLOCK) * size
        return ((top + y) * width + left) * channels, among_blocks, min(TILE, width - left) * channels

    @inline
    def write(blocks: Any, picture: np.ndarray, left: int, top: int) -> None:
        for y in range(min(TILE, len(picture) - top)):
            to, start, values = row_of(picture, left, top, y)
            whole = values - values % size
            for at in range(0, whole, size):
                store_first(picture, to + at, size, load_some(blocks, start + at * BLOCK, size))
            if whole < values:
                store_some(
                    picture, to + whole, values - whole, load_some(blocks, start + whole * BLOCK, size)
                )

    @inline
    def read(picture: np.ndarray, left: int, top: int, blocks: Any) -> None:
        """Pixels beyond the picture's edges are zero."""
        for y in range(TILE):
            start, to, values = row_of(picture, left, top, y)
            values *= top + y < len(picture)
            whole = values - values % size
            for at in range(0, whole, size):
                store_first(blocks, to + at * BLOCK, size, load_some(picture, start + at, size))
            for at in range(whole, TILE * channels, size):
                store_first(blocks, to + at * BLOCK, size, load_some(picture, start + at, values - at))

    return write, read


(write_plane, read_plane), (_write_three, _read_three) = _movers(1), _movers(3)


@inline
def write_colors(planes: np.ndarray, image: np.ndarray, left: int, top: int) -> None:
    pixels = scratch(_THREE_PLANES)
    for at in range(0, TILE_PIXELS, LANES):
        store_rows(pixels, at, LANES, (load(planes[0], at), load(planes[1], at), load(planes[2], at)))
    _write_three(pixels, image, left, top)


@inline
def read_colors(image: np.ndarray, left: int, top: int, planes: np.ndarray) -> None:
    pixels = scratch(_THREE_PLANES)
    _read_three(image, left, top, pixels)
    for at in range(0, TILE_PIXELS, LANES):
        red, green, blue = load_rows(pixels, at, LANES, 3)
        store(planes[0], at, red)
        store(planes[1], at, green)
        store(planes[2], at, blue)
