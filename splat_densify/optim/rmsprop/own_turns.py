"""An RMSprop step that turns each Gaussian about its own axes: its torch reference, and the choice of kernel.

A turn about an axis shows only as far as the other two scales differ. So a disc may spin freely, while a
needle must be aimed with care. In a quaternion's four numbers these turns mix.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop import plain

ROUNDEST = 0.25  # a turn's length is the rate over (this + the difference of the other two log scales)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Hamilton's, of quaternions [N, 4] in the order wxyz."""
    a_w, a_xyz, b_w, b_xyz = a[:, :1], a[:, 1:], b[:, :1], b[:, 1:]
    w = a_w * b_w - (a_xyz * b_xyz).sum(1, keepdim=True)
    return torch.cat([w, a_w * b_xyz + b_w * a_xyz + torch.linalg.cross(a_xyz, b_xyz)], 1)


def reference(
    quats: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], log_scales: Tensor
) -> None:
    """In place. It keeps each quaternion's length, so weight decay has nothing to act on.

    `state` has the quaternions' shape. Its last three columns belong to the axes, and the first is idle.
    """
    own = _product(torch.cat([quats[:, :1], -quats[:, 1:]], 1), grad)
    axes = {name: t[:, 1:] if t.dim() == 2 else t for name, t in state.items()}
    turn = torch.zeros_like(quats)
    plain.reference(turn[:, 1:], own[:, 1:], axes, group | {"weight_decay": 0.0})
    turn[:, 1:] /= (log_scales.roll(1, 1) - log_scales.roll(2, 1)).abs_().add_(ROUNDEST)
    turn[:, 0] = 1
    quats.copy_(_product(quats, turn / turn.norm(dim=1, keepdim=True)))


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    quats, grad, state, group = plain.trial_state(device, 371, 4)
    step(quats, grad, state, group, 3 * trial_values(device, 371, 3))
    return [quats, *state.values()]


own_turns_step = Operation(
    "RMSprop about own axes",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.own_axes:turn",
    numba="splat_densify.optim.rmsprop.cpu.own_axes:turn",
)
