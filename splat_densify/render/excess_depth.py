"""How far a rendering's depth lies behind known points: the torch reference, and the choice of a kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.render.geometry import project

SLACK = 1.05  # of a point's depth: its own error, and the thickness of a surface
BEHIND = 6.0  # where the light that passes all Gaussians counts as coming from, in the point's depths


class Sighting(NamedTuple):
    points: Tensor  # [M, 3]
    viewmat: Tensor  # [4, 4], without a gradient
    K: Tensor  # [3, 3]
    near: float
    shown: Tensor | None  # bool [H, W]: where the photo shows the scene. None: everywhere


def in_view(sighting: Sighting, width: int, height: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each point its pixel as a flat index, its depth, and whether it counts."""
    points, viewmat, K, near, shown = sighting
    landing = project(points, K, viewmat)
    counted = landing.within(width, height) & (landing.depths > near)
    z, (columns, rows) = landing.depths.where(counted, 1.0), landing.pixels.long().T
    # The others go to pixels all over the image, or a GPU would add their zero gradients up one by one.
    spare = torch.arange(len(points), device=points.device) % (height * width)
    pixels = (rows * width + columns).where(counted, spare)
    return pixels, z, counted if shown is None else counted & shown.flatten()[pixels]


def reference(depth: Tensor, alpha: Tensor, sighting: Sighting, weight: float) -> Tensor:
    """weight * mean(log(1 + relu(r - SLACK))), where r is rendered depth / the point's depth.

    `depth` [H, W, 1] is the sum of blend weight * depth. It never waits for the device.
    """
    pixels, depths, counted = in_view(sighting, depth.shape[1], depth.shape[0])
    ratio = depth.flatten()[pixels] / depths + BEHIND * (1 - alpha.flatten()[pixels])
    return weight * ((torch.log1p((ratio - SLACK).relu()) * counted).sum() / counted.sum().clamp(min=1))


def _trial(term: Function, device: torch.device) -> Sequence[Tensor]:
    depth = (trial_values(device, 9, 13, 1) + 2).requires_grad_()
    alpha = (trial_values(device, 1, 9, 13, 1, phase=1) / 10 + 0.9).requires_grad_()
    viewmat = torch.eye(4, dtype=torch.float32, device=device)
    viewmat[2, 3] = 1.5
    K = viewmat.new_tensor([[7, 0, 6.5], [0, 7, 4.5], [0, 0, 1]])
    shown = trial_values(device, 9, 13, phase=2) > -0.8
    value = term(depth, alpha, Sighting(trial_values(device, 371, 3, phase=3), viewmat, K, 0.6, shown), 0.5)
    return value, *torch.autograd.grad(3 * value, (depth, alpha))


excess_depth = Operation(
    "Depth term",
    reference,
    _trial,
    triton="splat_densify.render.cuda.excess_depth:excess_depth",
    numba="splat_densify.render.cpu.excess_depth:excess_depth",
)
