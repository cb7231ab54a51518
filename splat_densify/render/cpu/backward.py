"""The gradient of blending. Like the forward pass, it runs front to back.

With g the gradient of a pixel, T its transmittance before a splat, and `remaining` the sum of weight *
(colour . g) over that splat and those behind it, less the share of the pixel's own alpha:

    dL/dalpha = (T * (colour . g) - remaining) / (1 - alpha)

Each entry's sums go to a slot of their own, and `splat_sum` adds the slots in order, so the result does
not depend on which thread took which tile.
"""

from typing import Any, NamedTuple

import numpy as np

from splat_densify.kernels.jit import claim, flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, load_some, prefetch, scratch, store
from splat_densify.kernels.simd import LANES, Lanes, fma, gathered, select, spread
from splat_densify.kernels.tally import new_tally, tally, total, totals
from splat_densify.render.cpu.constants import (
    GAUSSIANS_PER_TASK,
    MAX_ALPHA,
    TILE,
    TILE_PIXELS,
)
from splat_densify.render.cpu.footprint import (
    FIELDS,
    TO_LOG2,
    Footprint,
    alphas_on,
    footprint,
    may_clamp,
    passing,
    pop_block,
    tile_corner,
)
from splat_densify.render.cpu.forward import Blending, Pictures
from splat_densify.render.cpu.groups import task_count
from splat_densify.render.cpu.pixels import read_colors, read_plane
from splat_densify.render.cpu.tiles import Tiles
from splat_densify.render.cpu.vectors import dot

# A row of sums holds the gradients of these, in this order. Colour comes last and has any width.
MEAN, ABS_MEAN, FORM, LOG_OPACITY, COLOR = 0, 2, 4, 7, 8
_TWO_PLANES = 2 * TILE_PIXELS
_AHEAD = 8  # entries between asking for a splat and using it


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
def _read_tile(
    d_pictures: Pictures, camera: int, left: int, top: int, channels: int, state: np.ndarray,
    gradient: np.ndarray, remaining: Any,
) -> None:  # fmt: skip
    """Bring a tile's pixel gradients into block order, and start `remaining` from the finished `state`."""
    d_images, d_others, d_alphas = d_pictures
    read_colors(d_images[camera], left, top, gradient)
    for channel in range(3, channels):
        read_plane(d_others[camera, channel - 3], left, top, gradient[channel])
    if d_alphas.size:
        read_plane(d_alphas[camera], left, top, remaining)
    for at in range(0, TILE_PIXELS, LANES):
        rest = -load(remaining, at) * abs(load(state[channels], at)) if d_alphas.size else spread(0.0)
        for channel in range(channels):
            rest = fma(load(gradient[channel], at), load(state[channel], at), rest)
        store(remaining, at, rest)


@inline
def _moments(f: Footprint, pixels: int, pulls: Any, offsets: Any, absgrad: bool) -> Any:
    """Sums of dL/d(ln alpha) times powers of u and v. Times `_factors`, they are the first eight columns."""
    level = x = y = abs_x = abs_y = uu = uv = vv = new_tally()
    for at in range(0, pixels, LANES):
        pull, u, v = load(pulls, at), load(offsets, at), load(offsets, TILE_PIXELS + at)
        pull_u, pull_v = pull * u, pull * v
        pull_y = fma(pull_u, f.slant, pull_v)
        level, x, y = tally(level, pull, 1), tally(x, pull_u, 1), tally(y, pull_y, 1)
        uu, uv, vv = tally(uu, pull_u, u), tally(uv, pull_u, v), tally(vv, pull_v, v)
        if absgrad:
            abs_x, abs_y = tally(abs_x, abs(pull_u), 1), tally(abs_y, abs(pull_y), 1)
    return x, y, abs_x, abs_y, uu, uv, vv, level


@inline
def _factors(f: Footprint) -> Lanes:
    x, y = f.x_scale * np.float32(1 / TO_LOG2), f.y_scale * np.float32(1 / TO_LOG2)
    height, half = np.float32(1) / f.y_scale, np.float32(0.5)
    return gathered((x, y, x, y, -half * f.width * f.width, -x * height, -half * height * height), 1.0)


@kernel
def blend_backward(
    counter: np.ndarray, tiles: Tiles, blending: Blending, wide: int | None, d_pictures: Pictures,
    absgrad: bool, result: Sums, workers: np.ndarray, workspace: np.ndarray,
) -> None:  # fmt: skip
    """Write the slot of each entry that reached a block. The alphas' gradient may have no pixels.

    Without `absgrad`, the two columns at `ABS_MEAN` are zero.
    """
    order, starts, splats, slots = tiles.order, tiles.starts, tiles.splats, tiles.slots
    table, colors, reached, states = blending
    sums, used = result.values, result.used
    mode = flush_denormals()
    _, height, width, _ = d_pictures.images.shape
    channels = 3 if wide is None else wide
    mine = workspace[claim(workers)]
    gradient, d_others = mine[:channels], mine[channels:]
    transmittance, remaining = scratch(TILE_PIXELS), scratch(TILE_PIXELS)
    alphas, pulls, offsets = scratch(TILE_PIXELS), scratch(TILE_PIXELS), scratch(_TWO_PLANES)
    zero = spread(0.0)
    for task in tasks(counter, len(order)):
        tile = order[task]
        camera, left, top = tile_corner(tile, -(-width // TILE), -(-height // TILE))
        _read_tile(d_pictures, camera, left, top, channels, states[tile], gradient, remaining)
        for at in range(0, TILE_PIXELS, LANES):
            store(transmittance, at, spread(1.0))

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
            d_red = d_green = d_blue = new_tally()
            for channel in range(3, channels):
                store(d_others, channel * LANES, zero)
            pixels = alphas_on(f, blocks, alphas, offsets)
            for own in range(0, pixels, LANES):
                block, blocks = pop_block(blocks)
                at = block * LANES
                alpha, before = load(alphas, own), load(transmittance, at)
                behind, takes = passing(alpha, before)
                store(transmittance, at, behind)  # it only falls, so a finished pixel stays so
                alpha = select(takes, alpha, 0.0)
                weight = alpha * before
                g = load(gradient, at), load(gradient, at + TILE_PIXELS), load(gradient, at + 2 * TILE_PIXELS)
                shade = dot(g, rgb)
                d_red, d_green = tally(d_red, g[0], weight), tally(d_green, g[1], weight)
                d_blue = tally(d_blue, g[2], weight)
                for channel in range(3, channels):
                    other = load(gradient[channel], at)
                    shade = fma(other, color[channel], shade)
                    store(d_others, channel * LANES, fma(other, weight, load(d_others, channel * LANES)))
                rest = load(remaining, at)
                store(remaining, at, fma(-weight, shade, rest))
                store(pulls, own, fma(before, shade, -rest) * (alpha / (1.0 - alpha)))  # dL/d(ln alpha)
            for own in range(0, pixels if may_clamp(f) else 0, LANES):
                store(pulls, own, select(load(alphas, own) < MAX_ALPHA, load(pulls, own), 0.0))
            row, moments = sums[slot], _moments(f, pixels, pulls, offsets, absgrad)
            store(row, 0, totals((*moments, d_red, d_green, d_blue)) * _factors(f))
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
