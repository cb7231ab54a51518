"""A host's start cloud and cameras, turned into the start and the lengths that the method is tuned for."""

import math
from typing import Any

import torch
from torch import Tensor

from splat_densify.densify import ScoreStrategy
from splat_densify.densify.host import Optimizers, Params
from splat_densify.densify.ranks import Spread
from splat_densify.densify.rows.thinning import thin
from splat_densify.errors import InputError
from splat_densify.method.start import start_count, start_shapes
from splat_densify.method.tuning import MethodTuning

_SAMPLED_CAMERAS, _SAMPLED_POINTS = 64, 20_000
_HALF_VIEW = 0.6  # the tangent of half a usual field of view


def read_cameras(cameras: Any, device: torch.device) -> Tensor:
    """[C, 3, 4]."""
    poses = torch.as_tensor(cameras).detach().to(device, torch.float32)
    if poses.shape[1:] not in ((3, 4), (4, 4)) or len(poses) == 0 or not bool(poses.isfinite().all()):
        raise InputError(
            "cameras must be finite camera-to-world matrices, [C, 4, 4] or [C, 3, 4], but its shape is "
            f"{tuple(poses.shape)}" + ("." if bool(poses.isfinite().all()) else " and it is not finite.")
        )
    return poses[:, :3]


def measure(poses: Tensor, means: Tensor) -> tuple[float, float]:
    """The radius of the camera path, and the typical distance from a camera to what it sees."""
    centres = poses[:, :, 3]
    distances = (centres - centres.quantile(0.5, dim=0)).norm(dim=1)
    radius = 1.1 * float(distances.quantile(0.98, interpolation="lower"))
    points, depths = _sample(means, _SAMPLED_POINTS), []
    for pose in _sample(poses, _SAMPLED_CAMERAS):
        local = (points - pose[:, 3]) @ torch.nn.functional.normalize(pose[:, :3], dim=0)
        in_view = local[:, :2].abs().amax(1) < _HALF_VIEW * local[:, 2]
        depths.append(local[:, 2].where(in_view, math.nan).nanmedian())
    depth = float(torch.stack(depths).nanmedian())
    return radius, depth if depth > 0 else 4 * radius or 1.0


@torch.no_grad()
def restart(
    params: Params,
    optimizers: Optimizers,
    strategy: ScoreStrategy,
    tuning: MethodTuning,
    poses: Tensor,
    depth: float,
    scene: Any,
) -> None:
    """Thin the cloud to its share of the budget, and give it our scales and opacity."""
    if strategy.budget is not None:
        count = start_count(tuning.start_share, strategy.budget)
        spread = Spread.find(strategy.ranks, params["means"])
        thin(params, optimizers, {"seed": torch.initial_seed() % 2**32}, spread, count, scene)
    nearest = torch.full_like(params["means"][:, :1], math.inf)
    for centre in poses[:, :, 3]:
        torch.minimum(nearest, (params["means"] - centre).norm(dim=1, keepdim=True), out=nearest)
    for name, values in start_shapes(tuning, params["scales"].double().exp(), nearest, depth).items():
        params[name].copy_(values)


def _sample(rows: Tensor, most: int) -> Tensor:
    return rows[:: len(rows) // most + 1]
