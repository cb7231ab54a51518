"""Blending and its gradient on a GPU, by the formulas of `cpu/forward.py` and `cpu/backward.py`.

A program is one warp, and owns a patch of 16 x 8 pixels: four in one row for each thread, so that values are
[4, 32]. It loads 32 splats of its tile's list ahead, one a thread, and keeps those that reach the patch. All
threads then blend these one by one, from the cache. The backward pass sums a splat's gradients over the patch
and adds them with one atomic instruction, after LiteGS and VkSplat.
"""

import math

import triton
import triton.language as tl

from splat_densify.kernels.launch import anywhere
from splat_densify.render.cpu import constants
from splat_densify.render.cuda.ellipse import MIN_LEVEL, clamp
from splat_densify.render.cuda.tile_lists import TILE, two_searches

WIDE, HIGH = tl.constexpr(16), tl.constexpr(8)
PAIRS = tl.constexpr(6)  # in a row of the table, which holds floats two by two so that it takes fewer loads
# A row of sums holds the gradients of these, in this order. There are four colours.
MEAN, ABS_MEAN, FORM, LOG_OPACITY, COLOR, SUMS = map(tl.constexpr, (0, 2, 4, 7, 8, 12))
ID_BITS, ID_MASK, NONE = map(tl.constexpr, (26, 2**26 - 1, 2**31 - 1))  # above an id lies its place among 32
MAX_ALPHA, MIN_TRANSMITTANCE = tl.constexpr(constants.MAX_ALPHA), tl.constexpr(constants.MIN_TRANSMITTANCE)
SLOPE = tl.constexpr(2 * math.log(2))  # of -ln alpha along v, over v, where log2 alpha = -v^2
_SIZES = ["room", "width", "height"]


@triton.jit
def pair(row: tl.tensor) -> tuple[tl.tensor, ...]:
    both = tl.load(row)
    return both.to(tl.int32).to(tl.float32, bitcast=True), (both >> 32).to(tl.int32).to(
        tl.float32, bitcast=True
    )


@triton.jit
def _store_pair(row: tl.tensor, first: tl.tensor, second: tl.tensor, mask: tl.tensor) -> None:
    low, high = first.to(tl.uint32, bitcast=True).to(tl.int64), second.to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(row, low | (high << 32), mask)


@triton.jit
def store_splat(
    row: tl.tensor, mask: tl.tensor, x: tl.tensor, y: tl.tensor, narrow: tl.tensor, shear: tl.tensor,
    flat: tl.tensor, opacity: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor, fourth: tl.tensor,
) -> None:  # fmt: skip
    """Its row of the table. Reading `ridge`, at the end, brings the colours into the cache."""
    slant = narrow * shear
    ridge = -narrow * slant / (slant * slant + flat * flat)  # dy / dx of the highest point in each column
    _store_pair(row, x, y, mask)
    _store_pair(row + 1, narrow, shear, mask)
    _store_pair(row + 2, flat, tl.log2(opacity), mask)
    _store_pair(row + 3, red, green, mask)
    _store_pair(row + 4, blue, fourth, mask)
    _store_pair(row + 5, ridge, ridge, mask)


@triton.jit
def _patch(tiles: tl.tensor, room: tl.tensor, width: tl.tensor, height: tl.tensor) -> tuple[tl.tensor, ...]:
    """The centre of its first pixel, its tile's entries, and its pixels' places and mask as [128]."""
    across, down = (width + WIDE - 1) // WIDE, (height + HIGH - 1) // HIGH
    left, band = tl.program_id(0) % across * WIDE, tl.program_id(0) // across
    top, camera = band % down * HIGH, band // down
    tile = (camera * ((height + TILE - 1) // TILE) + top // TILE) * (
        (width + TILE - 1) // TILE
    ) + left // TILE
    start, end = two_searches(tiles, room, tile, tile + 1)
    each = tl.arange(0, 128)
    x, y = left + each // 32 * 4 + each % 4, top + each % 32 // 4
    places = (camera * height + y).to(tl.int64) * width + x
    return left + 0.5, top + 0.5, start, end, places, (x < width) & (y < height)


@triton.jit
def _entries(
    at: tl.tensor, end: tl.tensor, first: tl.tensor, stop: tl.tensor, slots: tl.tensor, ids: tl.tensor,
    order: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """32 splats of the list, which goes on at `end` with the tail from `first`. From `stop` on, -1."""
    at += tl.arange(0, 32)
    listed = tl.load(ids + tl.load(slots + at, at < end, 0), at < end, -1)
    return tl.maximum(listed, tl.load(order + (at - end + first), (at >= end) & (at < stop), -1).to(tl.int32))


@triton.jit
def _reaching(table: tl.tensor, splats: tl.tensor, left: tl.tensor, top: tl.tensor) -> tl.tensor:
    """A queue for `_next`. A splat is highest in the patch's nearest row, or else in its nearest column."""
    row = table + tl.maximum(splats, 0) * PAIRS
    x, y = pair(row)
    narrow, shear = pair(row + 1)
    flat, level = pair(row + 2)
    ridge, _ = pair(row + 5)
    left, top = left - x, top - y
    right, bottom = left + (WIDE - 1), top + (HIGH - 1)
    dy = clamp(0.0, top, bottom)
    v, t = narrow * clamp(0.0, left + shear * dy, right + shear * dy), flat * dy
    drop, dx = v * v + t * t, clamp(0.0, left, right)
    dy = clamp(ridge * dx, top, bottom)
    v, t = narrow * (dx + shear * dy), flat * dy
    reaches = (splats >= 0) & (level - tl.minimum(drop, v * v + t * t) >= MIN_LEVEL - 0.01)
    return tl.where(reaches, (tl.arange(0, 32) << ID_BITS) | splats, NONE)


@triton.jit
def _next(queue: tl.tensor) -> tuple[tl.tensor, ...]:
    """Its first, or `NONE`, and the queue without it."""
    first = tl.min(queue)
    return first, tl.where(queue == first, NONE, queue)


@triton.jit
def _composite(
    row: tl.tensor, left: tl.tensor, top: tl.tensor, transmittance: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Put a splat behind the pixels. Both passes call this, so they agree on every cut.

    A pixel that has finished goes on darkening, and so never takes weight again.
    """
    lanes = tl.arange(0, 32)
    x, y = pair(row)
    narrow, shear = pair(row + 1)
    flat, level = pair(row + 2)
    dx, dy = left + (lanes % 4).to(tl.float32) - x, top + (lanes // 4).to(tl.float32) - y
    t, first = flat * dy, narrow * (shear * dy + dx)
    v = narrow * (tl.arange(0, 4) * 4).to(tl.float32)[:, None] + first[None, :]
    exponent = (level - t * t)[None, :] - v * v
    alpha = tl.where(exponent >= MIN_LEVEL, tl.minimum(tl.exp2(exponent), MAX_ALPHA), 0.0)
    weight = alpha * transmittance
    behind = transmittance - weight
    return tl.where(behind > MIN_TRANSMITTANCE, weight, 0.0), behind, alpha, v, t, dy, narrow, shear, flat


@triton.jit
def _read(picture: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """As a flat run, which every release of Triton lays out alike."""
    return tl.reshape(tl.load(picture, inside, 0.0), [4, 32])


@triton.jit(do_not_specialize=_SIZES)
def forward(
    table: tl.tensor, tiles: tl.tensor, slots: tl.tensor, ids: tl.tensor, order: tl.tensor, tail: tl.tensor,
    room: tl.tensor, width: tl.tensor, height: tl.tensor, images: tl.tensor, fourths: tl.tensor,
    alphas: tl.tensor, FOURTH: tl.constexpr,
) -> None:  # fmt: skip
    left, top, at, end, places, inside = _patch(tiles, room, width, height)
    first = tl.load(tail).to(tl.int32)
    stop = end + tl.load(tail + 1).to(tl.int32) - first
    transmittance, red = tl.reshape(inside.to(tl.float32), [4, 32]), tl.zeros([4, 32], tl.float32)
    green, blue, fourth, covered = red, red, red, red
    splats = _entries(at, end, first, stop, slots, ids, order)
    while (at < stop) & anywhere(transmittance > MIN_TRANSMITTANCE):
        at += 32
        upcoming = _entries(at, end, first, stop, slots, ids, order)
        splat, queue = _next(_reaching(table, splats, left, top))
        splats = upcoming
        while splat != NONE:
            row = table + (splat & ID_MASK) * PAIRS
            splat, queue = _next(queue)
            weight, transmittance, _a, _v, _t, _dy, _n, _s, _f = _composite(row, left, top, transmittance)
            r, g = pair(row + 3)
            b, f = pair(row + 4)
            red, green, blue, covered = (
                red + weight * r,
                green + weight * g,
                blue + weight * b,
                covered + weight,
            )
            if FOURTH:
                fourth += weight * f
    tl.store(images + 3 * places, tl.reshape(red, [128]), inside)
    tl.store(images + 3 * places + 1, tl.reshape(green, [128]), inside)
    tl.store(images + 3 * places + 2, tl.reshape(blue, [128]), inside)
    tl.store(alphas + places, tl.reshape(covered, [128]), inside)
    if FOURTH:
        tl.store(fourths + places, tl.reshape(fourth, [128]), inside)


@triton.jit
def _swapped(values: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """From the thread whose number differs in `BIT`. The compiler reduces this to one shuffle."""
    bits = tl.reshape(values.to(tl.int32, bitcast=True), [16 // BIT, 2, BIT])
    other = (tl.sum(bits, 1)[:, None, :] - bits).to(tl.int64)  # as the interpreter of Triton 3.0 sums anyway
    return tl.reshape(other.to(tl.int32), [32]).to(tl.float32, bitcast=True)


@triton.jit
def _merged(a: tl.tensor, b: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """One step of two sums over the warp. Threads with `BIT` go on with `b`, and the others with `a`."""
    upper = (tl.arange(0, 32) & BIT) != 0
    return tl.where(upper, b, a) + _swapped(tl.where(upper, a, b), BIT)


@triton.jit(do_not_specialize=[*_SIZES, "by_alpha"])
def backward(
    table: tl.tensor, tiles: tl.tensor, slots: tl.tensor, ids: tl.tensor, order: tl.tensor, tail: tl.tensor,
    room: tl.tensor, width: tl.tensor, height: tl.tensor, images: tl.tensor, fourths: tl.tensor,
    alphas: tl.tensor, d_images: tl.tensor, d_fourths: tl.tensor, d_alphas: tl.tensor, by_alpha: tl.tensor,
    sums: tl.tensor, FOURTH: tl.constexpr, ABSGRAD: tl.constexpr,
) -> None:  # fmt: skip
    """Add to `sums`. A pixel's alpha counts as a channel in which every splat is 1."""
    left, top, at, end, places, inside = _patch(tiles, room, width, height)
    first = tl.load(tail).to(tl.int32)
    stop = end + tl.load(tail + 1).to(tl.int32) - first
    d_red, d_green = _read(d_images + 3 * places, inside), _read(d_images + 3 * places + 1, inside)
    d_blue, with_alpha = _read(d_images + 3 * places + 2, inside), inside & (places * 0 + by_alpha > 0)
    d_alpha = _read(d_alphas + places, with_alpha)
    remaining = d_alpha * _read(alphas + places, with_alpha) + d_red * _read(images + 3 * places, inside)
    remaining += d_green * _read(images + 3 * places + 1, inside)
    remaining += d_blue * _read(images + 3 * places + 2, inside)
    if FOURTH:
        d_fourth = _read(d_fourths + places, inside)
        remaining += d_fourth * _read(fourths + places, inside)
    transmittance, lanes = tl.reshape(inside.to(tl.float32), [4, 32]), tl.arange(0, 32)
    gain = tl.where(lanes < FORM, SLOPE, tl.where(lanes < LOG_OPACITY, -SLOPE, 1.0))
    adds = (lanes < COLOR + 3 + FOURTH) & ((lanes < ABS_MEAN + 2 * ABSGRAD) | (lanes >= FORM))
    splats = _entries(at, end, first, stop, slots, ids, order)
    while (at < stop) & anywhere(transmittance > MIN_TRANSMITTANCE):
        at += 32
        upcoming = _entries(at, end, first, stop, slots, ids, order)
        splat, queue = _next(_reaching(table, splats, left, top))
        splats = upcoming
        while splat != NONE:
            index = splat & ID_MASK
            row = table + index * PAIRS
            splat, queue = _next(queue)
            weight, transmittance, alpha, v, t, dy, narrow, shear, flat = _composite(
                row, left, top, transmittance
            )
            r, g = pair(row + 3)
            b, f = pair(row + 4)
            shade = d_alpha + d_red * r + d_green * g + d_blue * b
            if FOURTH:
                shade += d_fourth * f
            remaining -= weight * shade
            beyond = remaining * tl.rsqrt(transmittance * transmittance + 1e-30)  # a division takes longer
            pull = tl.where(alpha < MAX_ALPHA, weight * (shade - beyond), 0.0)  # dL/d(ln alpha)
            pull_v = pull * v
            total, move_x = tl.sum(pull, 0), narrow * tl.sum(pull_v, 0)
            pull_t = total * t
            moves = _merged(move_x, shear * move_x + flat * pull_t, 1)
            if ABSGRAD:
                move_y = tl.abs(pull) * tl.abs(narrow * shear * v + (flat * t)[None, :])
                moves = _merged(moves, _merged(narrow * tl.sum(tl.abs(pull_v), 0), tl.sum(move_y, 0), 1), 2)
            else:
                moves += _swapped(moves, 2)
            forms = _merged(_merged(tl.sum(pull_v * v, 0), move_x * dy, 1), _merged(pull_t * t, total, 1), 2)
            last = tl.sum(weight * d_blue, 0)
            last = _merged(last, tl.sum(weight * d_fourth, 0), 1) if FOURTH else last + _swapped(last, 1)
            colors = _merged(_merged(tl.sum(weight * d_red, 0), tl.sum(weight * d_green, 0), 1), last, 2)
            every = _merged(_merged(moves, forms, 4), colors + _swapped(colors, 4), 8)
            every += _swapped(every, 16)
            tl.atomic_add(sums + lanes + index * SUMS, every * gain, adds, sem="relaxed")
