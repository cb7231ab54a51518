"""An RMSprop step along each Gaussian's own axes: its torch reference, and the choice of a kernel.

A flat Gaussian can slide far along its surface before the picture changes, and hardly at all across it. In
the world's axes these directions mix, and one step size has to serve both.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop import plain

SHORTEST, LONGEST = 0.5, 100.0  # bounds on the factor that a scale gives its step
SAMPLE = 1024  # rows from which the typical scale is taken


class Axes(NamedTuple):
    quats: Tensor  # [N, 4], wxyz, of any length
    log_scales: Tensor  # [N, 3]
    typical: Tensor  # the log scale whose step has the plain rate
    power: float  # a step's length is the rate times (scale / typical scale) ** power


def typical_scale(log_scales: Tensor) -> Tensor:
    """The mean log scale of an even sample, with 0 for what is not finite. It never waits for a device."""
    return log_scales[:: len(log_scales) // SAMPLE + 1].nan_to_num(0.0, 0.0, 0.0).mean()


def _turned(vectors: Tensor, w: Tensor, xyz: Tensor) -> Tensor:
    """Rotated by the quaternion (w, xyz), or left alone if that is zero."""
    length = (w * w + (xyz * xyz).sum(1, keepdim=True)).clamp_(min=1e-30)
    across = torch.linalg.cross(xyz, vectors) * (2 / length)
    return vectors + w * across + torch.linalg.cross(xyz, across)


def reference(
    means: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], axes: Axes
) -> None:
    """In place. `state` holds RMSprop's averages along the Gaussians' axes."""
    w, xyz = axes.quats[:, :1], axes.quats[:, 1:]
    if group["weight_decay"]:
        grad = grad.add(means, alpha=group["weight_decay"])
    step = torch.zeros_like(means)
    plain.reference(step, _turned(grad, -w, xyz), state, group | {"weight_decay": 0.0, "max_step": 0.0})
    step *= ((axes.log_scales - axes.typical) * axes.power).exp_().clamp_(SHORTEST, LONGEST)
    if group.get("max_step"):
        reach = group["max_step"] * axes.log_scales.amax(1, keepdim=True).exp()
        step *= (reach / step.norm(dim=1, keepdim=True).clamp_(min=1e-30)).clamp_(max=1)
    means += _turned(step, w, xyz)


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    means, grad, state, group = plain.trial_state(device, 371, 3)
    scales = trial_values(device, 371, 3, phase=4)
    group["max_step"] = 0.05
    step(means, grad, state, group, Axes(trial_values(device, 371, 4), 3 * scales, scales[0, 0], 0.5))
    return [means, *state.values()]


own_axes_step = Operation(
    "RMSprop along own axes",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.own_axes:step",
    numba="splat_densify.optim.rmsprop.cpu.own_axes:step",
)
