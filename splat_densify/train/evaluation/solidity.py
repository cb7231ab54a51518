"""Surfaces that hide what lies behind them: a loss term that asks for that, and a figure that measures it.

The photos alone cannot tell an opaque ground from a see-through one with the right colours far behind it.
The dataset's points can: each lies on a surface, so nothing may show from behind it.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.train.frame import NEAR_PLANE, Frame
from splat_densify.train.model import draw
from splat_densify.train.views import View

EVERY = 4  # the term enters one update in so many, because it needs a rendered depth
_SAMPLE = 8192  # points that one update or one measurement looks at
_SLACK = 1.05  # of a point's depth: its own error, and the thickness of a surface
_BEHIND = 6.0  # where the light that passes all Gaussians counts as coming from, in the point's depths
_FAR = 2.0  # times the radius that holds all cameras and nine tenths of the points


class DepthTerm:
    """mean(log(1 + relu(r - 1.05))) over the points in view, where r is rendered depth / the point's depth.

    A point that is hidden has r < 1 and costs nothing, so the term needs no tracks. The logarithm keeps a
    stray point in mid-air from pulling harder than one on a surface.
    """

    def __init__(self, dataset: Dataset, frame: Frame, device: torch.device) -> None:
        self._points = torch.from_numpy(frame.to_local(dataset.points).astype(np.float32)).to(device)

    def __call__(self, depth: Tensor, alpha: Tensor, view: View, update: int) -> Tensor:
        """`depth` is the sum of blend weight * depth for each pixel. It never waits for the device."""
        stride = len(self._points) // _SAMPLE + 1
        pixels, depths, counted = _in_view(self._points[update // EVERY % stride :: stride], view)
        ratio = depth.flatten()[pixels] / depths + _BEHIND * (1 - alpha.flatten()[pixels])
        return (torch.log1p((ratio - _SLACK).relu()) * counted).sum() / counted.sum().clamp(min=1)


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
        pixels, _, counted = _in_view(inner, view)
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


def _in_view(points: Tensor, view: View) -> tuple[Tensor, Tensor, Tensor]:
    """For each point its pixel as a flat index, its depth, and whether the photo shows the scene there."""
    height, width = view.rgb.shape[:2]
    projection = view.K[0] @ view.viewmat[0, :3].detach()
    x, y, z = torch.addmm(projection[:, 3:], projection[:, :3], points.T)
    counted = (z > NEAR_PLANE) & (x >= 0) & (x < width * z) & (y >= 0) & (y < height * z)
    z = z.where(counted, 1.0)
    rows, columns = (y / z).long().clamp_(0, height - 1), (x / z).long().clamp_(0, width - 1)
    # The others go to pixels all over the image, or a GPU would add their zero gradients up one by one.
    spare = torch.arange(len(points), device=points.device) % (height * width)
    pixels = (rows * width + columns).where(counted, spare)
    if view.valid is not None:
        counted &= view.valid.flatten()[pixels]
    if view.alpha is not None:
        counted &= view.alpha.flatten()[pixels] == 255
    if view.empty is not None:
        counted &= ~view.empty.flatten()[pixels]
    return pixels, z, counted
