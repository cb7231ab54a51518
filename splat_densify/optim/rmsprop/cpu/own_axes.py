"""The steps along and about own axes, each in one pass on the CPU, sixteen Gaussians at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import load, load_rows, load_some, scratch, store_rows, store_some
from splat_densify.kernels.simd import LANES, Lanes, clamp, exp2, maximum, spread, sqrt
from splat_densify.kernels.threads import parallel
from splat_densify.optim.rmsprop.cpu.plain import boost_table
from splat_densify.optim.rmsprop.own_axes import LONGEST, SHORTEST, Axes
from splat_densify.optim.rmsprop.own_turns import ROUNDEST
from splat_densify.optim.rmsprop.plain import drift_weights, is_plain

_TASK = 4096  # rows
_LOG2_SHORTEST, _LOG2_LONGEST = math.log2(SHORTEST), math.log2(LONGEST)


def step(means: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], axes: Axes) -> Any:
    if not is_plain(means, grad, state, group, *axes[:3]):
        return NotImplemented
    shapes = axes.quats.numpy(), axes.log_scales.numpy(), float(axes.typical), float(axes.power)
    return _run(_step, means, grad, state, group, *shapes, float(group.get("max_step", 0)))


def turn(
    quats: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], log_scales: Tensor
) -> Any:
    if group.get("max_step") or not is_plain(quats, grad, state, group, log_scales):
        return NotImplemented
    return _run(_turn, quats, grad, state, group, log_scales.numpy())


def _run(
    work: Any, param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], *shapes: Any
) -> Any:
    if not len(boosts := boost_table(group["alpha"], group["warmup"])):
        return NotImplemented
    tensors = (
        param,
        grad,
        state["square_avg"],
        state["drift" if group["drift"] else "square_avg"],
        state["age"],
    )
    settings = *(float(group[name]) for name in ("lr", "alpha", "eps")), *drift_weights(group)
    parallel(work, len(param) // (2 * _TASK), *(t.numpy() for t in tensors), boosts, settings, *shapes)
    torch.autograd.graph.increment_version(param)
    return None


@inline
def turned(v: Any, w: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Any:
    twice = 2.0 / maximum(spread(1e-30), w * w + x * x + y * y + z * z)
    a, b, c = twice * (y * v[2] - z * v[1]), twice * (z * v[0] - x * v[2]), twice * (x * v[1] - y * v[0])
    return v[0] + w * a + y * c - z * b, v[1] + w * b + z * a - x * c, v[2] + w * c + x * b - y * a


@inline
def _aged(ages: Any, first: int, count: int, table: Any) -> Lanes:
    """Age the rows by a step, and return their warm-up factors."""
    boosts, oldest = scratch(LANES), np.uint64(len(table) - 1)
    for lane in range(LANES):
        boosts[lane] = table[min(np.uint64(np.int64(ages[first + min(lane, count - 1)])), oldest)]
    store_some(ages, first, count, load_some(ages, first, count) + 1.0)
    return load(boosts, 0)


@inline
def _axis(grad: Lanes, square: Lanes, drift: Lanes, boost: Lanes, settings: Any) -> Any:
    """One axis: its step, and its new mean square and drift. Without drift, `later` is 0 and `now` is 1."""
    lr, alpha, eps, now, later, blend = settings
    square = alpha * square + (1 - alpha) * grad * grad
    change = lr * grad / (sqrt(square) * boost + eps)
    drift = drift + blend * (change - drift)
    return now * change + later * drift if later else change, square, drift


@inline
def _length(log_scale: Lanes, typical: float, power: float) -> Lanes:
    exponent = (log_scale - typical) * (power / math.log(2))
    return exp2(clamp(exponent, spread(_LOG2_SHORTEST), spread(_LOG2_LONGEST)))


@inline
def stretched(step: Any, log_scales: Any, typical: float, power: float) -> Any:
    (a, b, c), (s, t, u) = step, log_scales
    return a * _length(s, typical, power), b * _length(t, typical, power), c * _length(u, typical, power)


@inline
def torque(g: Any, w: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Any:
    """A quaternion's gradient as one about each of its own axes."""
    about_x = w * g[1] - x * g[0] - y * g[3] + z * g[2]
    about_y = w * g[2] - y * g[0] - z * g[1] + x * g[3]
    return about_x, about_y, w * g[3] - z * g[0] - x * g[2] + y * g[1]


@inline
def spun(step: Any, log_scales: Any, w: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Any:
    """The quaternion after a step about its own axes."""
    (a, b, c), (s, t, u) = step, log_scales
    a, b, c = a / (abs(t - u) + ROUNDEST), b / (abs(u - s) + ROUNDEST), c / (abs(s - t) + ROUNDEST)
    unit = 1.0 / sqrt(1.0 + a * a + b * b + c * c)
    new_w, new_x = w + x * a + y * b + z * c, x - w * a - y * c + z * b
    new_y, new_z = y - w * b - z * a + x * c, z - w * c - x * b + y * a
    return new_w * unit, new_x * unit, new_y * unit, new_z * unit


@inline
def longest(s: Lanes, t: Lanes, u: Lanes) -> Lanes:
    return exp2(clamp(maximum(s, maximum(t, u)) * (1 / math.log(2)), spread(-100.0), spread(100.0)))


@inline
def within(step: Any, reach: Lanes) -> Any:
    share = reach / maximum(reach, sqrt(step[0] * step[0] + step[1] * step[1] + step[2] * step[2]))
    return step[0] * share, step[1] * share, step[2] * share


@kernel
def _step(
    counter: Any, means: Any, grads: Any, squares: Any, drifts: Any, ages: Any, table: Any, settings: Any,
    quats: Any, scales: Any, typical: float, power: float, max_step: float,
) -> None:  # fmt: skip
    mode = flush_denormals()
    for task in tasks(counter, -(-len(means) // _TASK)):
        for i in range(task * _TASK, min((task + 1) * _TASK, len(means)), LANES):
            count = min(LANES, len(means) - i)
            boost = _aged(ages, i, count, table)
            w, x, y, z = load_rows(quats, i, count, 4)
            grad = turned(load_rows(grads, i, count, 3), -w, x, y, z)
            square, drift = load_rows(squares, i, count, 3), load_rows(drifts, i, count, 3)
            a, square_a, drift_a = _axis(grad[0], square[0], drift[0], boost, settings)
            b, square_b, drift_b = _axis(grad[1], square[1], drift[1], boost, settings)
            c, square_c, drift_c = _axis(grad[2], square[2], drift[2], boost, settings)
            if settings[4]:
                store_rows(drifts, i, count, (drift_a, drift_b, drift_c))
            store_rows(squares, i, count, (square_a, square_b, square_c))
            s, t, u = load_rows(scales, i, count, 3)
            own = stretched((a, b, c), (s, t, u), typical, power)
            if max_step:
                own = within(own, max_step * longest(s, t, u))
            mean, change = load_rows(means, i, count, 3), turned(own, w, x, y, z)
            store_rows(means, i, count, (mean[0] - change[0], mean[1] - change[1], mean[2] - change[2]))
    restore_denormals(mode)


@kernel
def _turn(
    counter: Any, quats: Any, grads: Any, squares: Any, drifts: Any, ages: Any, table: Any, settings: Any,
    scales: Any,
) -> None:  # fmt: skip
    mode = flush_denormals()
    for task in tasks(counter, -(-len(quats) // _TASK)):
        for i in range(task * _TASK, min((task + 1) * _TASK, len(quats)), LANES):
            count = min(LANES, len(quats) - i)
            boost, g = _aged(ages, i, count, table), load_rows(grads, i, count, 4)
            w, x, y, z = load_rows(quats, i, count, 4)
            square, drift = load_rows(squares, i, count, 4), load_rows(drifts, i, count, 4)
            about_x, about_y, about_z = torque(g, w, x, y, z)
            a, square_a, drift_a = _axis(about_x, square[1], drift[1], boost, settings)
            b, square_b, drift_b = _axis(about_y, square[2], drift[2], boost, settings)
            c, square_c, drift_c = _axis(about_z, square[3], drift[3], boost, settings)
            if settings[4]:
                store_rows(drifts, i, count, (drift[0], drift_a, drift_b, drift_c))
            store_rows(squares, i, count, (square[0], square_a, square_b, square_c))
            store_rows(quats, i, count, spun((a, b, c), load_rows(scales, i, count, 3), w, x, y, z))
    restore_denormals(mode)
