"""A rendering's sums, and its votes on the backdrop, each in one pass on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.densify.evidence.cover import CELLS, MOSTLY, Screen
from splat_densify.densify.evidence.view_sums import Evidence
from splat_densify.densify.host import State
from splat_densify.densify.statistics import PEAK_UNIT
from splat_densify.kernels.jit import flush_denormals, inline, kernel, restore_denormals, tasks
from splat_densify.kernels.threads import parallel

_TASK = 4096  # splats
_NO_IDS, _NO_VALUES = np.zeros(0, np.int64), np.zeros(0, np.float32)


def _served(ids: Tensor | None, radii: Tensor, pairs: Tensor, *columns: Tensor | None) -> bool:
    floats = all(t is None or (t.dtype == torch.float32 and t.is_contiguous()) for t in (pairs, *columns))
    whole = ids is None or (ids.dtype == torch.int64 and ids.shape == pairs.shape[:-1])
    return floats and whole and radii.dtype == torch.int32 and radii.shape == pairs.shape


def _flat(tensor: Tensor | None, absent: np.ndarray = _NO_VALUES) -> np.ndarray:
    return absent if tensor is None else tensor.numpy().ravel()


def add_evidence(gradient: Tensor, evidence: Evidence, state: State) -> Any:
    sums = [state.get(name) for name in ("count", "grad2d", "grad2d_fourth", "sensitivity", "radii")]
    opacities = evidence.opacities, evidence.opacity_gradient
    if gradient.requires_grad or not _served(evidence.ids, evidence.radii, gradient, *opacities, *sums):
        return NotImplemented
    inputs = _flat(gradient), _flat(evidence.radii), _flat(evidence.ids, _NO_IDS), *map(_flat, opacities)
    totals, count = tuple(map(_flat, sums)), len(inputs[0]) // 2
    if any(len(a) not in (0, count) for a in inputs[3:]) or any(
        len(a) not in (0, len(totals[0])) for a in totals
    ):
        return NotImplemented
    numbers = (
        evidence.height / evidence.width,
        evidence.unit,
        evidence.cameras,
        1 / max(evidence.width, evidence.height),
    )
    alone = (
        evidence.cameras == 1 if evidence.ids is not None else count == len(totals[0])
    )  # no row comes twice
    parallel(
        _add_evidence,
        count // _TASK * alone,
        *inputs,
        totals,
        np.array(numbers, np.float32),
        bool(evidence.sensitivity),
    )
    return None


@inline
def _row(ids: np.ndarray, splat: int, rows: int) -> np.uint64:
    return np.uint64(ids[splat] if len(ids) else splat if splat < rows else splat % rows)


@kernel
def _add_evidence(
    counter: Any, gradients: Any, radii: Any, ids: Any, opacities: Any, opacity_gradients: Any, totals: Any,
    numbers: Any, stands_in: bool,
) -> None:  # fmt: skip
    mode = flush_denormals()
    count, grad2d, fourth, sensitivity, largest = totals
    aspect, unit, cameras, pixel, splats = numbers[0], numbers[1], numbers[2], numbers[3], len(radii) // 2
    for task in tasks(counter, -(-splats // _TASK)):
        for splat in range(task * _TASK, min((task + 1) * _TASK, splats)):
            at, next_ = np.uint64(2 * splat), np.uint64(2 * splat + 1)
            row = _row(ids, splat, len(count))
            if min(radii[at], radii[next_]) <= 0 or row >= np.uint64(len(count)):
                continue
            x, y = gradients[at] * unit, gradients[next_] * unit * aspect
            norm = np.sqrt(x * x + y * y)
            peak = norm * np.float32(1 / PEAK_UNIT)
            count[row] += np.float32(1)
            grad2d[row] += norm
            fourth[row] += (peak * peak) * (peak * peak)
            if len(opacity_gradients):
                change = cameras * opacities[np.uint64(splat)] * opacity_gradients[np.uint64(splat)]
                sensitivity[row] += change * change
            elif stands_in:
                sensitivity[row] += norm * norm
            if len(largest):
                largest[row] = max(largest[row], np.float32(max(radii[at], radii[next_])) * pixel)
    restore_denormals(mode)


def vote(centres: Tensor, screen: Screen, backdrop: Tensor, cover: Tensor) -> Any:
    if screen.cameras > 1 or not _served(screen.ids, screen.radii, centres, backdrop, cover):
        return NotImplemented
    splats = _flat(centres), _flat(screen.radii), _flat(screen.ids, _NO_IDS), screen.width, screen.height
    count = len(splats[0]) // 2
    counts = np.zeros((-(-count // _TASK), CELLS**2), np.int32)
    parallel(_count_cells, len(counts), *splats, backdrop.numpy(), counts)
    filled = counts.sum(0)
    parallel(_vote, len(counts), *splats, filled > filled.sum() * screen.dense_share, cover.numpy())
    return None


@inline
def _cell(centres: Any, splat: int, width: int, height: int) -> tuple[int, bool]:
    """A splat's cell, and whether its centre lies in the picture."""
    x, y, side = centres[2 * splat], centres[2 * splat + 1], np.float32(max(width, height) / CELLS)
    x, y = np.float32(0) if math.isnan(x) else x, np.float32(0) if math.isnan(y) else y
    column, row = (
        min(max(x, np.float32(0)), np.float32(width - 1)),
        min(max(y, np.float32(0)), np.float32(height - 1)),
    )
    return int(row / side) * CELLS + int(column / side), x == column and y == row


@kernel
def _count_cells(
    counter: Any, centres: Any, radii: Any, ids: Any, width: int, height: int, backdrop: Any, counts: Any
) -> None:
    for task in tasks(counter, len(counts)):
        for splat in range(task * _TASK, min((task + 1) * _TASK, len(radii) // 2)):
            row = _row(ids, splat, len(backdrop))
            if min(radii[2 * splat], radii[2 * splat + 1]) > 0 and row < np.uint64(len(backdrop)):
                cell, inside = _cell(centres, splat, width, height)
                counts[task, cell] += inside and backdrop[row] == 0


@kernel
def _vote(
    counter: Any, centres: Any, radii: Any, ids: Any, width: int, height: int, dense: Any, cover: Any
) -> None:
    for task in tasks(counter, -(-len(radii) // (2 * _TASK))):
        for splat in range(task * _TASK, min((task + 1) * _TASK, len(radii) // 2)):
            row = _row(ids, splat, len(cover))
            if min(radii[2 * splat], radii[2 * splat + 1]) > 0 and row < np.uint64(len(cover)):
                cover[row] += np.float32(dense[_cell(centres, splat, width, height)[0]]) - np.float32(MOSTLY)
