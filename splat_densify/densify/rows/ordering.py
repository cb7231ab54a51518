"""An order of the rows in which neighbours in space are neighbours in memory: the Z-order of Morton (1966).

A view then reads long runs of rows, and kernels skip the others in whole groups.
"""

from functools import cache

import torch
from torch import Tensor

_BITS = 16  # for each axis
_SAMPLE = 4096


def spatial_order(means: Tensor) -> Tensor:
    """The rows of `means` [N, 3] in that order. Far space is squeezed, so that strays cost no resolution."""
    means = means.detach().float().nan_to_num(0.0, 0.0, 0.0)
    sample = means[:: len(means) // _SAMPLE + 1]
    centre = sample.median(0).values
    offsets = means - centre
    offsets /= offsets.abs() + (sample - centre).abs().median().clamp(min=1e-12) * 4
    cells = ((offsets + 1) * 2 ** (_BITS - 1)).nan_to_num_(0.0).long().clamp_(0, 2**_BITS - 1)
    x, y, z = _spread_bits(means.device)[cells].unbind(1)
    return (x | y << 1 | z << 2).sort(stable=True).indices


@cache
def _spread_bits(device: torch.device) -> Tensor:
    """For each number, its bits with two zeros after each."""
    numbers = torch.arange(2**_BITS, device=device)
    return torch.stack([(numbers >> bit & 1) << 3 * bit for bit in range(_BITS)]).sum(0)
