"""View-dependent colour and its gradient on a GPU, from `sh0` and `shN` as they are stored.

A program takes a block of Gaussians by all their terms. Each real spherical harmonic is a polynomial in z
times the real or imaginary part of (x + i y)^m, so every term is one formula with its own row of constants.
The forward pass reads no coefficient of an unseen Gaussian, and the backward pass none whose colour has no
gradient.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import all_float32, blocks, launch, own_rows
from splat_densify.render.basis import TERMS
from splat_densify.render.cuda.ellipse import triple

# Gaussians and warps in a program. The backward pass would spill registers in the forward one's shape.
_FORWARD, _BACKWARD = {"BLOCK": 16, "num_warps": 1}, {"BLOCK": 32, "num_warps": 4}


def shade(
    means: Tensor, viewmats: Tensor, sh0: Tensor, shN: Tensor, radii: Tensor | None, degree: int
) -> Any:
    if degree > 3 or shN.shape[1] > 15 or not len(viewmats) or not all_float32(means, viewmats, sh0, shN):
        return NotImplemented
    # At degree 0, `shN` gets no gradient at all, and so its optimiser takes no step.
    shared = means.contiguous(), sh0.contiguous(), shN.contiguous() if degree else None, degree
    if len(viewmats) == 1:
        return _Shade.apply(viewmats, radii, *shared)
    seen = [None] * len(viewmats) if radii is None else radii.split(1)
    return torch.cat([_Shade.apply(*camera, *shared) for camera in zip(viewmats.split(1), seen, strict=True)])


@cache
def term_table(device: torch.device) -> Tensor:
    return torch.tensor(TERMS, dtype=torch.float32, device=device)


def term_sizes(shN: Tensor | None, degree: int) -> dict[str, int]:
    stored = 0 if shN is None else shN.shape[1]
    return {"USED": (degree + 1) ** 2, "STORED": stored, "WIDTH": 1 << stored.bit_length()}


class _Shade(torch.autograd.Function):
    """Colours [1, N, 3] for one camera. Where a tensor is missing, the kernels get another, unread."""

    @staticmethod
    def forward(
        ctx: Any,
        viewmat: Tensor,
        radii: Tensor | None,
        means: Tensor,
        sh0: Tensor,
        shN: Tensor | None,
        degree: int,
    ) -> Tensor:
        viewmat, colors = viewmat.contiguous(), means.new_empty(1, len(means), 3)
        launch(
            _forward,
            blocks(len(means), _FORWARD["BLOCK"]),
            *(means, viewmat, sh0, sh0 if shN is None else shN, term_table(means.device), len(means), colors),
            means if radii is None else radii.contiguous(),
            RADII=0 if radii is None else radii.dim() - 1,
            **term_sizes(shN, degree),
            **_FORWARD,
        )
        ctx.save_for_backward(means, viewmat, shN, colors)
        ctx.degree = degree
        return colors

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_colors: Tensor) -> tuple[Tensor | None, ...]:
        means, viewmat, shN, colors = ctx.saved_tensors
        d_sh0 = means.new_empty(len(means), 1, 3)
        d_means, d_shN = (d_sh0, d_sh0) if shN is None else (torch.empty_like(means), torch.empty_like(shN))
        launch(
            _backward,
            blocks(len(means), _BACKWARD["BLOCK"]),
            *(means, viewmat, means if shN is None else shN, term_table(means.device), len(means), colors),
            *(d_colors.contiguous(), d_means, d_sh0, d_shN),
            **term_sizes(shN, ctx.degree),
            **_BACKWARD,
        )
        if shN is None:
            return None, None, None, d_sh0, None, None
        d_viewmat = None
        if ctx.needs_input_grad[0]:  # the eye is the last column of the inverse, and d(M^-1) = -M^-1 dM M^-1
            inverse = torch.linalg.inv_ex(viewmat[0]).inverse
            d_viewmat = torch.outer(d_means.sum(0) @ inverse[:3], inverse[:, 3])[None]
        return d_viewmat, None, d_means, d_sh0, d_shN, None


@triton.jit
def _volume(viewmat: tl.tensor, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr) -> tl.tensor:
    """The determinant of three columns of the matrix's upper rows."""
    ax, ay, az = tl.load(viewmat + A), tl.load(viewmat + A + 4), tl.load(viewmat + A + 8)
    bx, by, bz = tl.load(viewmat + B), tl.load(viewmat + B + 4), tl.load(viewmat + B + 8)
    cx, cy, cz = tl.load(viewmat + C), tl.load(viewmat + C + 4), tl.load(viewmat + C + 8)
    return ax * (by * cz - bz * cy) + ay * (bz * cx - bx * cz) + az * (bx * cy - by * cx)


@triton.jit
def direction(
    means: tl.tensor, viewmat: tl.tensor, rows: tl.tensor, wanted: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The unit vector from the eye, and 1 / its length. The eye solves R eye + t = 0, by Cramer's rule."""
    x, y, z = triple(means + 3 * rows, wanted)
    volume = _volume(viewmat, 0, 1, 2)
    x += _volume(viewmat, 3, 1, 2) / volume
    y += _volume(viewmat, 0, 3, 2) / volume
    z += _volume(viewmat, 0, 1, 3) / volume
    nearness = 1 / tl.sqrt(tl.maximum(x * x + y * y + z * z, 1e-24))
    return x * nearness, y * nearness, z * nearness, nearness


@triton.jit
def _planar(x: tl.tensor, y: tl.tensor, order: tl.tensor) -> tuple[tl.tensor, ...]:
    """Re (x + i y)^m for an order m from 0 to 3, Im (x + i y)^-m for a negative one; and its two slopes."""
    m = tl.abs(order)
    lower_re = tl.where(m == 3, x * x - y * y, tl.where(m == 2, x, 1.0))  # (x + i y)^(m - 1)
    lower_im = tl.where(m == 3, 2 * x * y, tl.where(m == 2, y, 0.0))
    along_x, along_y = tl.where(order < 0, lower_im, lower_re), tl.where(order < 0, lower_re, -lower_im)
    return tl.where(m == 0, 1.0, x * along_x + y * along_y), m * along_x, m * along_y


@triton.jit
def basis_of(
    table: tl.tensor, terms: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The harmonics [Gaussians, terms], and their slopes along x, y and z."""
    constants = table + 5 * terms
    planar, along_x, along_y = _planar(x, y, tl.load(constants))
    c0, c1, c2, c3 = (
        tl.load(constants + 1),
        tl.load(constants + 2),
        tl.load(constants + 3),
        tl.load(constants + 4),
    )
    polar, along_z = c0 + z * (c1 + z * (c2 + z * c3)), c1 + z * (2 * c2 + 3 * z * c3)
    return polar * planar, polar * along_x, polar * along_y, along_z * planar


@triton.jit(do_not_specialize=["count"])
def _forward(
    means: tl.tensor, viewmat: tl.tensor, sh0: tl.tensor, shN: tl.tensor, table: tl.tensor, count: tl.tensor,
    colors: tl.tensor, radii: tl.tensor,
    RADII: tl.constexpr, USED: tl.constexpr, STORED: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows, terms = own_rows(BLOCK)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = rows < count
    seen = inside
    for axis in tl.static_range(RADII):
        seen = seen & (tl.load(radii + RADII * rows + axis, inside, 0) > 0)
    x, y, z, _ = direction(means, viewmat, rows, seen)
    basis, _, _, _ = basis_of(table, terms, x, y, z)
    for channel in tl.static_range(3):
        values = tl.load(sh0 + 3 * rows + channel + 0 * terms, seen & (terms == 0), 0.0)
        higher = seen & (terms > 0) & (terms < USED)
        values += tl.load(shN + 3 * (STORED * rows + terms - 1) + channel, higher, 0.0)
        color = 0.5 + tl.sum(basis * values, 1)[:, None]
        tl.store(colors + 3 * rows + channel, tl.where(color < 0, 0.0, color), inside)


@triton.jit(do_not_specialize=["count"])
def _backward(
    means: tl.tensor, viewmat: tl.tensor, shN: tl.tensor, table: tl.tensor, count: tl.tensor,
    colors: tl.tensor, d_colors: tl.tensor, d_means: tl.tensor, d_sh0: tl.tensor, d_shN: tl.tensor,
    USED: tl.constexpr, STORED: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    rows, terms = own_rows(BLOCK)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = rows < count
    d_red, d_green, d_blue = triple(d_colors + 3 * rows, inside)
    moved = (d_red != 0) | (d_green != 0) | (d_blue != 0)
    x, y, z, nearness = direction(means, viewmat, rows, moved)
    basis, along_x, along_y, along_z = basis_of(table, terms, x, y, z)
    d_basis = tl.zeros([BLOCK, WIDTH], tl.float32)
    for channel in tl.static_range(3):
        lit = tl.load(colors + 3 * rows + channel, moved, 0.0) > 0
        d_color = tl.load(d_colors + 3 * rows + channel, lit, 0.0)
        d_values = tl.where(terms < USED, basis * d_color, 0.0)
        tl.store(d_sh0 + 3 * rows + channel + 0 * terms, d_values, inside & (terms == 0))
        at = 3 * (STORED * rows + terms - 1) + channel
        d_basis += d_color * tl.load(shN + at, moved & (terms > 0) & (terms < USED), 0.0)
    if STORED > 0:
        dx = tl.sum(d_basis * along_x, 1)[:, None]
        dy = tl.sum(d_basis * along_y, 1)[:, None]
        dz = tl.sum(d_basis * along_z, 1)[:, None]
        radial = x * dx + y * dy + z * dz  # moving along the direction does not turn it
        tl.store(d_means + 3 * rows, (dx - radial * x) * nearness, inside)
        tl.store(d_means + 3 * rows + 1, (dy - radial * y) * nearness, inside)
        tl.store(d_means + 3 * rows + 2, (dz - radial * z) * nearness, inside)
        # All channels in one store. A store for each would write every line of memory in three parts,
        # which is much slower.
        channels = tl.arange(0, 4)[None, :]
        own = inside & (channels < 3)
        shown = own & (tl.load(colors + 3 * rows + channels, own, 0.0) > 0)
        d_rgb = tl.load(d_colors + 3 * rows + channels, shown, 0.0)
        places = (3 * (STORED * rows + terms - 1))[:, :, None] + channels[:, None, :]
        tl.store(
            d_shN + places,
            tl.where(terms < USED, basis, 0.0)[:, :, None] * d_rgb[:, None, :],
            own[:, None, :] & ((terms > 0) & (terms <= STORED))[:, :, None],
        )
