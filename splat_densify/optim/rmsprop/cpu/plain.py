"""RMSprop's step as one pass over memory, for contiguous float32 tensors on the CPU.

A task first spreads each row's warm-up factor over a small buffer, one copy per element. The update is
then a flat loop, which vectorises equally well whether rows are 1, 3 or 45 floats wide.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.memory import scratch, store
from splat_densify.kernels.simd import LANES, spread
from splat_densify.kernels.threads import parallel
from splat_densify.optim.rmsprop.plain import bound_of, drift_weights
from splat_densify.optim.rmsprop.warmup import warmup_boost

_TASK = 4096  # floats: the buffer of factors stays in the L1 cache
_BUFFER = _TASK + LANES
_TASKS_PER_THREAD = 48  # less work than this is done before a sleeping thread wakes
_MAX_TABLE = 1 << 20
_NONE = np.zeros(0, np.float32)


def step(param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Any:
    if group["momentum"] or group["centered"] or not param.numel():
        return NotImplemented
    tensors = [param, grad, state["square_avg"], state["drift" if group["drift"] else "square_avg"]]
    width, boosts = 1, _NONE
    if group["warmup"]:
        tensors.append(state["age"])
        width, boosts = math.prod(param.shape[1:]), boost_table(group["alpha"], group["warmup"])
        if width > _TASK or not len(boosts) or state["age"].shape != param.shape[:1]:
            return NotImplemented
    if not all(tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in tensors):
        return NotImplemented
    values, grads, squares, drifts, *ages = (tensor.numpy().ravel() for tensor in tensors)
    settings = *(float(group[name]) for name in ("lr", "alpha", "eps", "weight_decay")), *drift_weights(group)
    settings = *settings, bound_of(group)
    threads = len(values) // (_TASK * _TASKS_PER_THREAD)
    parallel(
        _step, threads, values, grads, squares, drifts, ages[0] if ages else _NONE, boosts, width, settings
    )
    torch.autograd.graph.increment_version(param)
    return None


@lru_cache(maxsize=16)
def boost_table(alpha: float, warmup: float) -> np.ndarray:
    """The factor for ages 1, 2, ... until it is 1 in float32. Empty if alpha is too near 1 for a table."""
    length = math.ceil(math.log(2**-26 / max(warmup, 1)) / math.log(alpha)) if alpha else 1
    if length > _MAX_TABLE:
        return _NONE
    ages = torch.arange(1, length + 1, dtype=torch.float64, device="cpu")
    return warmup_boost(ages, alpha, warmup).float().numpy()


@inline
def _same_age(ages: Any) -> bool:
    same = True
    for row in range(len(ages)):  # no early exit, so that it vectorises
        same &= ages[row] == ages[0]
    return same


@inline
def _fill(boosts: Any, start: int, length: int, boost: float) -> None:
    """Writes whole vectors. What spills over, the next row replaces."""
    at = start
    while at < start + length:
        store(boosts, at, spread(boost))
        at += LANES


@inline
def _age_rows(ages: Any, table: Any, width: int, boosts: Any) -> None:
    """Age each row by a step, and write its factor `width` times."""
    oldest = uint64(len(table) - 1)
    runs, length = (1, len(ages) * width) if _same_age(ages) else (len(ages), width)
    for run in range(runs):
        _fill(boosts, run * length, length, table[min(uint64(np.int64(ages[run])), oldest)])
    for row in range(len(ages)):
        ages[row] += np.float32(1)


@inline
def _advance(values: Any, grads: Any, squares: Any, boosts: Any, settings: Any, i: int) -> float:
    """Update value i's mean square, and return its step."""
    lr, alpha, eps, decay = settings[:4]
    grad = grads[i] + np.float32(decay) * values[i] if decay else grads[i]
    square = np.float32(alpha) * squares[i] + np.float32(1 - alpha) * grad * grad
    squares[i] = square
    return np.float32(lr) * grad / (np.sqrt(square) * boosts[i] + np.float32(eps))


@inline
def _bounded(change: float, bound: Any) -> float:
    """A NaN stays one, so that the next round removes its Gaussian."""
    return bound if change > bound else -bound if change < -bound else change


@inline
def _update(values: Any, grads: Any, squares: Any, drifts: Any, boosts: Any, settings: Any) -> None:
    now, later, blend = np.float32(settings[4]), np.float32(settings[5]), np.float32(settings[6])
    bound = np.float32(settings[7])
    if later:
        for i in range(len(values)):
            change = _advance(values, grads, squares, boosts, settings, i)
            drifts[i] += blend * (change - drifts[i])
            values[i] -= _bounded(now * change + later * drifts[i], bound)
    else:
        for i in range(len(values)):
            values[i] -= _bounded(_advance(values, grads, squares, boosts, settings, i), bound)


@kernel
def _step(
    counter: Any, values: Any, grads: Any, squares: Any, drifts: Any, ages: Any, table: Any, width: int,
    settings: Any,
) -> None:  # fmt: skip
    mode = flush_denormals()
    boosts, rows = scratch(_BUFFER), _TASK // width
    if not len(ages):
        _fill(boosts, 0, _TASK, np.float32(1))
    for task in tasks(counter, -(-len(values) // (rows * width))):
        if len(ages):
            _age_rows(ages[task * rows : (task + 1) * rows], table, width, boosts)
        part = slice(task * rows * width, (task + 1) * rows * width)
        _update(values[part], grads[part], squares[part], drifts[part], boosts, settings)
    restore_denormals(mode)
