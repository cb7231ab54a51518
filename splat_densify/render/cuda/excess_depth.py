"""The depth term on a GPU: one program measures all points, and others add up their gradients."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import all_float32, blocks, by_name, launch, own_rows
from splat_densify.render.excess_depth import BEHIND, SLACK, Sighting

_BLOCK = 1024


def excess_depth(depth: Tensor, alpha: Tensor, sighting: Sighting, weight: float) -> Any:
    if not all_float32(depth, alpha, *sighting[:3]) or depth.stride(0) != depth.shape[1] * depth.stride(1):
        return NotImplemented
    return _Term.apply(depth, alpha.contiguous(), sighting, float(weight))


class _Term(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, depth: Tensor, alpha: Tensor, sighting: Sighting, weight: float) -> Tensor:
        """`depth` may be one channel of an image."""
        (height, width, _), count, shown = depth.shape, len(sighting.points), sighting.shown
        value, share = depth.new_empty(()), depth.new_empty(())
        pixels, slopes = depth.new_empty(count, dtype=torch.int32), depth.new_empty(count, 2)
        values = {name: getattr(sighting, name).contiguous() for name in ("points", "viewmat", "K")}
        values |= {"depth": depth, "alpha": alpha, "width": width, "height": height, "count": count}
        values |= {"pixels": pixels, "slopes": slopes, "value": value, "share": share}
        values |= {"near": float(sighting.near), "weight": weight}
        values["shown"] = alpha if shown is None else shown.contiguous().view(torch.uint8)
        launch(
            _measure,
            1,
            *by_name(_measure, values),
            STRIDE=depth.stride(1),
            MASKED=shown is not None,
            SLACK=SLACK,
            BEHIND=BEHIND,
            BLOCK=_BLOCK,
            num_warps=16,
        )
        ctx.found, ctx.shapes = (pixels, slopes, share), (depth.shape, alpha.shape)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_value: Tensor) -> tuple[Tensor | None, ...]:
        count = len(ctx.found[0])
        d_depth, d_alpha = d_value.new_zeros(2, ctx.shapes[0].numel())
        launch(_scatter, blocks(count, _BLOCK), *ctx.found, d_value, count, d_depth, d_alpha, BLOCK=_BLOCK)
        return d_depth.view(ctx.shapes[0]), d_alpha.view(ctx.shapes[1]), None, None


@triton.jit
def _dot(row: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.load(row) * x + tl.load(row + 1) * y + tl.load(row + 2) * z


@triton.jit(do_not_specialize=["count", "width", "height"])
def _measure(
    depth: tl.tensor, alpha: tl.tensor, shown: tl.tensor, points: tl.tensor, viewmat: tl.tensor, K: tl.tensor,
    count: tl.tensor, width: tl.tensor, height: tl.tensor, near: tl.tensor, weight: tl.tensor,
    pixels: tl.tensor, slopes: tl.tensor, value: tl.tensor, share: tl.tensor,
    STRIDE: tl.constexpr, MASKED: tl.constexpr, SLACK: tl.constexpr, BEHIND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each point gets its pixel and its two derivatives. `share` is the weight of one point in `value`."""
    total, number = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first = tl.zeros([], tl.int32)
    while first < count:
        rows = first + tl.arange(0, BLOCK)
        inside = rows < count
        a, b = tl.load(points + 3 * rows, inside, 0.0), tl.load(points + 3 * rows + 1, inside, 0.0)
        c = tl.load(points + 3 * rows + 2, inside, 0.0)
        u, v = (
            _dot(viewmat, a, b, c) + tl.load(viewmat + 3),
            _dot(viewmat + 4, a, b, c) + tl.load(viewmat + 7),
        )
        w = _dot(viewmat + 8, a, b, c) + tl.load(viewmat + 11)
        x, y, z = _dot(K, u, v, w), _dot(K + 3, u, v, w), _dot(K + 6, u, v, w)
        counted = inside & (z > near) & (x >= 0) & (x < width * z) & (y >= 0) & (y < height * z)
        x, y, z = tl.where(counted, x, 0.0), tl.where(counted, y, 0.0), tl.where(counted, z, 1.0)
        pixel = tl.minimum((y / z).to(tl.int32), height - 1) * width + tl.minimum(
            (x / z).to(tl.int32), width - 1
        )
        if MASKED:
            counted = tl.load(shown + pixel, counted, 0) != 0
        ratio = tl.load(depth + STRIDE * pixel, counted, 0.0) / z + BEHIND * (
            1 - tl.load(alpha + pixel, counted, 1.0)
        )
        excess = tl.where(ratio <= SLACK, 0.0, ratio - SLACK)
        slope = tl.where(ratio <= SLACK, 0.0, 1 / (1 + excess))
        total += tl.log(1 + excess)
        number += counted.to(tl.float32)
        tl.store(pixels + rows, pixel, inside)
        tl.store(slopes + 2 * rows, slope / z, inside)
        tl.store(slopes + 2 * rows + 1, -BEHIND * slope, inside)
        first += BLOCK
    each = weight / tl.maximum(tl.sum(number), 1.0)
    tl.store(share, each)
    tl.store(value, each * tl.sum(total))


@triton.jit(do_not_specialize=["count"])
def _scatter(
    pixels: tl.tensor, slopes: tl.tensor, share: tl.tensor, d_value: tl.tensor, count: tl.tensor,
    d_depth: tl.tensor, d_alpha: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows, each = own_rows(BLOCK), tl.load(share) * tl.load(d_value)
    by_alpha = tl.load(slopes + 2 * rows + 1, rows < count, 0.0)
    pulls = by_alpha != 0
    pixel = tl.load(pixels + rows, pulls, 0)
    tl.atomic_add(d_depth + pixel, each * tl.load(slopes + 2 * rows, pulls, 0.0), pulls, sem="relaxed")
    tl.atomic_add(d_alpha + pixel, each * by_alpha, pulls, sem="relaxed")
