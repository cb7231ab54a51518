"""Keeping Gaussians that are not finite out of a render on CUDA.

gsplat takes min(0.999, NaN) for such a Gaussian's alpha, and so draws it as an opaque patch.
"""

from typing import Any

import torch
from torch import Tensor


def harmless(opacities: Tensor, *geometry: Tensor | None) -> list[Any]:
    """The same inputs, with every broken Gaussian transparent and of almost no size."""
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
