"""The flatness term on a GPU. Each cell gathers its six triples, so nothing is added atomically."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import all_float32, blocks, by_name, launch, own_rows
from splat_densify.render.flatness import EDGE, KNEE, LEAST_ALPHA, SLACK, Grid

_BLOCK = 128
_SIZES = ["side", "rows", "columns", "width"]


def flatness(depth: Tensor, alpha: Tensor, rgb: Tensor, valid: Tensor | None, weights: Tensor) -> Any:
    if not all_float32(depth, alpha) or depth.stride(0) != depth.shape[1] * depth.stride(1):
        return NotImplemented
    return _Term.apply(depth, alpha.contiguous(), rgb.contiguous(), valid, weights.contiguous())


class _Term(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, depth: Tensor, alpha: Tensor, rgb: Tensor, valid: Tensor | None, weights: Tensor
    ) -> Tensor:
        """`depth` may be one channel of an image."""
        grid = Grid.of(*depth.shape)
        count, names = grid.rows * grid.columns, ("nearness", "depths", "grey", "pulls", "costs")
        values: dict[str, Any] = {name: depth.new_empty(count) for name in names} | grid._asdict()
        values |= {"width": depth.shape[1], "pixels": depth.numel(), "share": KNEE / count}
        values |= {"weights": weights, "high": weights.shape[0], "wide": weights.shape[1]}
        shown = rgb if valid is None else valid.contiguous().view(torch.uint8)
        arguments = by_name(_pool, values | {"depth": depth, "alpha": alpha, "rgb": rgb, "shown": shown})
        options = {"STRIDE": depth.stride(1), "MASKED": valid is not None, "LEAST_ALPHA": LEAST_ALPHA}
        launch(_pool, blocks(count, _BLOCK), *arguments, **options, BLOCK=_BLOCK)
        options = {"EDGE": EDGE, "SLACK": SLACK, "KNEE": KNEE}
        launch(_bend, blocks(count, _BLOCK), *by_name(_bend, values), **options, BLOCK=_BLOCK)
        ctx.values, ctx.shape = values, depth.shape
        return values["costs"].sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_value: Tensor) -> tuple[Tensor | None, ...]:
        d_depth, d_alpha = d_value.new_empty(ctx.shape), d_value.new_empty(ctx.shape)
        values = ctx.values | {"d_value": d_value, "d_depth": d_depth, "d_alpha": d_alpha}
        launch(_spread, blocks(d_depth.numel(), 4 * _BLOCK), *by_name(_spread, values), BLOCK=4 * _BLOCK)
        return d_depth, d_alpha, None, None, None


@triton.jit(do_not_specialize=_SIZES)
def _pool(
    depth: tl.tensor, alpha: tl.tensor, rgb: tl.tensor, shown: tl.tensor,
    side: tl.tensor, rows: tl.tensor, columns: tl.tensor, width: tl.tensor,
    nearness: tl.tensor, depths: tl.tensor, grey: tl.tensor,
    STRIDE: tl.constexpr, MASKED: tl.constexpr, LEAST_ALPHA: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A cell that does not count gets an inverse depth of 0."""
    cells, area = own_rows(BLOCK), side * side
    inside, corner = cells < rows * columns, (cells // columns * width + cells % columns) * side
    far, cover, light = (
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.int32),
    )
    whole, place = inside, tl.zeros([], tl.int32)
    while place < area:
        pixel = corner + place // side * width + place % side
        far += tl.load(depth + STRIDE * pixel, inside, 0.0)
        cover += tl.load(alpha + pixel, inside, 0.0)
        for channel in tl.static_range(3):
            light += tl.load(rgb + 3 * pixel + channel, inside, 0).to(tl.int32)
        if MASKED:
            whole = whole & (tl.load(shown + pixel, inside, 0) != 0)
        place += 1
    counted = whole & (cover > LEAST_ALPHA * area) & (far > 0)
    far = tl.where(counted, far, 1.0)
    tl.store(nearness + cells, tl.where(counted, cover / far, 0.0), inside)
    tl.store(depths + cells, far, inside)
    tl.store(grey + cells, light.to(tl.float32) / (765 * area), inside)


@triton.jit
def _triple(
    nearness: tl.tensor, grey: tl.tensor, middle: tl.tensor, step: tl.tensor, inside: tl.tensor,
    EDGE: tl.constexpr, SLACK: tl.constexpr, KNEE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Its cost, and the derivative of that by the inverse depth of either end."""
    a, c = tl.load(nearness + middle - step, inside, 0.0), tl.load(nearness + middle + step, inside, 0.0)
    b, own = tl.load(nearness + middle, inside, 0.0), tl.load(grey + middle, inside, 0.0)
    steps = tl.abs(tl.load(grey + middle - step, inside, 0.0) - own)
    steps += tl.abs(tl.load(grey + middle + step, inside, 0.0) - own)
    bend, mean = a - 2 * b + c, (a + 2 * b + c) / 4
    excess = tl.abs(bend) - SLACK * mean
    counted = (excess > 0) & (a > 0) & (b > 0) & (c > 0)
    plain, excess = tl.where(counted, tl.exp(-EDGE * steps), 0.0), tl.where(counted, excess, 0.0)
    knee = tl.where(counted, KNEE * mean, 1.0)
    return plain * tl.log(1 + excess / knee), tl.where(bend > 0, plain, -plain) / (knee + excess)


@triton.jit(do_not_specialize=["rows", "columns", "reach", "high", "wide"])
def _bend(
    nearness: tl.tensor, grey: tl.tensor, rows: tl.tensor, columns: tl.tensor, reach: tl.tensor,
    weights: tl.tensor, high: tl.tensor, wide: tl.tensor, share: tl.tensor,
    pulls: tl.tensor, costs: tl.tensor,
    EDGE: tl.constexpr, SLACK: tl.constexpr, KNEE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    cells = own_rows(BLOCK).to(tl.int32)
    inside, pull, cost = cells < rows * columns, tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for axis in tl.static_range(2):
        if axis == 0:
            place, size, step = cells // columns, rows, reach * columns
        else:
            place, size, step = cells % columns, columns, reach
        for shift in tl.static_range(-1, 2):
            fits = inside & (place + shift * reach >= reach) & (place + shift * reach < size - reach)
            middle = cells + shift * step
            own_cost, slope = _triple(nearness, grey, middle, step, fits, EDGE, SLACK, KNEE)
            spot = middle // columns * high // rows * wide + middle % columns * wide // columns
            weight = tl.load(weights + spot, fits, 0.0)
            if shift == 0:
                cost, pull = cost + weight * own_cost, pull - 2 * weight * slope
            else:
                pull += weight * slope
    tl.store(pulls + cells, share * pull, inside)
    tl.store(costs + cells, share * cost, inside)


@triton.jit(do_not_specialize=[*_SIZES, "pixels"])
def _spread(
    nearness: tl.tensor, depths: tl.tensor, pulls: tl.tensor, d_value: tl.tensor,
    side: tl.tensor, rows: tl.tensor, columns: tl.tensor, width: tl.tensor, pixels: tl.tensor,
    d_depth: tl.tensor, d_alpha: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    own = own_rows(BLOCK)
    row, column = own // width // side, own % width // side
    pooled, cell = (row < rows) & (column < columns), row * columns + column
    by_alpha = tl.load(d_value) * tl.load(pulls + cell, pooled, 0.0) / tl.load(depths + cell, pooled, 1.0)
    tl.store(d_depth + own, -by_alpha * tl.load(nearness + cell, pooled, 0.0), own < pixels)
    tl.store(d_alpha + own, by_alpha, own < pixels)
