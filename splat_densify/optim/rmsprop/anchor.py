"""An RMSprop step of `shN` that leaves the mean colour alone: its torch reference, and the choice of kernel.

A Gaussian is seen from a part of the sphere only. There the harmonics do not average to zero, so a step of
`shN` mostly does what `sh0` does, and learns little of how the colour changes with the view. Measuring each
harmonic from its mean over the views separates the two, as centring the inputs of a regression does.

The gradient of a coefficient is its harmonic times the colour's gradient. So the slope of `shN`'s gradient
against `sh0`'s is that mean, in units of the constant harmonic, and no camera has to be known.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop import plain

TINY = 1e-30
# A harmonic of degree l is at most sqrt(2l + 1) times the constant one, and so is its mean. Pooled gradients
# of `sh0` can all but cancel, and would give a slope with which the next step throws the colour far off.
STEEPEST = 3.0


class Anchor(NamedTuple):
    sh0: Tensor  # [N, 1, 3]
    grad: Tensor  # [N, 1, 3], from the same backward pass as that of `shN`


def reference(
    shN: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], anchor: Anchor
) -> None:
    """In place, on `anchor.sh0` too. `state` also has the slopes [N, K] and their running weight [N]."""
    slopes, weight = state["anchor_slopes"], state["anchor_weight"]
    rest = grad - slopes[..., None] * anchor.grad
    step = torch.zeros_like(shN)
    pull = rest.add(shN, alpha=group["weight_decay"]) if group["weight_decay"] else rest
    plain.reference(step, pull, state, group | {"weight_decay": 0.0})
    shN += step
    anchor.sh0.sub_((step * slopes[..., None]).sum(1, keepdim=True))
    weight.mul_(group["alpha"]).add_(anchor.grad.square().sum((1, 2)))
    slopes.add_((rest * anchor.grad).sum(2) / (weight[:, None] + TINY)).clamp_(-STEEPEST, STEEPEST)


def is_plain(
    shN: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], anchor: Anchor
) -> bool:
    """Whether the kernels serve these arguments, which they do up to SH degree 3."""
    served = 0 < shN.shape[1] <= 15 and not group["drift"] and not group.get("max_step")
    return served and plain.is_plain(shN, grad, state, group, *anchor)


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    shN, grad, state, group = plain.trial_state(device, 71, 15, 3)
    state |= {"anchor_slopes": trial_values(device, 71, 15), "anchor_weight": trial_values(device, 71).abs()}
    anchor = Anchor(*(trial_values(device, 71, 1, 3, phase=phase) for phase in (5, 6)))
    step(shN, grad, state, group | {"drift": 0.0}, anchor)
    return [shN, anchor.sh0, *state.values()]


anchored_step = Operation(
    "RMSprop with anchored colour",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.anchor:step",
    numba="splat_densify.optim.rmsprop.cpu.anchor:step",
)
