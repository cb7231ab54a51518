"""The anchored step of `shN` as one pass over memory on the CPU, a Gaussian's row in three vectors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.color_rows import FULL, by_channel, interleaved, load_row, store_row
from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import (
    load_some,
    store_first,
    store_some,
)
from splat_densify.kernels.simd import LANES, Lanes, bits, clamp, lane, spread, sqrt
from splat_densify.kernels.tally import totals
from splat_densify.kernels.threads import parallel
from splat_densify.optim.rmsprop.anchor import STEEPEST, TINY, Anchor, is_plain
from splat_densify.optim.rmsprop.cpu.plain import boost_table

_TASK = 1024  # rows


def step(shN: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], anchor: Anchor) -> Any:
    if not is_plain(shN, grad, state, group, anchor):
        return NotImplemented
    if not len(boosts := boost_table(group["alpha"], group["warmup"])):
        return NotImplemented
    columns = (state[name] for name in ("square_avg", "age", "anchor_slopes", "anchor_weight"))
    arrays = (tensor.numpy() for tensor in (shN, grad, *columns, *anchor))
    settings = tuple(np.float32(x) for x in (group["lr"], group["alpha"], 1 - group["alpha"], group["eps"]))
    parallel(_step, len(shN) // (2 * _TASK), *arrays, boosts, settings)
    torch.autograd.graph.increment_version(shN)
    torch.autograd.graph.increment_version(anchor.sh0)
    return None


@inline
def _advance(rest: Lanes, square: Lanes, boost: float, settings: Any) -> Any:
    """A vector's step, and its new mean square. Idle lanes must not divide by zero."""
    lr, alpha, blend, eps = settings
    square = alpha * square + blend * rest * rest
    return lr * rest / (sqrt(square) * boost + max(eps, np.float32(TINY))), square


@inline
def step_row(arrays: Any, row: int, grad: Any, color: Any, boost: float, settings: Any) -> None:
    """`grad` is the row's gradient, and `color` the three numbers of that of `sh0`."""
    values, squares, slopes, weights, sh0 = arrays
    (red, green, blue), bands, i = color, values.shape[1], np.uint64(row)
    width = 3 * bands
    weights[i] = settings[1] * weights[i] + red * red + green * green + blue * blue
    slope, square = load_some(slopes, row * bands, bands), load_row(squares, row * width, width)
    lean, pull = interleaved(slope, slope, slope), interleaved(spread(red), spread(green), spread(blue))
    rest = grad[0] - lean[0] * pull[0], grad[1] - lean[1] * pull[1], grad[2] - lean[2] * pull[2]
    a, square_a = _advance(rest[0], square[0], boost, settings)
    b, square_b = _advance(rest[1], square[1], boost, settings)
    c, square_c = _advance(rest[2], square[2], boost, settings)
    value = load_row(values, row * width, width)
    store_row(squares, row * width, width, (square_a, square_b, square_c))
    store_row(values, row * width, width, (value[0] - a, value[1] - b, value[2] - c))
    owed = totals(by_channel(a * lean[0], b * lean[1], c * lean[2]))
    for channel in range(3):
        sh0[i, 0, channel] += lane(owed, channel)
    r, g, b = by_channel(rest[0], rest[1], rest[2])
    slope += (r * red + g * green + b * blue) / (weights[i] + np.float32(TINY))
    slope = clamp(slope, spread(np.float32(-STEEPEST)), spread(np.float32(STEEPEST)))
    if bands == FULL:
        store_first(slopes, row * bands, FULL, slope)
    else:
        store_some(slopes, row * bands, bands, slope)


@inline
def forget_row(arrays: Any, row: int, keep: float) -> None:
    """The step of a row without a gradient."""
    values, squares, _, weights, _ = arrays
    width = 3 * values.shape[1]
    weights[np.uint64(row)] *= keep
    square = load_row(squares, row * width, width)
    store_row(squares, row * width, width, (square[0] * keep, square[1] * keep, square[2] * keep))


@kernel
def _step(
    counter: Any, values: Any, grads: Any, squares: Any, ages: Any, slopes: Any, weights: Any, sh0: Any,
    sh0_grads: Any, table: Any, settings: Any,
) -> None:  # fmt: skip
    mode = flush_denormals()
    count, bands, _ = values.shape
    oldest, width, arrays = np.uint64(len(table) - 1), 3 * bands, (values, squares, slopes, weights, sh0)
    for task in tasks(counter, -(-count // _TASK)):
        for i in range(np.uint64(task * _TASK), np.uint64(min((task + 1) * _TASK, count))):
            boost, row = table[min(np.uint64(np.int64(ages[i])), oldest)], np.int64(i)
            ages[i] += np.float32(1)
            red, green, blue = sh0_grads[i, 0, 0], sh0_grads[i, 0, 1], sh0_grads[i, 0, 2]
            grad = load_row(grads, row * width, width)
            size = abs(grad[0]) + abs(grad[1]) + abs(grad[2]) + (abs(red) + abs(green) + abs(blue))
            if bits(size <= 0.0) == 2**LANES - 1:  # the view did not show it
                forget_row(arrays, row, settings[1])
            else:
                step_row(arrays, row, grad, (red, green, blue), boost, settings)
    restore_denormals(mode)
