"""L1 + SSIM and its gradient, patch by patch so that every intermediate stays in cache.

SSIM is a function of four blurred moments: x, y, x^2 + y^2 and x y. Its derivatives by them, blurred again,
give the gradient. A patch therefore reads two window radii beyond its own pixels. Channels stay
interleaved: a pixel's neighbour in its row is three values away.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.jit import claim, flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, prefetch, scratch, store, store_some
from splat_densify.kernels.simd import LANES, Lanes, fma, select, spread, window
from splat_densify.kernels.tally import total
from splat_densify.kernels.threads import parallel, thread_count
from splat_densify.render.cpu.arrays import as_array, empty
from splat_densify.render.window import C1, C2, RADIUS, WINDOW

_WEIGHTS = np.array(WINDOW, np.float32)
_ROWS, _VALUES = 96, 16 * LANES  # a patch's own rows, and values in a row, at most
_REACH = LANES  # values that one blur reaches along a row, rounded up from 3 * RADIUS
_LINE = _VALUES + 5 * _REACH  # an odd number of cache lines, so that a column spreads over the cache's sets
_HEIGHT = _ROWS + 4 * RADIUS + 1
_PLANE = _HEIGHT * _LINE
# A thread's workspace has a plane for each moment and one for the pixels that count. After those come
# three lines, each with a row of the render, of the photo and of the pixels that count.
_COUNTED_PLANE, _LINES = 4 * _PLANE, 5 * _PLANE
_X, _Y, _COUNTED, _THREE_LINES = (index * _LINE for index in range(4))
_WORKSPACE = _LINES + 3 * _THREE_LINES
_COLUMN = _HEIGHT * LANES
_FOUR_COLUMNS = 4 * _COLUMN


@inline
def _blur_down(values: Any, at: int, stride: int, rows: int, out: Any, to: int, out_stride: int) -> None:
    """Two rows at a time, which share their loads: more would not fit into AVX2's registers.

    An odd count gets one more row, which may hold anything.
    """
    for _ in range((rows + 1) >> 1):
        above, below = load(values, at), load(values, at + stride)
        upper, lower = above * _WEIGHTS[RADIUS], below * _WEIGHTS[RADIUS]
        for tap in range(1, RADIUS + 1):
            higher = load(values, at - tap * stride)
            upper = fma(higher + below, _WEIGHTS[RADIUS + tap], upper)
            below = load(values, at + (tap + 1) * stride)
            lower = fma(above + below, _WEIGHTS[RADIUS + tap], lower)
            above = higher
        store(out, to, upper)
        store(out, to + out_stride, lower)
        at, to = at + 2 * stride, to + 2 * out_stride


@inline
def _blur_along(line: Any, first: int, values: int, out: Any, to: int) -> None:
    """Loads that straddle cache lines are slow, so half of the taps are cut from two whole vectors."""
    for at in range(first, first + values, LANES):
        own, right = load(line, at), load(line, at + LANES)
        result = fma(load(line, at - 3) + window(own, right, 3), _WEIGHTS[4], own * _WEIGHTS[RADIUS])
        result = fma(load(line, at - 6) + window(own, right, 6), _WEIGHTS[3], result)
        result = fma(load(line, at - 9) + window(own, right, 9), _WEIGHTS[2], result)
        result = fma(load(line, at - 12) + window(own, right, 12), _WEIGHTS[1], result)
        store(out, to + at - first, fma(load(line, at - 15) + window(own, right, 15), _WEIGHTS[0], result))


@inline
def _read_row(images: Any, row: int, first: int, values: int, line: np.ndarray) -> None:
    """Copy a row's `values` from `first` on. What is outside the images or not valid becomes zero."""
    render, photo, unit, valid = images
    low, high = max(first, 0), min(first + values, render.shape[1])
    if not 0 <= row < len(render) or high - low < values:
        for at in range(0, values, LANES):
            for plane in _X, _Y, _COUNTED:
                store(line, plane + at, spread(0.0))
    if not 0 <= row < len(render):
        return
    for at in range(low, high, LANES):
        prefetch(render, (row + 2) * render.shape[1] + at)
        prefetch(photo, (row + 2) * render.shape[1] + at)
    x, y, counted = line[_X + low - first :], line[_Y + low - first :], line[_COUNTED + low - first :]
    rendered, seen = render[row, low:], photo[row, low:]
    for i in range(np.uint64(high - low)):
        x[i], y[i], counted[i] = rendered[i], np.float32(seen[i]) * np.float32(unit), 1.0
    if valid.size:
        pixels, whole = valid[row, low // 3 : (high + 2) // 3], True
        for i in range(np.uint64(len(pixels))):
            whole &= pixels[i]
        for pixel in range(0 if whole else len(pixels)):
            if not pixels[pixel]:
                start = 3 * pixel - low % 3
                for at in range(max(start, 0), min(start + 3, high - low)):
                    x[at] = y[at] = counted[at] = 0.0


@inline
def _moments_along(line: np.ndarray, values: int, planes: np.ndarray) -> None:
    products = scratch(_THREE_LINES)
    for at in range(0, values + 4 * _REACH, LANES):
        x, y = load(line, _X + at), load(line, _Y + at)
        store(products, at, x * x + y * y)
        store(products, _LINE + at, x * y)
        store(planes, _COUNTED_PLANE + at, load(line, _COUNTED + at))
    for i in range(2):
        _blur_along(line, i * _LINE + _REACH, values + 2 * _REACH, planes, i * _PLANE + _REACH)
    for i in range(2):
        _blur_along(products, i * _LINE + _REACH, values + 2 * _REACH, planes, (2 + i) * _PLANE + _REACH)


@inline
def _similarity_down(column: np.ndarray, rows: int) -> Lanes:
    """A column's summed SSIM. Its derivatives, blurred down the column, replace the first three moments."""
    blurred, summed = scratch(_FOUR_COLUMNS), spread(0.0)
    for i in range(4):
        at = i * _PLANE + RADIUS * _LINE
        _blur_down(column, at, _LINE, rows + 2 * RADIUS, blurred, i * _COLUMN, LANES)
    for row in range(rows + 2 * RADIUS):
        at = row * LANES
        mx, my = load(blurred, at), load(blurred, _COLUMN + at)
        squares, product = load(blurred, 2 * _COLUMN + at), load(blurred, 3 * _COLUMN + at)
        power, joint = mx * mx + my * my, mx * my
        light, structure = 2.0 * joint + C1, 2.0 * (product - joint) + C2
        light_norm, structure_norm = power + C1, squares - power + C2
        inverse = load(column, _COUNTED_PLANE + (row + RADIUS) * _LINE) / (light_norm * structure_norm)
        by_product = light * inverse  # this and the next two are half of the derivatives
        value = by_product * structure
        store(blurred, at, inverse * (my * (structure - light) - mx * value * (structure_norm - light_norm)))
        store(blurred, _COLUMN + at, value * (light_norm * inverse))
        store(blurred, 2 * _COLUMN + at, by_product)
        if RADIUS <= row < rows + RADIUS:
            summed += value
    for i in range(3):
        to = i * _PLANE + 2 * RADIUS * _LINE
        _blur_down(blurred, i * _COLUMN + RADIUS * LANES, LANES, rows, column, to, _LINE)
    return summed


@inline
def _sign(x: Lanes, size: Lanes) -> Lanes:
    return select(x > 0.0, size, 0.0) - select(x < 0.0, size, 0.0)


@inline
def _error(work: np.ndarray, at: int) -> Lanes:
    return load(work, _X + at) - load(work, _Y + at)


@inline
def _line(row: int) -> int:
    """Where the workspace has a row of the images, until the third one after it replaces it."""
    return _LINES + row % 3 * _THREE_LINES


@inline
def _gradient_along(work: np.ndarray, row: int, values: int, weights: Any, out: np.ndarray) -> Any:
    """Write a row's gradient to `out`. Returns its summed L1 of the values, and of the slopes."""
    l1_weight, ssim_weight, slope_weight = weights
    above, line, below = work[_line(row - 1) :], work[_line(row) :], work[_line(row + 1) :]
    summed = slopes = spread(0.0)
    blurred = scratch(_THREE_LINES)
    for i in range(3):
        _blur_along(work, i * _PLANE + row * _LINE + 2 * _REACH, values, blurred, i * _LINE + 2 * _REACH)
    for at in range(2 * _REACH, values + 2 * _REACH, LANES):
        x, y = load(line, _X + at), load(line, _Y + at)
        summed += abs(x - y)
        d_ssim = load(blurred, at) - x * load(blurred, _LINE + at) + y * load(blurred, 2 * _LINE + at)
        store(blurred, at, _sign(x - y, spread(l1_weight)) - 2 * ssim_weight * d_ssim)
    for before, after, step in (line, line, 3), (above, below, 0):
        for at in range(2 * _REACH, values + 2 * _REACH if slope_weight else 0, LANES):
            error, counted = _error(line, at), load(line, _COUNTED + at)
            ahead, behind = error - _error(after, at + step), error - _error(before, at - step)
            slopes += abs(ahead) * counted
            signs = _sign(ahead, counted) + _sign(behind, load(before, _COUNTED + at - step))
            store(blurred, at, fma(signs, slope_weight, load(blurred, at)))
    for to in range(0, values, LANES):
        at = to + 2 * _REACH
        store_some(out, to, len(out) - to, load(blurred, at) * load(line, _COUNTED + at))
    return summed, slopes


@kernel
def _loss(
    counter: np.ndarray, images: Any, weights: Any, workers: np.ndarray, workspaces: np.ndarray,
    sums: np.ndarray, gradient: np.ndarray,
) -> None:  # fmt: skip
    """Write each patch's L1, SSIM and L1 of slopes to `sums`, and the gradient of the weighted loss."""
    mode = flush_denormals()
    work = workspaces[claim(workers)]
    (height, length), (down, across, _) = gradient.shape, sums.shape
    vectors = -(-length // LANES)
    for task in tasks(counter, down * across):
        i, j = task // across, task % across
        top, left = i * height // down, j * vectors // across * LANES
        rows, values = (i + 1) * height // down - top, (j + 1) * vectors // across * LANES - left
        l1 = similarity = slopes = spread(0.0)
        for row in range(rows + 4 * RADIUS):
            _read_row(images, top + row - 2 * RADIUS, left - 2 * _REACH, values + 4 * _REACH, work[_LINES:])
            _moments_along(work[_LINES:], values, work[row * _LINE :])
        for at in range(_REACH, values + 3 * _REACH, LANES):
            summed = _similarity_down(work[at:], rows)
            if 2 * _REACH <= at < values + 2 * _REACH:
                similarity += summed
        for row in range(-2, rows):
            next_line = work[_line(row + 1 + 2 * RADIUS) :]
            _read_row(images, top + row + 1, left - 2 * _REACH, values + 4 * _REACH, next_line)
            if row >= 0:
                for at in range(0, values, LANES):
                    prefetch(gradient, (top + row + 1) * length + left + at)
                of_row = _gradient_along(work, row + 2 * RADIUS, values, weights, gradient[top + row, left:])
                l1, slopes = l1 + of_row[0], slopes + of_row[1]
        sums[i, j, 0], sums[i, j, 1], sums[i, j, 2] = total(l1), total(similarity), total(slopes)
    restore_denormals(mode)


def photometric_loss(
    render: Tensor, photo: Tensor, valid: Tensor | None, ssim_weight: float, slope_weight: float = 0.0
) -> Any:
    if render.dtype != torch.float32 or photo.requires_grad:
        return NotImplemented
    return FusedLoss.apply(render, photo, valid, ssim_weight, slope_weight)


class FusedLoss(torch.autograd.Function):
    """`photometric_loss` for a float32 render on the CPU."""

    @staticmethod
    def forward(
        ctx: Any, render: Tensor, photo: Tensor, valid: Tensor | None, ssim_weight: float, slope_weight: float
    ) -> Tensor:
        height, width, _ = render.shape
        photo, unit = (photo, 1 / 255) if photo.dtype == torch.uint8 else (photo.float(), 1.0)
        mask = np.empty((0, 0), np.bool_) if valid is None else as_array(valid)
        count = 3 * max(1, height * width if valid is None else int(np.count_nonzero(mask)))
        down, across = -(-height // _ROWS), -(-3 * width // _VALUES)
        sums, gradient = np.empty((down, across, 3), np.float64), empty(height, 3 * width)
        images = as_array(render).reshape(height, -1), as_array(photo).reshape(height, -1), unit, mask
        weights = (1 - ssim_weight) / count, ssim_weight / count, slope_weight / count
        workspaces = np.zeros(1, np.int64), empty(thread_count(), _WORKSPACE)
        parallel(_loss, down * across, images, weights, *workspaces, sums, gradient)
        ctx.save_for_backward(torch.from_numpy(gradient.reshape(render.shape)))
        l1, similarity, slopes = sums.sum((0, 1)) / count
        loss = (1 - ssim_weight) * l1 + ssim_weight * (1 - similarity) + slope_weight * slopes
        return torch.from_numpy(np.array(loss, np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = ctx.saved_tensors
        return gradient if d_loss.item() == 1 else gradient * d_loss, None, None, None, None
