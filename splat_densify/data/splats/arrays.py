"""Gaussians as NumPy arrays: what every reader returns and every writer takes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from splat_densify.errors import InputError

FAINTEST_LOGIT = -math.log(254)  # an opacity of 1/255, below which no rasterizer draws

_ARRAYS = ("means", "quats", "log_scales", "opacity_logits", "sh0", "shN")
_BLOCK = 2**14  # a multiple of a compressed PLY's chunk


def block_slices(count: int) -> list[slice]:
    """Ranges of rows that cover `count`. There is always one, if only an empty one."""
    return [slice(start, min(start + _BLOCK, count)) for start in range(0, max(count, 1), _BLOCK)]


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
    # Only levelled Gaussians have one: the eye, the target and the vertical field of view, as seven numbers.
    first_view: tuple[float, ...] = ()
    # The first view of Gaussians that were not levelled: those seven numbers, and three for the way up.
    viewpoint: tuple[float, ...] = ()
    # The width and height of the photo that gave either view, which say how wide it is.
    photo_size: tuple[int, ...] = ()
    split: str = ""  # which photos were held out, as `data.run_record` words it. Empty if that is not known.
    withheld: str = ""  # If their location was left out, the digits by which `location` can recognise it.
    scale: float = 1.0  # the factor by which `export` has multiplied their lengths
    # Where on Earth the origin of levelled ones lies, if it was kept: latitude, longitude and any altitude.
    place: tuple[float, ...] = ()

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

    @property
    def levelled(self) -> bool:
        """They were stood upright, with -y as up, so they have left COLMAP's frame."""
        return bool(self.first_view)

    def select(self, rows: np.ndarray | slice) -> "Splats":
        """The Gaussians that a mask, a list of indices or a slice picks."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    def blocks(self, rows: np.ndarray | None = None) -> Iterator["Splats"]:
        """The Gaussians at the indices `rows`, or all, a few at a time: work on these needs little memory."""
        for part in block_slices(len(self if rows is None else rows)):
            yield self.select(part if rows is None else rows[part])

    @classmethod
    def joined(cls, count: int, blocks: Iterable["Splats"]) -> "Splats":
        """`count` Gaussians from at least one block, of which only one is held at a time."""
        arrays: dict[str, Any] = {}
        start = 0
        for block in blocks:
            for name in _ARRAYS:
                values = getattr(block, name)
                if name not in arrays:
                    arrays[name] = np.empty((count, *values.shape[1:]), np.float32)
                arrays[name][start : start + len(block)] = values
            start += len(block)
        assert start == count
        return replace(block, **arrays)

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
