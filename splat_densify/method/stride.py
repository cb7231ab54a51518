"""Drawing one pixel of each 2 x 2 block of a photo."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor


class Stride(NamedTuple):
    """Every `step`-th pixel of a photo, from the one at `column` and `row`.

    A camera with `intrinsics` and `blur` draws exactly those pixels of the whole picture. Unlike a smaller
    photo, they hold all of its detail, so the Gaussians learn it for a quarter of the work.
    """

    step: int = 1
    column: int = 0
    row: int = 0

    @property
    def rows(self) -> slice:
        return slice(self.row, None, self.step)

    @property
    def columns(self) -> slice:
        return slice(self.column, None, self.step)

    def intrinsics(self, Ks: Tensor) -> Tensor:
        """For the whole photo's intrinsics [..., 3, 3]."""
        if self.step == 1:
            return Ks
        scale, shift = _pixel_map(self, Ks.device, Ks.dtype)
        return torch.addcmul(shift, Ks, scale)  # a matrix product might be rounded to TF32

    def blur(self, eps2d: float = 0.3) -> float:
        """The `eps2d` to draw with, where the whole picture has this one."""
        return eps2d / self.step**2


@cache  # since copying numbers to a GPU makes the host wait for it
def _pixel_map(stride: Stride, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """A factor and a term for K, which take the centre of the stride's first pixel to (0.5, 0.5)."""
    scale = 1 / stride.step
    x, y = (0.5 - (first + 0.5) * scale for first in (stride.column, stride.row))
    tables = [[scale], [scale], [1]], [[0, 0, x], [0, 0, y], [0, 0, 0]]
    with torch.inference_mode(False):
        return tuple(torch.tensor(table, device=device, dtype=dtype) for table in tables)
