"""Gaussians as NumPy arrays: what every reader returns and every writer takes."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from splat_densify.errors import InputError

FAINTEST_LOGIT = -math.log(254)  # an opacity of 1/255, below which no rasterizer draws

_ARRAYS = ("means", "quats", "log_scales", "opacity_logits", "sh0", "shN")


@dataclass(eq=False)
class Splats:
    """N Gaussians in float32, with any opacity head folded in. COLMAP's position is `means + offset`."""

    means: np.ndarray  # [N, 3]
    quats: np.ndarray  # [N, 4], wxyz, of any length
    log_scales: np.ndarray  # [N, 3]
    opacity_logits: np.ndarray  # [N]
    sh0: np.ndarray  # [N, 1, 3]
    shN: np.ndarray  # [N, (degree + 1)^2 - 1, 3]
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))  # [3], float64
    antialiased: bool = False  # trained with the 2D filter of Mip-Splatting, and must be drawn with it
    background: tuple[int, int, int] = (0, 0, 0)  # the 8-bit colour that they were trained in front of

    def __post_init__(self) -> None:
        for name in _ARRAYS:
            setattr(self, name, np.ascontiguousarray(getattr(self, name), np.float32))
        self.offset = np.zeros(3) + self.offset
        higher = (self.sh_degree + 1) ** 2 - 1 if self.shN.ndim == 3 else 0
        for name, row in zip(_ARRAYS, ((3,), (4,), (3,), (), (1, 3), (higher, 3)), strict=True):
            if (shape := getattr(self, name).shape) != (len(self), *row):
                raise InputError(f"Splats.{name} must have shape {(len(self), *row)}, but has {shape}.")

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.shN.shape[1] + 1) - 1

    def select(self, rows: np.ndarray) -> "Splats":
        """The Gaussians that a mask or a list of indices picks."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    def with_sh_degree(self, degree: int) -> "Splats":
        """Cut off the bands above `degree`, or add bands of zeros up to it."""
        if degree == self.sh_degree:
            return self
        higher = (degree + 1) ** 2 - 1
        kept = self.shN[:, :higher]
        return replace(self, shN=np.pad(kept, ((0, 0), (0, higher - kept.shape[1]), (0, 0))))

    def drawable(self) -> np.ndarray:
        """[N] bool: the Gaussian has a rotation and is finite. Only its opacity logit may be infinite."""
        good = self.quats.any(axis=1) & ~np.isnan(self.opacity_logits)
        for values in (self.means, self.quats, self.log_scales, self.sh0, self.shN):
            good &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        return good
