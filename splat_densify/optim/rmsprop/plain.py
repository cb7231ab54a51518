"""One RMSprop step of a dense tensor: its torch reference, and the choice of a kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.optim.rmsprop.warmup import warmup_boost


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
    if group["drift"]:
        now, later, blend = drift_weights(group)
        change = (grad / deviation).mul_(group["lr"])
        drift = state["drift"].lerp_(change, blend)
        change.mul_(now).add_(drift, alpha=later)
        if group["momentum"]:
            change = state["momentum_buffer"].mul_(group["momentum"]).add_(change)
    elif group["momentum"]:
        change = state["momentum_buffer"].mul_(group["momentum"]).addcdiv_(grad, deviation, value=group["lr"])
    elif group.get("max_step"):
        change = (grad / deviation).mul_(group["lr"])
    else:
        param.addcdiv_(grad, deviation, value=-group["lr"])
        return
    param.sub_(change.clamp(-bound, bound) if (bound := group.get("max_step")) else change)


def bound_of(group: dict[str, Any]) -> float:
    """`max_step` for a kernel, to which the largest float32 means no bound."""
    return float(group.get("max_step") or 3e38)


def drift_weights(group: dict[str, Any]) -> tuple[float, float, float]:
    """The weights of the newest step and of the drift in a change, and that of the step in the drift."""
    now = (1 + float(group["drift"])) ** -0.5
    return now, now * float(group["drift"]), 1 - float(group["drift_alpha"])


def is_plain(
    param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any], *more: Tensor
) -> bool:
    """What the kernels for Gaussians need: contiguous float32, a warm-up, and no other option but drift."""
    if group["momentum"] or group["centered"] or group["weight_decay"] or not group["warmup"]:
        return False
    return state["age"].shape == param.shape[:1] and all(
        tensor.dtype == torch.float32 and tensor.is_contiguous()
        for tensor in (param, grad, *state.values(), *more)
    )


def trial_state(
    device: torch.device, *shape: int
) -> tuple[Tensor, Tensor, dict[str, Tensor], dict[str, Any]]:
    """Plain arguments for a kernel's trial."""
    group = {"lr": 0.1, "alpha": 0.9, "eps": 1e-3, "warmup": 0.4, "drift": 2.0, "drift_alpha": 0.7}
    group |= {"weight_decay": 0.0, "momentum": 0.0, "centered": False}
    param, grad, root, drift = (trial_values(device, *shape, phase=phase) for phase in range(4))
    age = (trial_values(device, shape[0]) * 9).round().abs()
    return param, grad, {"square_avg": root * root + 0.5, "drift": drift / 9, "age": age}, group


def _trial(step: Function, device: torch.device) -> Sequence[Tensor]:
    """Every option at once, on more rows than one program takes."""
    param, grad, state, group = trial_state(device, 71, 15, 3)
    state["grad_avg"], state["momentum_buffer"] = (trial_values(device, 71, 15, 3, phase=p) for p in (2, 4))
    step(
        param, grad, state, group | {"weight_decay": 0.1, "momentum": 0.5, "centered": True, "max_step": 0.2}
    )
    return [param, *state.values()]


dense_step = Operation(
    "RMSprop",
    reference,
    _trial,
    triton="splat_densify.optim.rmsprop.cuda.plain:step",
    numba="splat_densify.optim.rmsprop.cpu.plain:step",
)
