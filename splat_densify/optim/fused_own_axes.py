"""The step along own axes as one pass over memory on the CPU, sixteen Gaussians at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, load_rows, load_some, scratch, store_rows, store_some
from splat_densify.kernels.simd import LANES, Lanes, clamp, exp2, maximum, spread, sqrt
from splat_densify.kernels.threads import parallel

from .fused_rmsprop import boost_table
from .own_axes import LONGEST, SHORTEST, Axes, is_plain

_TASK = 8192  # rows
_LOG2_SHORTEST, _LOG2_LONGEST = math.log2(SHORTEST), math.log2(LONGEST)


def step(means: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], axes: Axes) -> Any:
    if not is_plain(means, grad, state, group, axes):
        return NotImplemented
    if not len(boosts := boost_table(group["alpha"], group["warmup"])):
        return NotImplemented
    tensors = means, grad, state["square_avg"], state["age"], axes.quats, axes.log_scales
    settings = (
        *(float(group[name]) for name in ("lr", "alpha", "eps")),
        float(axes.typical),
        float(axes.power),
    )
    parallel(_step, len(means) // (4 * _TASK), *(tensor.numpy() for tensor in tensors), boosts, settings)
    torch.autograd.graph.increment_version(means)
    return None


@inline
def _turned(v: Any, w: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Any:
    twice = 2.0 / maximum(spread(1e-30), w * w + x * x + y * y + z * z)
    a, b, c = twice * (y * v[2] - z * v[1]), twice * (z * v[0] - x * v[2]), twice * (x * v[1] - y * v[0])
    return v[0] + w * a + y * c - z * b, v[1] + w * b + z * a - x * c, v[2] + w * c + x * b - y * a


@inline
def _along(grad: Lanes, square: Lanes, log_scale: Lanes, boost: Lanes, settings: Any) -> Any:
    """One axis: its step, and its new mean square."""
    lr, alpha, eps, typical, power = settings
    square = alpha * square + (1 - alpha) * grad * grad
    exponent = (log_scale - typical) * (power / math.log(2))
    length = lr * exp2(clamp(exponent, spread(_LOG2_SHORTEST), spread(_LOG2_LONGEST)))
    return length * grad / (sqrt(square) * boost + eps), square


@kernel
def _step(
    counter: Any, means: Any, grads: Any, squares: Any, ages: Any, quats: Any, scales: Any,
    table: Any, settings: Any,
) -> None:  # fmt: skip
    mode = flush_denormals()
    boosts, oldest = scratch(LANES), np.uint64(len(table) - 1)
    for task in tasks(counter, -(-len(means) // _TASK)):
        for i in range(task * _TASK, min((task + 1) * _TASK, len(means)), LANES):
            count = min(LANES, len(means) - i)
            for lane in range(LANES):
                boosts[lane] = table[min(np.uint64(np.int64(ages[i + min(lane, count - 1)])), oldest)]
            store_some(ages, i, count, load_some(ages, i, count) + 1.0)
            w, x, y, z = load_rows(quats, i, count, 4)
            grad = _turned(load_rows(grads, i, count, 3), -w, x, y, z)
            square, scale, boost = (
                load_rows(squares, i, count, 3),
                load_rows(scales, i, count, 3),
                load(boosts, 0),
            )
            a, square_a = _along(grad[0], square[0], scale[0], boost, settings)
            b, square_b = _along(grad[1], square[1], scale[1], boost, settings)
            c, square_c = _along(grad[2], square[2], scale[2], boost, settings)
            store_rows(squares, i, count, (square_a, square_b, square_c))
            mean, change = load_rows(means, i, count, 3), _turned((a, b, c), w, x, y, z)
            store_rows(means, i, count, (mean[0] - change[0], mean[1] - change[1], mean[2] - change[2]))
    restore_denormals(mode)
