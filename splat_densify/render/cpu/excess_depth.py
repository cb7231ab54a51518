"""The depth term and its gradient in one pass over the points, on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.jit import kernel
from splat_densify.render.cpu.arrays import as_array
from splat_densify.render.excess_depth import BEHIND, SLACK, Sighting


def excess_depth(depth: Tensor, alpha: Tensor, sighting: Sighting, weight: float) -> Any:
    if not depth.dtype == alpha.dtype == sighting.points.dtype == torch.float32:
        return NotImplemented
    return _Term.apply(depth, alpha, sighting, weight)


class _Term(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, depth: Tensor, alpha: Tensor, sighting: Sighting, weight: float) -> Tensor:
        size, count = depth.shape[:2], len(sighting.points)
        shown = np.empty((0, 0), np.bool_) if sighting.shown is None else as_array(sighting.shown)
        camera = as_array(sighting.K) @ as_array(sighting.viewmat)[:3], sighting.near
        pixels, slopes = np.empty(count, np.int64), np.empty((count, 2), np.float32)
        pictures = as_array(depth).reshape(size), as_array(alpha).reshape(size), shown
        total, counted = _measure(as_array(sighting.points), *camera, *pictures, pixels, slopes)
        ctx.found, ctx.shapes = (pixels[:counted], slopes[:counted]), (depth.shape, alpha.shape)
        ctx.weight = weight / max(counted, 1)
        return torch.from_numpy(np.array(ctx.weight * total, np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_value: Tensor) -> tuple[Tensor | None, ...]:
        d_depth, d_alpha = (np.zeros(shape, np.float32) for shape in ctx.shapes)
        _scatter(*ctx.found, ctx.weight * d_value.item(), d_depth.ravel(), d_alpha.ravel())
        return torch.from_numpy(d_depth), torch.from_numpy(d_alpha), None, None


@kernel
def _measure(
    points: Any, projection: Any, near: float, depth: Any, alpha: Any, shown: Any, pixels: Any, slopes: Any
) -> tuple[float, int]:
    """The sum over the points that count, and their number. Each gets its pixel and its two derivatives."""
    (height, width), total, counted = depth.shape, 0.0, 0
    p, q, r = projection[0], projection[1], projection[2]
    for point in points:
        x = p[0] * point[0] + p[1] * point[1] + p[2] * point[2] + p[3]
        y = q[0] * point[0] + q[1] * point[1] + q[2] * point[2] + q[3]
        z = r[0] * point[0] + r[1] * point[1] + r[2] * point[2] + r[3]
        if not (z > near and 0 <= x < width * z and 0 <= y < height * z):
            continue
        row, column = min(int(y / z), height - 1), min(int(x / z), width - 1)
        if shown.size and not shown[row, column]:
            continue
        excess = depth[row, column] / z + BEHIND * (1 - alpha[row, column]) - SLACK
        slope = 0.0
        if not excess <= 0:
            total, slope = total + math.log1p(excess), 1 / (1 + excess)
        pixels[counted], slopes[counted, 0], slopes[counted, 1] = (
            row * width + column,
            slope / z,
            -BEHIND * slope,
        )
        counted += 1
    return total, counted


@kernel
def _scatter(pixels: Any, slopes: Any, weight: float, d_depth: Any, d_alpha: Any) -> None:
    for point in range(len(pixels)):
        d_depth[pixels[point]] += weight * slopes[point, 0]
        d_alpha[pixels[point]] += weight * slopes[point, 1]
