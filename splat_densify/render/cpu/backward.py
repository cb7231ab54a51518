"""The gradient of blending. Like the forward pass, it runs front to back.

With g the gradient of a pixel, T its transmittance before a splat, and `remaining` the sum of weight *
(colour . g) over the splats behind it, less the share of the pixel's own alpha:

    dL/dalpha = T * (colour . g) - remaining / (1 - alpha)

Each entry's sums go to a slot of their own, and `splat_sum` adds the slots in order, so the result does
not depend on which thread took which tile.
"""

from typing import NamedTuple

import numpy as np

from splat_densify.kernels.jit import claim, flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, load_rows, load_some, prefetch, scratch, store
from splat_densify.kernels.simd import LANES, Lanes, fma, select, spread, total, totals
from splat_densify.render.cpu.constants import (
    BLOCK,
    BLOCKS,
    GAUSSIANS_PER_TASK,
    MAX_ALPHA,
    MIN_TRANSMITTANCE,
    TILE,
    TILE_PIXELS,
)
from splat_densify.render.cpu.footprint import (
    FIELDS,
    TO_LOG2,
    alphas_on,
    block_corner,
    composite,
    footprint,
    inside,
    offsets,
    pop_block,
    tile_corner,
)
from splat_densify.render.cpu.forward import Blending, Pictures
from splat_densify.render.cpu.groups import task_count
from splat_densify.render.cpu.tiles import Tiles
from splat_densify.render.cpu.vectors import add, dot, times

# A row of sums holds the gradients of these, in this order. Colour comes last and has any width.
MEAN, ABS_MEAN, FORM, LOG_OPACITY, COLOR = 0, 2, 4, 7, 8
_AHEAD = 8  # entries between asking for a splat and using it
_PIXELS = 4 * LANES


class Sums(NamedTuple):
    """The result of a backward pass, for `splat_sum`."""

    values: np.ndarray  # [slots, a multiple of sixteen]
    used: np.ndarray  # [slots], 1 where `values` was written
    firsts: np.ndarray  # as in `Tiles`


class Gradients(NamedTuple):
    means2d: np.ndarray
    abs_means2d: np.ndarray
    forms: np.ndarray
    opacities: np.ndarray
    colors: np.ndarray


@inline
def _read_block(plane: np.ndarray, x: int, y: int, width: int, columns: int, rows: int) -> Lanes:
    """A block of a picture of one channel, with zeros beyond its edges."""
    pixels = scratch(_PIXELS)
    for row in range(BLOCK):
        store(pixels, row * BLOCK, load_some(plane, (y + row) * width + x, columns if row < rows else 0))
    return load(pixels, 0)


@inline
def _read_tile(
    d_image: np.ndarray,
    d_others: np.ndarray,
    d_alphas: np.ndarray,
    state: np.ndarray,
    left: int,
    top: int,
    gradient: np.ndarray,
    remaining: np.ndarray,
) -> None:
    """Bring a tile's pixel gradients into block order, and start `remaining` from the finished `state`."""
    height, width, _ = d_image.shape
    pixels, channels = scratch(_PIXELS), 3 + len(d_others)
    for block in range(BLOCKS):
        x, y = block_corner(block)
        x, y, at = x + left, y + top, block * LANES
        columns, rows = min(BLOCK, width - x), min(BLOCK, height - y)
        for row in range(BLOCK):
            values = load_some(d_image, ((y + row) * width + x) * 3, columns * 3 if row < rows else 0)
            store(pixels, row * BLOCK * 3, values)
        red, green, blue = load_rows(pixels, 0, LANES, 3)
        store(gradient[0], at, red)
        store(gradient[1], at, green)
        store(gradient[2], at, blue)
        for other in range(len(d_others)):
            store(gradient[3 + other], at, _read_block(d_others[other], x, y, width, columns, rows))
        rest = spread(0.0)
        if d_alphas.size:
            rest = -_read_block(d_alphas, x, y, width, columns, rows) * abs(load(state[channels], at))
        for channel in range(channels):
            rest = fma(load(gradient[channel], at), load(state[channel], at), rest)
        store(remaining, at, rest)


@kernel
def blend_backward(
    counter: np.ndarray, tiles: Tiles, blending: Blending, wide: int | None, d_pictures: Pictures,
    result: Sums, workers: np.ndarray, workspace: np.ndarray,
) -> None:  # fmt: skip
    """Write the slot of each entry that reached a block. The alphas' gradient may have no pixels."""
    order, starts, splats, slots = tiles.order, tiles.starts, tiles.splats, tiles.slots
    (table, colors, reached, states), (d_images, d_planes, d_alphas) = blending, d_pictures
    sums, used = result.values, result.used
    mode = flush_denormals()
    _, height, width, _ = d_images.shape
    channels = 3 if wide is None else wide
    mine = workspace[claim(workers)]
    gradient, d_others = mine[:channels], mine[channels:]
    transmittance, remaining, passed = scratch(TILE_PIXELS), scratch(TILE_PIXELS), scratch(TILE_PIXELS)
    zero = spread(0.0)
    for task in tasks(counter, len(order)):
        tile = order[task]
        camera, left, top = tile_corner(tile, -(-width // TILE), -(-height // TILE))
        _read_tile(
            d_images[camera], d_planes[camera], d_alphas[camera], states[tile], left, top, gradient, remaining
        )
        for block in range(BLOCKS):
            store(transmittance, block * LANES, select(inside(block, width - left, height - top), 1.0, -1.0))

        for entry in range(np.uint64(starts[tile]), np.uint64(starts[tile + 1])):
            blocks, slot = reached[entry], np.uint32(slots[entry])
            used[slot] = blocks != 0
            if blocks == 0:
                continue
            upcoming = splats[min(int(np.int64(entry)) + _AHEAD, len(splats) - 1)]
            prefetch(table, upcoming * FIELDS)
            prefetch(colors, upcoming * channels)
            prefetch(sums, np.int64(slot) * sums.shape[1])
            f, color = footprint(table, splats[entry], left, top), colors[np.uint32(splats[entry])]
            rgb = color[0], color[1], color[2]
            a, c = f.steep * np.float32(1 / TO_LOG2), f.rest * np.float32(1 / TO_LOG2)
            d_rgb = zero, zero, zero
            d_level = d_x = d_y = abs_x = abs_y = d_uu = d_uy = d_yy = zero
            for channel in range(3, channels):
                store(d_others, channel * LANES, zero)
            # Three short loops, because the sums of one would not fit into AVX2's registers.
            alphas_on(f, blocks, passed)
            while blocks:
                block, blocks = pop_block(blocks)
                at = block * LANES
                alpha = load(passed, at)
                weight, behind = composite(alpha, load(transmittance, at))
                store(transmittance, at, behind)
                g = load(gradient, at), load(gradient, at + TILE_PIXELS), load(gradient, at + 2 * TILE_PIXELS)
                shade = dot(g, rgb)
                d_rgb = add(d_rgb, times(g, weight))
                for channel in range(3, channels):
                    other = load(gradient[channel], at)
                    shade = fma(other, color[channel], shade)
                    store(d_others, channel * LANES, fma(other, weight, load(d_others, channel * LANES)))
                own = weight * shade
                rest = load(remaining, at) - own
                store(remaining, at, rest)
                pull = own - rest * (alpha / (1.0 - alpha))  # dL/d(ln alpha)
                store(passed, at, select((behind > MIN_TRANSMITTANCE) & (alpha < MAX_ALPHA), pull, 0.0))
            blocks = reached[entry]
            while blocks:
                block, blocks = pop_block(blocks)
                u, dy = offsets(f, block)
                pull = load(passed, block * LANES)
                pull_u, pull_y = pull * u, pull * dy
                move_x = pull_u * a
                move_y = fma(move_x, f.shear, pull_y * c)
                d_level += pull
                d_x, d_y = d_x + move_x, d_y + move_y
                abs_x, abs_y = abs_x + abs(move_x), abs_y + abs(move_y)
                d_uu, d_uy, d_yy = fma(pull_u, u, d_uu), fma(move_x, dy, d_uy), fma(pull_y, dy, d_yy)
            row = sums[slot]
            store(row, 0, totals((d_x, d_y, abs_x, abs_y, -0.5 * d_uu, -d_uy, -0.5 * d_yy, d_level, *d_rgb)))
            for channel in range(3, channels):
                row[COLOR + channel] = total(load(d_others, channel * LANES))
    restore_denormals(mode)


@inline
def splat_sum(sums: Sums, splat: int, part: int) -> Lanes:
    """Sixteen columns, from `part` on, of the sum over a splat's slots."""
    (values, used, firsts), result, at = sums, spread(0.0), np.uint64(splat)
    for slot in range(np.uint64(firsts[at]), np.uint64(firsts[at + np.uint64(1)])):
        result += load_some(values, np.int64(slot) * values.shape[1] + part, LANES * np.int64(used[slot]))
    return result


@kernel
def collect(counter: np.ndarray, sums: Sums, opacities: np.ndarray, d: Gradients) -> None:
    """Add up the `sums` by splat, and hand the totals out."""
    (count, channels), row = d.colors.shape, scratch(LANES)
    for task in tasks(counter, task_count(count)):
        for splat in range(task * GAUSSIANS_PER_TASK, min((task + 1) * GAUSSIANS_PER_TASK, count)):
            store(row, 0, splat_sum(sums, splat, 0))
            at = np.uint64(splat)
            for axis in range(2):
                d.means2d[at, axis], d.abs_means2d[at, axis] = row[MEAN + axis], row[ABS_MEAN + axis]
            for term in range(3):
                d.forms[at, term] = row[FORM + term]
            d.opacities[at] = row[LOG_OPACITY] / opacities[at] if opacities[at] > 0 else 0.0
            for column in range(COLOR, COLOR + channels):
                if column % LANES == 0:
                    store(row, 0, splat_sum(sums, splat, column))
                d.colors[at, column - COLOR] = row[column % LANES]
