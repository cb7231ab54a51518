"""The anchored step of `shN` as one pass over memory on the CPU, a Gaussian's harmonics in the lanes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load_rows, load_some, store_rows, store_some
from splat_densify.kernels.simd import Lanes, sqrt, total
from splat_densify.kernels.threads import parallel

from .anchor import TINY, Anchor, is_plain
from .fused_rmsprop import boost_table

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
def _channel(rest: Lanes, square: Lanes, boost: float, settings: Any) -> Any:
    """Its step, and its new mean square. Idle lanes hold zeros, and must not divide by one."""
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
    alpha, oldest = settings[1], np.uint64(len(table) - 1)
    for task in tasks(counter, -(-count // _TASK)):
        for i in range(task * _TASK, min((task + 1) * _TASK, count)):
            boost, at = table[min(np.uint64(np.int64(ages[i])), oldest)], i * bands
            ages[i] += np.float32(1)
            red, green, blue = sh0_grads[i, 0, 0], sh0_grads[i, 0, 1], sh0_grads[i, 0, 2]
            weights[i] = alpha * weights[i] + red * red + green * green + blue * blue
            slope, grad = load_some(slopes, at, bands), load_rows(grads, at, bands, 3)
            rest = grad[0] - slope * red, grad[1] - slope * green, grad[2] - slope * blue
            square, value = load_rows(squares, at, bands, 3), load_rows(values, at, bands, 3)
            r, square_r = _channel(rest[0], square[0], boost, settings)
            g, square_g = _channel(rest[1], square[1], boost, settings)
            b, square_b = _channel(rest[2], square[2], boost, settings)
            store_rows(squares, at, bands, (square_r, square_g, square_b))
            store_rows(values, at, bands, (value[0] - r, value[1] - g, value[2] - b))
            sh0[i, 0, 0] += total(r * slope)
            sh0[i, 0, 1] += total(g * slope)
            sh0[i, 0, 2] += total(b * slope)
            lean = (rest[0] * red + rest[1] * green + rest[2] * blue) / (weights[i] + np.float32(TINY))
            store_some(slopes, at, bands, slope + lean)
    restore_denormals(mode)
