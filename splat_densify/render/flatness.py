"""How much a rendering's depth bends where its photo is plain: the torch reference, and the kernels' choice.

Photos do not tell the depth of a plain wall or a sky, so the Gaussians that paint one settle anywhere. The
inverse depth of a plane is linear across the picture, so its second difference is zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splat_densify.kernels.paths import Function, Operation, trial_values

LEAST_ALPHA = 0.05
SLACK = 0.04  # the bend that is free, as a share of the inverse depth. Rough ground has that much.
KNEE = 0.1  # the bend beyond it at which the pull has halved
EDGE = 10.0  # A step of 1 / EDGE in the photo's brightness weakens the pull by the factor e.
_CELLS, _REACHES = 96, 24  # along the longer side: about so many cells, and so many reaches


class Grid(NamedTuple):
    """Square cells of pixels, so that the term means the same at any resolution, and spares fine detail."""

    side: int  # of a cell, in pixels
    rows: int
    columns: int
    reach: int  # in cells, from the middle of a triple to its ends

    @classmethod
    def of(cls, height: int, width: int) -> "Grid":
        side = min(max(round(max(height, width) / _CELLS), 1), height, width)
        return cls(side, height // side, width // side, max(round(max(height, width) / side / _REACHES), 1))


def reference(depth: Tensor, alpha: Tensor, rgb: Tensor, valid: Tensor | None, weights: Tensor) -> Tensor:
    """`depth` and `alpha` are [H, W], and `rgb` is uint8 [H, W, 3]. `flatness_loss` has the formula."""
    grid, gaps = Grid.of(*depth.shape), torch.zeros_like(depth) if valid is None else ~valid
    depth, alpha, grey, gaps = avg_pool2d(torch.stack([depth, alpha, rgb.sum(2) / 765, gaps]), grid.side)
    counted, grey = (alpha > LEAST_ALPHA) & (depth > 0) & (gaps == 0), grey.detach()
    nearness = alpha.where(counted, 1.0) / depth.where(counted, 1.0)
    for axis, size in enumerate(grey.shape):
        weights = weights.index_select(
            axis, torch.arange(size, device=grey.device) * weights.shape[axis] // size
        )
    total = nearness.new_zeros(())
    for axis, size in enumerate(grey.shape):
        length = max(size - 2 * grid.reach, 0)
        (a, b, c), (left, middle, right), (first, second, third), (_, weight, _) = (
            [values.narrow(axis, min(step * grid.reach, size), length) for step in range(3)]
            for values in (nearness, grey, counted, weights)
        )
        bends = 4 * (a - 2 * b + c).abs() / (a + 2 * b + c).detach()
        plain = (-EDGE * ((left - middle).abs() + (right - middle).abs())).exp() * (first & second & third)
        total = total + (weight * plain * ((bends - SLACK).relu() / KNEE).log1p()).sum()
    return KNEE / grey.numel() * total


def _trial(term: Function, device: torch.device) -> Sequence[Tensor]:
    depth = (trial_values(device, 21, 195) + 2).requires_grad_()
    alpha = (trial_values(device, 21, 195, phase=1) / 2 + 0.5).pow(4).requires_grad_()
    rgb = (trial_values(device, 21, 195, 3, phase=2) * 20 + 120).byte()
    value = term(
        depth, alpha, rgb, trial_values(device, 21, 195, phase=3) > -0.999, trial_values(device, 3, 5).abs()
    )
    return value, *torch.autograd.grad(3 * value, (depth, alpha))


flatness = Operation(
    "Flatness term",
    reference,
    _trial,
    triton="splat_densify.render.cuda.flatness:flatness",
    numba="splat_densify.render.cpu.flatness:flatness",
)
