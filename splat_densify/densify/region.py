"""A score that steers the Gaussians into a part of space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from splat_densify.densify.host import Params
from splat_densify.densify.scores import PeakScore, Score
from splat_densify.densify.statistics import Statistics
from splat_densify.errors import InputError

Point = Sequence[float] | Tensor


class RegionScore(Score):
    """Spend the budget on a region: its Gaussians grow sooner and are recycled later. It needs no masks.

    Args:
        inside: From positions [N, 3], in the coordinates of `params["means"]`, to [N] bools or numbers from 0
            to 1. `RegionScore.box` and `RegionScore.ball` make the usual ones.
    """

    alpha = 2.0  # more gains the region little, and starves the rest
    needs = ()
    clip_quantile = 1.0  # the region may hold under 1% of the Gaussians
    guides_recycling = True
    base = PeakScore()  # a region says where detail is wanted, but not which Gaussians there lack it

    def __init__(self, inside: Callable[[Tensor], Tensor]) -> None:
        self.inside = inside

    @classmethod
    def box(cls, corner: Point, opposite: Point) -> "RegionScore":
        """The box between two corners, with its edges along the axes."""
        sides = zip(_point("corner", corner), _point("opposite", opposite), strict=True)
        low, high = zip(*map(sorted, sides), strict=True)
        return cls(_Box(low, high))

    @classmethod
    def ball(cls, center: Point, radius: float) -> "RegionScore":
        """The points within `radius` of `center`."""
        if not radius > 0:
            raise InputError(f"A ball's radius must be above 0, but is {radius}.")
        return cls(_Ball(_point("center", center), float(radius)))

    def value(self, params: Params, stats: Statistics) -> Tensor:
        return torch.as_tensor(self.inside(params["means"].detach())).float()


@dataclass(frozen=True)
class _Box:
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __call__(self, means: Tensor) -> Tensor:
        return ((means.new_tensor(self.low) <= means) & (means <= means.new_tensor(self.high))).all(1)


@dataclass(frozen=True)
class _Ball:
    center: tuple[float, ...]
    radius: float

    def __call__(self, means: Tensor) -> Tensor:
        return (means - means.new_tensor(self.center)).norm(dim=1) <= self.radius


def _point(name: str, point: Point) -> tuple[float, ...]:
    values = torch.as_tensor(point, dtype=torch.float64)
    if values.shape != (3,) or bool(values.isnan().any()):
        raise InputError(f"{name} must be three numbers, x, y and z, but is {point}.")
    return tuple(values.tolist())
