"""The anchored step of `shN` as one pass over memory on the CPU, a Gaussian's row in three vectors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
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
from splat_densify.kernels.simd import LANES, Lanes, bits, lane, spread, sqrt, totals
from splat_densify.kernels.threads import parallel
from splat_densify.optim.rmsprop.anchor import TINY, Anchor, is_plain
from splat_densify.optim.rmsprop.cpu.plain import boost_table

_TASK = 1024  # rows
_ROOM = 3 * LANES
_FULL = 15  # harmonics at degree 3
_TAIL = 3 * _FULL - 2 * LANES  # values in the last vector of their row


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
def _row(array: Any, at: int, width: int) -> Any:
    """Idle lanes hold zeros."""
    first, second = load_some(array, at, width), load_some(array, at + LANES, width - LANES)
    return first, second, load_some(array, at + 2 * LANES, width - 2 * LANES)


@inline
def _store_row(array: Any, at: int, width: int, row: Any) -> None:
    """The usual width does without a masked store, which is slow."""
    store_some(array, at, width, row[0])
    store_some(array, at + LANES, width - LANES, row[1])
    if width == 3 * _FULL:
        store_first(array, at + 2 * LANES, _TAIL, row[2])
    else:
        store_some(array, at + 2 * LANES, width - 2 * LANES, row[2])


@inline
def _interleaved(red: Lanes, green: Lanes, blue: Lanes) -> Any:
    room = scratch(_ROOM)
    store_rows(room, 0, LANES, (red, green, blue))
    return load(room, 0), load(room, LANES), load(room, 2 * LANES)


@inline
def _by_channel(a: Lanes, b: Lanes, c: Lanes) -> Any:
    """The reverse of `_interleaved`."""
    room = scratch(_ROOM)
    store(room, 0, a)
    store(room, LANES, b)
    store(room, 2 * LANES, c)
    return load_rows(room, 0, LANES, 3)


@inline
def _advance(rest: Lanes, square: Lanes, boost: float, settings: Any) -> Any:
    """A vector's step, and its new mean square. Idle lanes must not divide by zero."""
    lr, alpha, blend, eps = settings
    square = alpha * square + blend * rest * rest
    return lr * rest / (sqrt(square) * boost + max(eps, np.float32(TINY))), square


@kernel
def _step(
    counter: Any, values: Any, grads: Any, squares: Any, ages: Any, slopes: Any, weights: Any, sh0: Any,
    sh0_grads: Any, table: Any, settings: Any,
) -> None:  # fmt: skip
    mode = flush_denormals()
    count, bands, _ = values.shape
    alpha, oldest, width = settings[1], np.uint64(len(table) - 1), 3 * bands
    for task in tasks(counter, -(-count // _TASK)):
        for i in range(np.uint64(task * _TASK), np.uint64(min((task + 1) * _TASK, count))):
            boost, row = table[min(np.uint64(np.int64(ages[i])), oldest)], np.int64(i)
            ages[i] += np.float32(1)
            red, green, blue = sh0_grads[i, 0, 0], sh0_grads[i, 0, 1], sh0_grads[i, 0, 2]
            weights[i] = alpha * weights[i] + red * red + green * green + blue * blue
            grad, square = _row(grads, row * width, width), _row(squares, row * width, width)
            size = abs(grad[0]) + abs(grad[1]) + abs(grad[2]) + (abs(red) + abs(green) + abs(blue))
            if bits(size <= 0.0) == 2**LANES - 1:  # the view did not show it
                _store_row(
                    squares, row * width, width, (square[0] * alpha, square[1] * alpha, square[2] * alpha)
                )
                continue
            slope = load_some(slopes, row * bands, bands)
            lean, pull = (
                _interleaved(slope, slope, slope),
                _interleaved(spread(red), spread(green), spread(blue)),
            )
            rest = grad[0] - lean[0] * pull[0], grad[1] - lean[1] * pull[1], grad[2] - lean[2] * pull[2]
            a, square_a = _advance(rest[0], square[0], boost, settings)
            b, square_b = _advance(rest[1], square[1], boost, settings)
            c, square_c = _advance(rest[2], square[2], boost, settings)
            value = _row(values, row * width, width)
            _store_row(squares, row * width, width, (square_a, square_b, square_c))
            _store_row(values, row * width, width, (value[0] - a, value[1] - b, value[2] - c))
            owed = totals(_by_channel(a * lean[0], b * lean[1], c * lean[2]))
            for channel in range(3):
                sh0[i, 0, channel] += lane(owed, channel)
            r, g, b = _by_channel(rest[0], rest[1], rest[2])
            slope += (r * red + g * green + b * blue) / (weights[i] + np.float32(TINY))
            if bands == _FULL:
                store_first(slopes, row * bands, _FULL, slope)
            else:
                store_some(slopes, row * bands, bands, slope)
    restore_denormals(mode)
