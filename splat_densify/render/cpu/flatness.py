"""The flatness term and its gradient in one pass over the cells, on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.jit import kernel
from splat_densify.render.cpu.arrays import as_array
from splat_densify.render.flatness import EDGE, KNEE, LEAST_ALPHA, SLACK, Grid


def flatness(depth: Tensor, alpha: Tensor, rgb: Tensor, valid: Tensor | None, weights: Tensor) -> Any:
    if not depth.dtype == alpha.dtype == torch.float32:
        return NotImplemented
    return _Term.apply(depth, alpha, rgb, valid, weights)


class _Term(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, depth: Tensor, alpha: Tensor, rgb: Tensor, valid: Tensor | None, weights: Tensor
    ) -> Tensor:
        grid, shown = Grid.of(*depth.shape), np.empty((0, 0), np.bool_) if valid is None else as_array(valid)
        nearness, depths, grey, pulls = np.zeros((4, grid.rows, grid.columns), np.float32)
        _pool(as_array(depth), as_array(alpha), as_array(rgb), shown, grid.side, nearness, depths, grey)
        ctx.found, ctx.shape = (nearness, depths, pulls, grid.side), depth.shape
        ctx.weight = KNEE / pulls.size
        total = _bend(nearness, grey, as_array(weights), grid.reach, pulls)
        return torch.from_numpy(np.array(ctx.weight * total, np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_value: Tensor) -> tuple[Tensor | None, ...]:
        d_depth, d_alpha = np.zeros((2, *ctx.shape), np.float32)
        _spread(*ctx.found, ctx.weight * d_value.item(), d_depth, d_alpha)
        return torch.from_numpy(d_depth), torch.from_numpy(d_alpha), None, None, None


@kernel
def _pool(
    depth: Any, alpha: Any, rgb: Any, shown: Any, side: int, nearness: Any, depths: Any, grey: Any
) -> None:
    """Each cell's inverse depth, its sum of `depth` and its brightness. They stay 0 if it does not count."""
    for row in range(grey.shape[0]):
        for column in range(grey.shape[1]):
            far, cover, light, whole = 0.0, 0.0, 0.0, True
            for y in range(row * side, (row + 1) * side):
                for x in range(column * side, (column + 1) * side):
                    far, cover = far + depth[y, x], cover + alpha[y, x]
                    light += float(rgb[y, x, 0]) + float(rgb[y, x, 1]) + float(rgb[y, x, 2])
                    whole &= shown.size == 0 or shown[y, x]
            if whole and cover > LEAST_ALPHA * side * side and far > 0:
                nearness[row, column], depths[row, column] = cover / far, far
                grey[row, column] = light / (765 * side * side)


@kernel
def _bend(nearness: Any, grey: Any, weights: Any, reach: int, pulls: Any) -> float:
    """The sum over the triples. `pulls` gets its derivative by each inverse depth."""
    (rows, columns), total = grey.shape, 0.0
    for down, right in (reach, 0), (0, reach):
        for y in range(down, rows - down):
            for x in range(right, columns - right):
                a, b, c = nearness[y - down, x - right], nearness[y, x], nearness[y + down, x + right]
                bend, mean = a - 2 * b + c, (a + 2 * b + c) / 4
                excess = abs(bend) - SLACK * mean
                if excess > 0 and min(a, b, c) > 0:
                    steps = abs(grey[y - down, x - right] - grey[y, x])
                    plain = math.exp(-EDGE * (steps + abs(grey[y + down, x + right] - grey[y, x])))
                    plain *= weights[y * weights.shape[0] // rows, x * weights.shape[1] // columns]
                    total += plain * math.log(1 + excess / (KNEE * mean))
                    pull = math.copysign(1.0, bend) * plain / (KNEE * mean + excess)
                    pulls[y - down, x - right] += pull
                    pulls[y, x] -= 2 * pull
                    pulls[y + down, x + right] += pull
    return total


@kernel
def _spread(
    nearness: Any, depths: Any, pulls: Any, side: int, weight: float, d_depth: Any, d_alpha: Any
) -> None:
    for row in range(pulls.shape[0]):
        for column in range(pulls.shape[1]):
            if pulls[row, column]:
                by_alpha = weight * pulls[row, column] / depths[row, column]
                for y in range(row * side, (row + 1) * side):
                    for x in range(column * side, (column + 1) * side):
                        d_depth[y, x], d_alpha[y, x] = -by_alpha * nearness[row, column], by_alpha
