"""Keeping Gaussians that are not finite out of a render on CUDA.

gsplat takes min(0.999, NaN) for such a Gaussian's alpha, and so draws it as an opaque patch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values


def reference(radii: Tensor, means2d: Tensor, conics: Tensor, opacities: Tensor) -> None:
    """Zero the `radii` [C, N] or [C, N, 2] of broken splats, which hides them from both passes."""
    broken = ~(means2d.sum(-1) + conics.sum(-1) + opacities).isfinite()
    # The projection has saved `radii` for its backward pass. Through `data`, autograd accepts the change.
    radii.data.masked_fill_(broken if radii.dim() == 2 else broken[..., None], 0)


def _trial(cull: Function, device: torch.device) -> Sequence[Tensor]:
    radii = torch.ones(1, 9, 2, dtype=torch.int32, device=device)
    means2d, conics, opacities = (trial_values(device, 1, 9, *rest) for rest in ((2,), (3,), ()))
    means2d[0, 1, 1], conics[0, 4, 2], opacities[0, 8] = torch.inf, torch.nan, torch.nan
    cull(radii, means2d, conics, opacities)
    return [radii]


cull = Operation("Culling", reference, _trial, triton="splat_densify.render.cuda.cull:cull")


def harmless(opacities: Tensor, *geometry: Tensor | None) -> list[Any]:
    """The same inputs, with every broken Gaussian transparent and of almost no size.

    This is for renders that go to `gsplat.rasterization` whole, where nothing can follow the projection.
    """
    with torch.no_grad():
        sums = (t.flatten(opacities.dim()).sum(-1) for t in geometry if t is not None)
        sound = sum(sums, opacities).isfinite()
    # Not zero, because a quaternion of zeros has no direction.
    shapes = (None if t is None else _Replace.apply(t, sound, 1e-9) for t in geometry)
    return [_Replace.apply(opacities, sound, 0.0), *shapes]


class _Replace(torch.autograd.Function):
    """`torch.where` by rows, whose gradient passes as it is: it may be sparse, and is zero in those rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, keep: Tensor, stand_in: float) -> Tensor:
        return torch.where(keep.reshape(keep.shape + (1,) * (values.dim() - keep.dim())), values, stand_in)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, None, None
