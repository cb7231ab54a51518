"""RMSprop's step as one pass over memory, for contiguous float32 tensors on a GPU.

A program takes whole rows, so that it alone reads and advances their ages. It walks through them as one flat
run of values, which is as fast for rows of 1 or 3 values as for rows of 45.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import all_float32, blocks, launch, own_rows
from splat_densify.optim.rmsprop.plain import bound_of, drift_weights
from splat_densify.optim.rmsprop.warmup import log_of

_BLOCK = 1024  # values that a program handles at once
_RUN = 4096  # values that it handles in all, unless one row is longer


def step(param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Any:
    squares = state["square_avg"]
    # A tensor that the options do not need is never touched, so any other can stand in.
    means = state["grad_avg"] if group["centered"] else squares
    buffers = state["momentum_buffer"] if group["momentum"] else squares
    ages = state["age"] if group["warmup"] else squares
    drifts = state["drift"] if group["drift"] else squares
    written = param, squares, means, buffers, drifts, ages
    if not (all_float32(grad, *written) and all(tensor.is_contiguous() for tensor in written)):
        return NotImplemented
    if not grad.shape == means.shape == buffers.shape == drifts.shape == param.shape:
        return NotImplemented
    if group["warmup"] and ages.shape != param.shape[:1]:
        return NotImplemented
    width = math.prod(param.shape[1:]) if group["warmup"] else 1
    if not 0 < width < 2**30:
        return NotImplemented
    count, rows = param.numel() // width, 1 << max((_RUN // width).bit_length() - 1, 0)
    lr, alpha, eps, decay, momentum = (
        float(group[name]) for name in ("lr", "alpha", "eps", "weight_decay", "momentum")
    )
    launch(
        _step,
        blocks(count, rows),
        *(param, grad.contiguous(), squares, means, buffers, drifts, ages, count),
        *(lr, alpha, 1 - alpha, log_of(alpha), eps, decay, momentum, float(group["warmup"])),
        *(*drift_weights(group), bound_of(group)),
        DRIFT=bool(group["drift"]),
        DECAY=bool(decay),
        CENTERED=bool(group["centered"]),
        MOMENTUM=bool(momentum),
        WARMUP=bool(group["warmup"]),
        WIDTH=width,
        ROWS=rows,
        BLOCK=_BLOCK,
        num_warps=8,
    )
    torch.autograd.graph.increment_version(param)
    return None


@triton.jit
def boost(age: tl.tensor, log_alpha: tl.tensor, warmup: tl.tensor) -> tl.tensor:
    """(1 - alpha^age)^(-warmup / 2). Where the difference would cancel, it comes from its series."""
    x = age * log_alpha
    small = tl.maximum(x, -0.1)
    series = -small * (1 + small * 0.5 * (1 + small * (1 / 3) * (1 + small * 0.25 * (1 + small * 0.2))))
    return tl.exp2(-0.5 * warmup * tl.log2(tl.where(x > -0.1, series, 1 - tl.exp(x))))


@triton.jit
def with_drift(
    change: tl.tensor,
    drifts: tl.tensor,
    inside: tl.tensor,
    now: tl.tensor,
    later: tl.tensor,
    fresh: tl.tensor,
) -> tl.tensor:
    """Stores the new drift. The last three arguments are the `drift_weights`."""
    drift = tl.load(drifts, inside, 0.0)
    drift += fresh * (change - drift)
    tl.store(drifts, drift, inside)
    return now * change + later * drift


@triton.jit(do_not_specialize=["count"])
def _step(
    values: tl.tensor, grads: tl.tensor, squares: tl.tensor, means: tl.tensor, buffers: tl.tensor,
    drifts: tl.tensor, ages: tl.tensor, count: tl.tensor, lr: tl.tensor, alpha: tl.tensor, blend: tl.tensor,
    log_alpha: tl.tensor, eps: tl.tensor, decay: tl.tensor, momentum: tl.tensor, warmup: tl.tensor,
    now: tl.tensor, later: tl.tensor, fresh: tl.tensor, bound: tl.tensor, DRIFT: tl.constexpr,
    DECAY: tl.constexpr, CENTERED: tl.constexpr, MOMENTUM: tl.constexpr, WARMUP: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    first = tl.program_id(0).to(tl.int64) * ROWS
    length = tl.minimum(count - first, ROWS).to(tl.int32) * WIDTH
    for start in range(0, ROWS * WIDTH, BLOCK):
        within = start + tl.arange(0, BLOCK)
        at, inside = first * WIDTH + within, within < length
        param, grad = tl.load(values + at, inside, 0.0), tl.load(grads + at, inside, 0.0)
        if DECAY:
            grad += decay * param
        square = alpha * tl.load(squares + at, inside, 1.0) + blend * grad * grad
        variance = square
        if CENTERED:
            mean = tl.load(means + at, inside, 0.0)
            mean += blend * (grad - mean)
            tl.store(means + at, mean, inside)
            variance -= mean * mean
            variance = tl.where(variance < 0, 0.0, variance)
        deviation = tl.sqrt(variance)
        if WARMUP:
            deviation *= boost(tl.load(ages + first + within // WIDTH, inside, 0.0) + 1, log_alpha, warmup)
        change = lr * (grad / (deviation + eps))
        if DRIFT:
            change = with_drift(change, drifts + at, inside, now, later, fresh)
        if MOMENTUM:
            change += momentum * tl.load(buffers + at, inside, 0.0)
            tl.store(buffers + at, change, inside)
        change = tl.where(change > bound, bound, tl.where(change < -bound, -bound, change))  # NaN stays
        tl.store(squares + at, square, inside)
        tl.store(values + at, param - change, inside)
    if WARMUP:
        rows = own_rows(ROWS)
        age = tl.load(ages + rows, rows < count, 0.0)
        tl.debug_barrier()  # every thread has read the old ages
        tl.store(ages + rows, age + 1, rows < count)
