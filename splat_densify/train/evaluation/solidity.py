"""Surfaces that hide what lies behind them: a loss term that asks for that, and a figure that measures it.

The photos alone cannot tell an opaque ground from a see-through one with the right colours far behind it.
The dataset's points can: each lies on a surface, so nothing may show from behind it.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.render.excess_depth import Sighting, excess_depth, in_view
from splat_densify.train.frame import NEAR_PLANE, Frame
from splat_densify.train.model import draw
from splat_densify.train.views import View

EVERY = 4  # the term enters one update in so many, because it needs a rendered depth
_SAMPLE = 8192  # points that one update or one measurement looks at
_FAR = 2.0  # times the radius that holds all cameras and nine tenths of the points


class DepthTerm:
    """mean(log(1 + relu(r - 1.05))) over the points in view, where r is rendered depth / the point's depth.

    A point that is hidden has r < 1 and costs nothing, so the term needs no tracks. The logarithm keeps a
    stray point in mid-air from pulling harder than one on a surface.
    """

    def __init__(self, dataset: Dataset, frame: Frame, device: torch.device) -> None:
        points = torch.from_numpy(frame.to_local(dataset.points).astype(np.float32)).to(device)
        stride = len(points) // _SAMPLE + 1
        self._samples = [points[first::stride].contiguous() for first in range(stride)]

    def __call__(self, depth: Tensor, alpha: Tensor, view: View, update: int, weight: float = 1.0) -> Tensor:
        """`depth` is the sum of blend weight * depth for each pixel. It never waits for the device."""
        sighting = _sighting(self._samples[update // EVERY % len(self._samples)], view)
        return excess_depth(depth.view(*view.rgb.shape[:2], 1), alpha, sighting, weight)


@torch.no_grad()
def solidity(
    gaussians: Mapping[str, Tensor], dataset: Dataset, frame: Frame, views: Iterable[View]
) -> float | None:
    """The mean alpha at the dataset's points, drawn without the far Gaussians. None if none is in view."""
    if not len(dataset.points):
        return None
    gaussians, inner = without_far({n: t for n, t in gaussians.items() if n != "shN"}, dataset, frame)
    total, count = 0.0, 0
    for view in views:
        pixels, _, counted = in_view(_sighting(inner, view), view.rgb.shape[1], view.rgb.shape[0])
        if len(gaussians["means"]):
            total += float(draw(gaussians, view, sh_degree=0).alpha.flatten()[pixels][counted].sum())
        count += int(counted.sum())
    return total / count if count else None


def without_far(
    gaussians: Mapping[str, Tensor], dataset: Dataset, frame: Frame
) -> tuple[dict[str, Tensor], Tensor]:
    """The Gaussians that are not far, and a sample [M, 3] of the points that lie well within their reach."""
    points = frame.to_local(dataset.points[:: len(dataset.points) // _SAMPLE + 1])
    middle = np.median(points, axis=0)
    distances = np.linalg.norm(points - middle, axis=1)
    cameras = frame.to_local(np.array([camera.center for camera in dataset.cameras]))
    radius = max(np.quantile(distances, 0.9), np.linalg.norm(cameras - middle, axis=1).max())
    means = gaussians["means"]
    near = (means - means.new_tensor(middle)).norm(dim=1) < _FAR * radius
    return {name: t[near] for name, t in gaussians.items()}, means.new_tensor(points[distances <= radius])


def _sighting(points: Tensor, view: View) -> Sighting:
    shown = view.valid
    for more in (
        None if view.alpha is None else view.alpha == 255,
        None if view.empty is None else ~view.empty,
    ):
        if more is not None:
            shown = more if shown is None else shown & more
    return Sighting(points, view.viewmat[0].detach(), view.K[0], NEAR_PLANE, shown)
