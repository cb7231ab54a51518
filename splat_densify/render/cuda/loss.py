"""L1 + SSIM and its gradient on a GPU, each in one pass over the picture.

A row of the picture is a flat run of 3 W values, in which a value's neighbours lie 3 apart. A program takes
a patch of ROWS x COLUMNS values, with a thread for each column. It blurs one row at a time along its length,
and adds that, weighted, to every row of the patch. All arithmetic is float32, never TF32.

With mx, my, s and p the blurred x, y, x^2 + y^2 and x y, the forward pass keeps SSIM's slopes along mx, s
and p. The blur is its own adjoint, so dSSIM/dx = blur(slope_mx) + 2 x blur(slope_s) + y blur(slope_p).
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import blocks, launch
from splat_densify.render import window

_ROWS, _COLUMNS = 16, 128
RADIUS, C1, C2 = tl.constexpr(window.RADIUS), tl.constexpr(window.C1), tl.constexpr(window.C2)


def photometric_loss(
    render: Tensor, photo: Tensor, valid: Tensor | None, ssim_weight: float, slope_weight: float = 0.0
) -> Any:
    if render.dtype != torch.float32 or photo.requires_grad:
        return NotImplemented
    learning = render.requires_grad and torch.is_grad_enabled()
    photo = (photo if photo.dtype == torch.uint8 else photo.float()).contiguous()
    mask = None if valid is None else valid.contiguous().view(torch.uint8)
    return _Loss.apply(render.contiguous(), photo, mask, (float(ssim_weight), float(slope_weight)), learning)


@cache
def _taps(device: torch.device) -> Tensor:
    """The window, between enough zeros for any row of a patch to look up its weight for any other."""
    padding = [0.0] * (_ROWS - 1)
    return torch.tensor([*padding, *window.WINDOW, *padding], dtype=torch.float32, device=device)


def _over_patches(
    kernel: Any, render: Tensor, photo: Tensor, valid: Tensor | None, *rest: Any, **flags: Any
) -> None:
    launch(
        kernel,
        _patches(render),
        *(render, photo, photo if valid is None else valid, _taps(render.device)),
        *(render.shape[0], 3 * render.shape[1], 1 / 255 if photo.dtype == torch.uint8 else 1.0, *rest),
        **flags,
        MASKED=valid is not None,
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
        num_warps=_COLUMNS // 32,
    )


def _patches(render: Tensor) -> int:
    return blocks(render.shape[0], _ROWS) * blocks(3 * render.shape[1], _COLUMNS)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        render: Tensor,
        photo: Tensor,
        valid: Tensor | None,
        weights: tuple[float, float],
        learning: bool,
    ) -> Tensor:
        slopes = render.new_empty(3 * render.numel() if learning else 1)
        sums, loss, count = render.new_empty(_patches(render), 2), render.new_empty(()), render.new_empty(())
        _over_patches(_forward, render, photo, valid, *weights, slopes, sums, LEARNING=learning)
        launch(_finish, 1, sums, len(sums), weights[0], loss, count, BLOCK=1024)
        ctx.save_for_backward(render, photo, valid, slopes, count)
        ctx.weights = weights
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        render, photo, valid, slopes, count = ctx.saved_tensors
        d_render = torch.empty_like(render)
        _over_patches(_backward, render, photo, valid, *ctx.weights, slopes, count, d_loss, d_render)
        return d_render, None, None, None, None


@triton.jit
def _patch(length: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's first row, and its columns."""
    across = tl.cdiv(length, COLUMNS)
    top = (tl.program_id(0) // across).to(tl.int64) * ROWS
    return top, tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _counts(
    valid: tl.tensor,
    row: tl.tensor,
    pixel: tl.tensor,
    height: tl.tensor,
    length: tl.tensor,
    MASKED: tl.constexpr,
) -> tl.tensor:
    """Whether these pixels lie in the picture, and are valid."""
    row = row + 0 * pixel  # the interpreter of Triton 3.9 cannot broadcast a comparison of scalars
    counts = (row >= 0) & (row < height) & (pixel >= 0) & (pixel < length // 3)
    if MASKED:
        counts = tl.load(valid + row * (length // 3) + pixel, counts, 0) != 0
    return counts


@triton.jit
def _pair(
    render: tl.tensor, photo: tl.tensor, unit: tl.tensor, at: tl.tensor, counts: tl.tensor
) -> tuple[tl.tensor, ...]:
    return tl.load(render + at, counts, 0.0), tl.load(photo + at, counts, 0).to(tl.float32) * unit


@triton.jit
def _error_at(
    render: tl.tensor, photo: tl.tensor, valid: tl.tensor, unit: tl.tensor, rows: tl.tensor,
    columns: tl.tensor, height: tl.tensor, length: tl.tensor, MASKED: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Render less photo at places up to a pixel outside the picture, and where that counts."""
    counts = _counts(valid, rows, (columns + 3) // 3 - 1, height, length, MASKED)
    x, y = _pair(render, photo, unit, rows * length + columns, counts)
    return x - y, counts


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return (x > 0).to(tl.float32) - (x < 0).to(tl.float32)


@triton.jit
def _weights_down(taps: tl.tensor, step: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """What each row of the patch takes from the row that lies `step - RADIUS` below its first."""
    return tl.load(taps + (ROWS - 1) + step - tl.arange(0, ROWS))[:, None]


@triton.jit(do_not_specialize=["height", "length"])
def _forward(
    render: tl.tensor, photo: tl.tensor, valid: tl.tensor, taps: tl.tensor, height: tl.tensor,
    length: tl.tensor, unit: tl.tensor, ssim_weight: tl.tensor, slope_weight: tl.tensor, slopes: tl.tensor,
    sums: tl.tensor, LEARNING: tl.constexpr, MASKED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    top, columns = _patch(length, ROWS, COLUMNS)
    by_column = tl.zeros([COLUMNS], tl.float32)
    for step in range(ROWS):  # row by row and first, or the moments would not fit into the registers
        here, counted = _error_at(render, photo, valid, unit, top + step, columns, height, length, MASKED)
        right, _ = _error_at(render, photo, valid, unit, top + step, columns + 3, height, length, MASKED)
        below, _ = _error_at(render, photo, valid, unit, top + step + 1, columns, height, length, MASKED)
        sloping = tl.where(counted, tl.abs(here - right) + tl.abs(here - below), 0.0)
        by_column += (1 - ssim_weight) * tl.abs(here) + slope_weight * sloping
    differences = tl.sum(by_column, 0)
    mx, my = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    squares, product = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(ROWS + 2 * RADIUS):
        row = top + step - RADIUS
        row_x, row_y = tl.zeros([COLUMNS], tl.float32), tl.zeros([COLUMNS], tl.float32)
        row_squares, row_product = tl.zeros([COLUMNS], tl.float32), tl.zeros([COLUMNS], tl.float32)
        for tap in tl.static_range(2 * RADIUS + 1):
            counts = _counts(valid, row, columns // 3 + (tap - RADIUS), height, length, MASKED)
            x, y = _pair(render, photo, unit, row * length + columns + 3 * (tap - RADIUS), counts)
            weight = tl.load(taps + (ROWS - 1) + tap)
            weighted_x, weighted_y = weight * x, weight * y
            row_x += weighted_x
            row_y += weighted_y
            row_squares += weighted_x * x + weighted_y * y
            row_product += weighted_x * y
        down = _weights_down(taps, step, ROWS)
        mx += down * row_x[None, :]
        my += down * row_y[None, :]
        squares += down * row_squares[None, :]
        product += down * row_product[None, :]

    rows = (top + tl.arange(0, ROWS))[:, None]
    at, inside = rows * length + columns[None, :], (rows < height) & (columns < length)[None, :]
    counts = _counts(valid, rows, (columns // 3)[None, :], height, length, MASKED)
    power = mx * mx + my * my
    light, structure = 2 * mx * my + C1, 2 * (product - mx * my) + C2
    over_light, over_structure = 1 / (power + C1), 1 / (squares - power + C2)
    over_both = tl.where(counts, over_light * over_structure, 0.0)
    similarity = light * structure * over_both
    if LEARNING:
        plane = height.to(tl.int64) * length
        slope_mx = 2 * (
            my * (structure - light) * over_both + mx * similarity * (over_structure - over_light)
        )
        tl.store(slopes + at, slope_mx, inside)
        tl.store(slopes + plane + at, -similarity * over_structure, inside)
        tl.store(slopes + 2 * plane + at, 2 * light * over_both, inside)
    tl.store(sums + 2 * tl.program_id(0), differences - ssim_weight * tl.sum(tl.sum(similarity, 0), 0))
    tl.store(sums + 2 * tl.program_id(0) + 1, tl.sum(tl.sum(counts.to(tl.float32), 0), 0))


@triton.jit(do_not_specialize=["patches"])
def _finish(
    sums: tl.tensor,
    patches: tl.tensor,
    ssim_weight: tl.tensor,
    loss: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Add the patches up in a fixed order, so that the loss has the same bits every time."""
    terms, counts = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first = tl.zeros([], tl.int64)
    while first < patches:
        patch = first + tl.arange(0, BLOCK)
        terms += tl.load(sums + 2 * patch, patch < patches, 0.0)
        counts += tl.load(sums + 2 * patch + 1, patch < patches, 0.0)
        first += BLOCK
    values = tl.maximum(tl.sum(counts, 0), 1.0)
    tl.store(count, values)
    tl.store(loss, ssim_weight + tl.sum(terms, 0) / values)


@triton.jit(do_not_specialize=["height", "length"])
def _backward(
    render: tl.tensor, photo: tl.tensor, valid: tl.tensor, taps: tl.tensor, height: tl.tensor,
    length: tl.tensor, unit: tl.tensor, ssim_weight: tl.tensor, slope_weight: tl.tensor, slopes: tl.tensor,
    count: tl.tensor, d_loss: tl.tensor, d_render: tl.tensor,
    MASKED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    top, columns = _patch(length, ROWS, COLUMNS)
    plane = height.to(tl.int64) * length
    by_mean, by_squares = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    by_product = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(ROWS + 2 * RADIUS):
        row = top + step - RADIUS
        row_mean, row_squares = tl.zeros([COLUMNS], tl.float32), tl.zeros([COLUMNS], tl.float32)
        row_product = tl.zeros([COLUMNS], tl.float32)
        for tap in tl.static_range(2 * RADIUS + 1):
            # The slopes of pixels that are not valid are zero already.
            present = _counts(valid, row, columns // 3 + (tap - RADIUS), height, length, False)
            slope = slopes + row * length + columns + 3 * (tap - RADIUS)
            weight = tl.load(taps + (ROWS - 1) + tap)
            row_mean += weight * tl.load(slope, present, 0.0)
            row_squares += weight * tl.load(slope + plane, present, 0.0)
            row_product += weight * tl.load(slope + 2 * plane, present, 0.0)
        down = _weights_down(taps, step, ROWS)
        # The two L1 terms join the first sum row by row, since there are no registers for a fourth.
        here, _ = _error_at(render, photo, valid, unit, row, columns, height, length, MASKED)
        direct = (1 - ssim_weight) * _sign(here)
        for axis in tl.static_range(2):
            ahead, _ = _error_at(
                render, photo, valid, unit, row + axis, columns + 3 * (1 - axis), height, length, MASKED
            )
            behind, counted = _error_at(
                render, photo, valid, unit, row - axis, columns - 3 * (1 - axis), height, length, MASKED
            )
            direct += slope_weight * (_sign(here - ahead) + tl.where(counted, _sign(here - behind), 0.0))
        own = (tl.arange(0, ROWS) + RADIUS == step)[:, None]
        by_mean += down * (ssim_weight * row_mean)[None, :] - tl.where(own, direct[None, :], 0.0)
        by_squares += down * row_squares[None, :]
        by_product += down * row_product[None, :]

    rows = (top + tl.arange(0, ROWS))[:, None]
    at, inside = rows * length + columns[None, :], (rows < height) & (columns < length)[None, :]
    counts = _counts(valid, rows, (columns // 3)[None, :], height, length, MASKED)
    x, y = _pair(render, photo, unit, at, counts)
    slope = -by_mean - ssim_weight * (2 * x * by_squares + y * by_product)
    tl.store(d_render + at, tl.where(counts, slope * (tl.load(d_loss) / tl.load(count)), 0.0), inside)
