"""Blending splats into images, tile by tile and front to back.

A tile's state is a plane for each colour channel and a last one for transmittance, each stored block by
block. There are at least three channels, which stay in registers; any others go through memory.
The kernels take `wide`, the number of channels, as None when it is three: Numba then compiles a version
without the loops over the others. Those others have pictures of their own, [C, D - 3, H, W].
"""

from typing import Any, NamedTuple

import numpy as np

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, prefetch, scratch, store, store_first, store_rows, store_some
from splat_densify.kernels.simd import LANES, bits, fma, select, spread
from splat_densify.render.cpu.constants import BLOCK, BLOCKS, TILE, TILE_PIXELS
from splat_densify.render.cpu.footprint import (
    FIELDS,
    alphas_on,
    block_corner,
    blocks_reached,
    composite,
    footprint,
    inside,
    pop_block,
    tile_corner,
)
from splat_densify.render.cpu.tiles import Tiles

_BATCH = 32  # entries between two looks at which blocks have finished
_BLOCK_ROW = 3 * BLOCK  # values in a row of a block's colours
_PIXELS = 4 * LANES  # room for a block's colours, and for a load that starts at its last row


class Blending(NamedTuple):
    """What the forward pass reads, and what it leaves for the backward pass."""

    table: np.ndarray  # [splats, FIELDS]
    colors: np.ndarray  # [splats, D]
    reached: np.ndarray  # [entries], a bit for each block
    states: np.ndarray  # [tiles, D + 1, TILE_PIXELS]


class Pictures(NamedTuple):
    images: np.ndarray  # [C, H, W, 3]
    others: np.ndarray  # [C, D - 3, H, W]
    alphas: np.ndarray  # [C, H, W, 1]


@inline
def _open_blocks(transmittance: np.ndarray) -> np.uint64:
    blocks = np.uint64(0)
    for block in range(BLOCKS):
        blocks |= np.uint64(bits(load(transmittance, block * LANES) > 0.0) != 0) << np.uint64(block)
    return blocks


@inline
def _write_rows(plane: np.ndarray, x: int, y: int, width: int, rows: int, block: Any) -> None:
    """From a block's sixteen values into a picture of one channel."""
    for row in range(rows):
        if x + BLOCK <= width:
            store_first(plane, (y + row) * width + x, BLOCK, load(block, row * BLOCK))
        else:
            store_some(plane, (y + row) * width + x, width - x, load(block, row * BLOCK))


@inline
def _write_tile(
    state: np.ndarray, left: int, top: int, image: np.ndarray, others: np.ndarray, alphas: np.ndarray
) -> None:
    height, width, _ = image.shape
    pixels = scratch(_PIXELS)
    for block in range(BLOCKS):
        x, y = block_corner(block)
        x, y, at = x + left, y + top, block * LANES
        columns, rows = min(BLOCK, width - x), min(BLOCK, height - y)
        if columns <= 0 or rows <= 0:
            continue
        store(pixels, 0, 1.0 - abs(load(state[3 + len(others)], at)))
        _write_rows(alphas, x, y, width, rows, pixels)
        for other in range(len(others)):
            store(pixels, 0, load(state[3 + other], at))
            _write_rows(others[other], x, y, width, rows, pixels)
        store_rows(pixels, 0, LANES, (load(state[0], at), load(state[1], at), load(state[2], at)))
        for row in range(rows):
            pixel = (y + row) * width + x
            if columns == BLOCK:
                store_first(image, pixel * 3, _BLOCK_ROW, load(pixels, row * _BLOCK_ROW))
            else:
                store_some(image, pixel * 3, 3 * columns, load(pixels, row * _BLOCK_ROW))


@kernel
def blend(
    counter: np.ndarray, tiles: Tiles, blending: Blending, wide: int | None, pictures: Pictures
) -> None:
    order, starts, splats = tiles.order, tiles.starts, tiles.splats
    (table, colors, reached, states), (images, others, alphas) = blending, pictures
    mode = flush_denormals()
    _, height, width, _ = images.shape
    channels = 3 if wide is None else wide
    covered = scratch(TILE_PIXELS)
    for task in tasks(counter, len(order)):
        tile = order[task]
        camera, left, top = tile_corner(tile, -(-width // TILE), -(-height // TILE))
        state = states[tile]
        transmittance = state[channels]
        for at in range(0, channels * TILE_PIXELS, LANES):
            store(state, at, spread(0.0))
        for block in range(BLOCKS):
            store(transmittance, block * LANES, select(inside(block, width - left, height - top), 1.0, -1.0))

        for first in range(starts[tile], starts[tile + 1], _BATCH):
            batch = range(np.uint64(first), np.uint64(min(first + _BATCH, starts[tile + 1])))
            open_blocks = _open_blocks(transmittance)
            if open_blocks == 0:
                reached[first : starts[tile + 1]] = 0
                break
            for entry in batch:
                reached[entry] = blocks_reached(footprint(table, splats[entry], left, top)) & open_blocks
                prefetch(colors, splats[entry] * channels)
            for entry in batch:
                prefetch(table, splats[min(int(np.int64(entry)) + _BATCH, len(splats) - 1)] * FIELDS)
                blocks = reached[entry]
                f, color = footprint(table, splats[entry], left, top), colors[np.uint32(splats[entry])]
                red, green, blue = color[0], color[1], color[2]
                alphas_on(f, blocks, covered)
                while blocks:
                    block, blocks = pop_block(blocks)
                    at = block * LANES
                    weight, behind = composite(load(covered, at), load(transmittance, at))
                    store(transmittance, at, behind)
                    store(state, at, fma(weight, red, load(state, at)))
                    store(state, at + TILE_PIXELS, fma(weight, green, load(state, at + TILE_PIXELS)))
                    store(state, at + 2 * TILE_PIXELS, fma(weight, blue, load(state, at + 2 * TILE_PIXELS)))
                    for channel in range(3, channels):
                        store(state[channel], at, fma(weight, color[channel], load(state[channel], at)))
        _write_tile(state, left, top, images[camera], others[camera], alphas[camera])
    restore_denormals(mode)
