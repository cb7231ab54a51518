"""Blending splats into images, tile by tile and front to back.

A tile's state is a plane for each colour channel and a last one for transmittance, each stored block by
block. A pixel that has finished holds its transmittance negated. There are at least three channels, which
stay in registers; any others go through memory. The kernels take `wide`, the number of channels, as None
when it is three: Numba then compiles a version without the loops over the others. Those others have pictures
of their own, [C, D - 3, H, W].
"""

from typing import NamedTuple

import numpy as np

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, prefetch, scratch, store
from splat_densify.kernels.simd import LANES, bits, fma, select, spread
from splat_densify.render.cpu.constants import BLOCKS, TILE, TILE_PIXELS
from splat_densify.render.cpu.footprint import (
    FIELDS,
    alphas_on,
    blocks_reached,
    footprint,
    inside,
    passing,
    pop_block,
    tile_corner,
)
from splat_densify.render.cpu.pixels import write_colors, write_plane
from splat_densify.render.cpu.tiles import Tiles

_BATCH = 32  # entries between two looks at which blocks have finished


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
                y = np.int64(entry) - starts[tile]
                if y < TILE:  # fetch the pictures' memory meanwhile, a row at a time
                    pixel = (camera * height + top + y) * width + left
                    for at in range(0, TILE + 1, LANES):
                        prefetch(alphas, pixel + at)
                    for at in range(0, 3 * TILE + 1, LANES):
                        prefetch(images, 3 * pixel + at)
                prefetch(table, splats[min(int(np.int64(entry)) + _BATCH, len(splats) - 1)] * FIELDS)
                blocks = reached[entry]
                if blocks == 0:
                    continue
                f, color = footprint(table, splats[entry], left, top), colors[np.uint32(splats[entry])]
                red, green, blue = color[0], color[1], color[2]
                for own in range(0, alphas_on(f, blocks, covered, None), LANES):
                    block, blocks = pop_block(blocks)
                    at = block * LANES
                    alpha, before = load(covered, own), load(transmittance, at)
                    behind, takes = passing(alpha, before)
                    weight = select(takes, alpha * before, 0.0)
                    store(transmittance, at, select(takes, behind, -abs(before)))
                    store(state, at, fma(weight, red, load(state, at)))
                    store(state, at + TILE_PIXELS, fma(weight, green, load(state, at + TILE_PIXELS)))
                    store(state, at + 2 * TILE_PIXELS, fma(weight, blue, load(state, at + 2 * TILE_PIXELS)))
                    for channel in range(3, channels):
                        store(state[channel], at, fma(weight, color[channel], load(state[channel], at)))

        for at in range(0, TILE_PIXELS, LANES):
            store(covered, at, 1.0 - abs(load(transmittance, at)))
        write_colors(state, images[camera], left, top)
        write_plane(covered, alphas[camera], left, top)
        for channel in range(3, channels):
            write_plane(state[channel], others[camera, channel - 3], left, top)
    restore_denormals(mode)
