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
from splat_densify.kernels.memory import load, scratch, store, store_some
from splat_densify.kernels.simd import LANES, Lanes, fma, select, spread, total, window
from splat_densify.kernels.threads import parallel, thread_count
from splat_densify.render.cpu.arrays import as_array, empty
from splat_densify.render.window import C1, C2, RADIUS, WINDOW

_WEIGHTS = np.array(WINDOW, np.float32)
_ROWS, _VALUES = 54, 20 * LANES  # a patch's own rows, and values in a row, at most
_BAND = 4  # rows that are blurred together. The last band may run into rows that hold anything
_REACH = LANES  # values that one blur reaches along a row, rounded up from 3 * RADIUS
_LINE = _VALUES + 5 * _REACH  # an odd number of cache lines, so that a column spreads over the cache's sets
_HEIGHT = _ROWS + 4 * RADIUS
_PLANE = _HEIGHT * _LINE
# Where a thread's workspace keeps the render, the photo, the pixels that count and the moments.
_X, _Y, _COUNTED, _MOMENTS, _WORKSPACE = (index * _PLANE for index in (0, 1, 2, 3, 7))
_GRADIENT = _MOMENTS + 3 * _PLANE
_COLUMN = _HEIGHT * LANES
_THREE_COLUMNS, _FOUR_COLUMNS, _THREE_LINES = 3 * _COLUMN, 4 * _COLUMN, 3 * _LINE


@inline
def _blur_down(values: Any, at: int, stride: int) -> Lanes:
    result = load(values, at) * _WEIGHTS[RADIUS]
    for tap in range(1, RADIUS + 1):
        pair = load(values, at - tap * stride) + load(values, at + tap * stride)
        result = fma(pair, _WEIGHTS[RADIUS + tap], result)
    return result


@inline
def _blur_rows(values: Any, at: int, stride: int, out: Any, to: int, out_stride: int) -> None:
    """`_blur_down` of `_BAND` rows. They share their loads, because nothing is stored in between."""
    a, b = _blur_down(values, at, stride), _blur_down(values, at + stride, stride)
    c, d = _blur_down(values, at + 2 * stride, stride), _blur_down(values, at + 3 * stride, stride)
    store(out, to, a)
    store(out, to + out_stride, b)
    store(out, to + 2 * out_stride, c)
    store(out, to + 3 * out_stride, d)


@inline
def _blur_along(values: Any, at: int) -> Lanes:
    """Loads that straddle cache lines are slow, so half of the taps are cut from two whole vectors."""
    own, right = load(values, at), load(values, at + LANES)
    result = fma(load(values, at - 3) + window(own, right, 3), _WEIGHTS[4], own * _WEIGHTS[RADIUS])
    result = fma(load(values, at - 6) + window(own, right, 6), _WEIGHTS[3], result)
    result = fma(load(values, at - 9) + window(own, right, 9), _WEIGHTS[2], result)
    result = fma(load(values, at - 12) + window(own, right, 12), _WEIGHTS[1], result)
    return fma(load(values, at - 15) + window(own, right, 15), _WEIGHTS[0], result)


@inline
def _read_row(
    render: np.ndarray,
    photo: np.ndarray,
    unit: float,
    valid: np.ndarray,
    row: int,
    first: int,
    line: np.ndarray,
) -> None:
    """Copy a row of the images from value `first` on. What is outside them or not valid becomes zero."""
    for at in range(0, _LINE, LANES):
        store(line, _COUNTED + at, spread(0.0))
    low, high = max(first, 0), min(first + _LINE, render.shape[1])
    if 0 <= row < len(render):
        x, y, counted = line[_X + low - first :], line[_Y + low - first :], line[_COUNTED + low - first :]
        rendered, seen = render[row, low:], photo[row, low:]
        for i in range(np.uint64(high - low)):
            x[i], y[i], counted[i] = rendered[i], np.float32(seen[i]) * np.float32(unit), 1.0
        if valid.size:
            pixels, whole = valid[row, low // 3 : (high + 2) // 3], True
            for i in range(np.uint64(len(pixels))):
                whole &= pixels[i]
            for i in range(np.uint64(0 if whole else high - low)):
                counted[i] = valid[row, (i + np.uint64(low)) // np.uint64(3)]
    for at in range(0, _LINE, LANES):
        keep = load(line, _COUNTED + at) > 0.0
        store(line, _X + at, select(keep, load(line, _X + at), 0.0))
        store(line, _Y + at, select(keep, load(line, _Y + at), 0.0))


@inline
def _moments_down(work: np.ndarray, rows: int, values: int) -> None:
    column = scratch(_FOUR_COLUMNS)
    for at in range(0, values + 4 * _REACH, LANES):
        for row in range(rows + 4 * RADIUS):
            x, y = load(work, _X + row * _LINE + at), load(work, _Y + row * _LINE + at)
            store(column, row * LANES, x)
            store(column, _COLUMN + row * LANES, y)
            store(column, 2 * _COLUMN + row * LANES, x * x + y * y)
            store(column, 3 * _COLUMN + row * LANES, x * y)
        for moment in range(4):
            for row in range(RADIUS, rows + 3 * RADIUS, _BAND):
                to = _MOMENTS + moment * _PLANE + row * _LINE + at
                _blur_rows(column, moment * _COLUMN + row * LANES, LANES, work, to, _LINE)


@inline
def _similarity_along(line: np.ndarray, values: int) -> Lanes:
    """A row's summed SSIM. Its derivatives, blurred along the row, replace the first three moments."""
    slopes, summed = scratch(_THREE_LINES), spread(0.0)
    for at in range(_REACH, values + 3 * _REACH, LANES):
        mx, my = _blur_along(line, _MOMENTS + at), _blur_along(line, _MOMENTS + _PLANE + at)
        squares = _blur_along(line, _MOMENTS + 2 * _PLANE + at)
        product = _blur_along(line, _MOMENTS + 3 * _PLANE + at)
        power, joint = mx * mx + my * my, mx * my
        light, structure = 2.0 * joint + C1, 2.0 * (product - joint) + C2
        light_norm, structure_norm = power + C1, squares - power + C2
        inverse = load(line, _COUNTED + at) / (light_norm * structure_norm)
        value = light * structure * inverse
        store(
            slopes,
            at,
            2.0 * inverse * (my * (structure - light) - mx * value * (structure_norm - light_norm)),
        )
        store(slopes, _LINE + at, -2.0 * value * light_norm * inverse)
        store(slopes, 2 * _LINE + at, 2.0 * light * inverse)
        if 2 * _REACH <= at < values + 2 * _REACH:
            summed += value
    for slope in range(3):
        for at in range(2 * _REACH, values + 2 * _REACH, LANES):
            store(line, _MOMENTS + slope * _PLANE + at, _blur_along(slopes, slope * _LINE + at))
    return summed


@inline
def _sign(x: Lanes, size: Lanes) -> Lanes:
    return select(x > 0.0, size, select(x < 0.0, -size, 0.0))


@inline
def _error(work: np.ndarray, at: int) -> Lanes:
    return load(work, _X + at) - load(work, _Y + at)


@inline
def _gradient_down(work: np.ndarray, rows: int, values: int, weights: Any) -> tuple[Lanes, Lanes]:
    """The patch's summed L1 of the values, and of the slopes. The gradient replaces the last moment."""
    l1_weight, ssim_weight, slope_weight = weights
    summed = slopes = spread(0.0)
    blurred = scratch(_THREE_COLUMNS)
    for column in range(2 * _REACH, values + 2 * _REACH, LANES):
        for moment in range(3):
            for row in range(2 * RADIUS, rows + 2 * RADIUS, _BAND):
                at = _MOMENTS + moment * _PLANE + row * _LINE + column
                _blur_rows(work, at, _LINE, blurred, moment * _COLUMN + row * LANES, LANES)
        for row in range(2 * RADIUS, rows + 2 * RADIUS):
            at = row * _LINE + column
            x, y, counted = load(work, _X + at), load(work, _Y + at), load(work, _COUNTED + at)
            summed += abs(x - y)
            d_ssim = load(blurred, row * LANES) + x * load(blurred, _COLUMN + row * LANES)
            d_ssim += y * load(blurred, 2 * _COLUMN + row * LANES)
            gradient = _sign(x - y, spread(l1_weight)) - ssim_weight * d_ssim
            for step in (3, _LINE):
                if slope_weight:
                    ahead, behind = (x - y) - _error(work, at + step), (x - y) - _error(work, at - step)
                    slopes += abs(ahead) * counted
                    gradient += (
                        _sign(ahead, counted) + _sign(behind, load(work, _COUNTED + at - step))
                    ) * slope_weight
            store(work, _GRADIENT + at, gradient * counted)
    return summed, slopes


@kernel
def _loss(
    counter: np.ndarray,
    render: np.ndarray,
    photo: np.ndarray,
    unit: float,
    valid: np.ndarray,
    weights: Any,
    workers: np.ndarray,
    workspaces: np.ndarray,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write each patch's L1, SSIM and L1 of slopes to `sums`, and the gradient of the weighted loss."""
    mode = flush_denormals()
    work = workspaces[claim(workers)]
    (height, length), (down, across, _) = render.shape, sums.shape
    vectors = -(-length // LANES)
    for task in tasks(counter, down * across):
        i, j = task // across, task % across
        top, left = i * height // down, j * vectors // across * LANES
        rows, values = (i + 1) * height // down - top, (j + 1) * vectors // across * LANES - left
        for row in range(rows + 4 * RADIUS):
            _read_row(
                render, photo, unit, valid, top + row - 2 * RADIUS, left - 2 * _REACH, work[row * _LINE :]
            )
        _moments_down(work, rows, values)
        similarity = spread(0.0)
        for row in range(RADIUS, rows + 3 * RADIUS):
            summed = _similarity_along(work[row * _LINE :], values)
            if 2 * RADIUS <= row < rows + 2 * RADIUS:
                similarity += summed
        l1, slopes = _gradient_down(work, rows, values, weights)
        sums[i, j, 0], sums[i, j, 1], sums[i, j, 2] = total(l1), total(similarity), total(slopes)
        for row in range(rows):
            for at in range(0, values, LANES):
                result = load(work, _GRADIENT + (row + 2 * RADIUS) * _LINE + 2 * _REACH + at)
                store_some(gradient[top + row], left + at, length - left - at, result)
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
        parallel(_loss, down * across, *images, weights, *workspaces, sums, gradient)
        ctx.save_for_backward(torch.from_numpy(gradient.reshape(render.shape)))
        l1, similarity, slopes = sums.sum((0, 1)) / count
        loss = (1 - ssim_weight) * l1 + ssim_weight * (1 - similarity) + slope_weight * slopes
        return torch.from_numpy(np.array(loss, np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = ctx.saved_tensors
        return gradient if d_loss.item() == 1 else gradient * d_loss, None, None, None, None
