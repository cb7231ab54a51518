"""One RMSprop step of a dense tensor: its torch reference, and the choice of a kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values

from .warmup import warmup_boost


def reference(param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
    """The formula in `RMSprop`'s docstring, in place."""
    alpha = group["alpha"]
    if group["weight_decay"]:
        grad = grad.add(param, alpha=group["weight_decay"])
    variance = state["square_avg"].mul_(alpha).addcmul_(grad, grad, value=1 - alpha)
    if group["centered"]:
        mean = state["grad_avg"].lerp_(grad, 1 - alpha)
        # Under a constant gradient, rounding takes the difference below zero.
        variance = variance.addcmul(mean, mean, value=-1).clamp_(min=0)
    deviation = variance.sqrt()
    if group["warmup"]:
        boost = warmup_boost(state["age"].add_(1), alpha, group["warmup"])
        deviation.mul_(boost.reshape(boost.shape + (1,) * (param.dim() - 1)))
    deviation.add_(group["eps"])
    if group["momentum"]:
        param.sub_(
            state["momentum_buffer"].mul_(group["momentum"]).addcdiv_(grad, deviation, value=group["lr"])
        )
    else:
        param.addcdiv_(grad, deviation, value=-group["lr"])


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    """Every option at once, on more rows than one program takes."""
    group = {"lr": 0.1, "alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.5}
    group |= {"centered": True, "warmup": 0.4}
    param, grad, mean, buffer = (trial_values(device, 71, 15, 3, phase=phase) for phase in range(4))
    age = (trial_values(device, 71) * 9).round().abs()
    state = {"square_avg": mean * mean + 0.5, "grad_avg": mean, "momentum_buffer": buffer, "age": age}
    step(param, grad, state, group)
    return [param, *state.values()]


dense_step = Operation(
    "RMSprop",
    reference,
    _trial,
    triton="splat_densify.optim.triton_rmsprop:step",
    numba="splat_densify.optim.fused_rmsprop:step",
)
