"""Hiding the splats that are not finite, in one launch on a GPU."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from splat_densify.kernels.launch import all_float32, blocks, launch, own_rows

_BLOCK = 512


def cull(radii: Tensor, means2d: Tensor, conics: Tensor, opacities: Tensor) -> Any:
    if not (radii.is_contiguous() and all_float32(means2d, conics, opacities)):
        return NotImplemented
    values = (tensor.contiguous() for tensor in (means2d, conics, opacities))
    count = opacities.numel()
    launch(_cull, blocks(count, _BLOCK), radii, *values, count, RADII=radii.dim() - 1, BLOCK=_BLOCK)
    return None


@triton.jit(do_not_specialize=["count"])
def _cull(
    radii: tl.tensor,
    means2d: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    count: tl.tensor,
    RADII: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = own_rows(BLOCK)
    seen = tl.load(radii + RADII * rows, rows < count, 0) != 0
    total = tl.load(opacities + rows, seen, 0.0)
    for axis in tl.static_range(2):
        total += tl.load(means2d + 2 * rows + axis, seen, 0.0)
    for entry in tl.static_range(3):
        total += tl.load(conics + 3 * rows + entry, seen, 0.0)
    finite = tl.abs(total) < float("inf")
    for axis in tl.static_range(RADII):
        tl.store(radii + RADII * rows + axis, 0, finite == 0)
