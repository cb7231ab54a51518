"""What a host trainer hands to a strategy, and the check that it can be densified."""

from typing import Any

import torch
from torch import Tensor

from splat_densify.errors import InputError

Params = dict[str, torch.nn.Parameter] | torch.nn.ParameterDict
Optimizers = dict[str, torch.optim.Optimizer]
State = dict[str, Any]  # as in gsplat, every tensor at its top level has one row per Gaussian
Info = dict[str, Any]


def per_gaussian(value: object, count: int) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0 and len(value) == count


def check_params(params: Params, optimizers: Optimizers) -> None:
    """Refuse a model whose rows cannot be added and removed. Reads shapes only, so no device has to wait.

    Optimisers of other things (poses, exposure) may be present; they are left alone.
    """
    missing = [name for name in ("means", "scales", "quats", "opacities") if name not in params]
    if missing:
        raise InputError(f"params lacks {', '.join(missing)}: a strategy needs gsplat's names for them.")
    count = len(params["means"])
    if count == 0:
        raise InputError("params holds no Gaussians: densification needs at least one to start from.")
    for name, param in params.items():
        if not per_gaussian(param, count):
            raise InputError(
                f"params[{name!r}] has shape {tuple(param.shape)}, so it is not per-Gaussian ({count} rows). "
                "Keep it outside params, with an optimiser of its own."
            )
        if param.requires_grad and holding_group(optimizers.get(name), param) is None:
            raise InputError(
                f"params[{name!r}] is trainable, but optimizers[{name!r}] is missing or holds another "
                "tensor. Build one optimiser per parameter, after loading any checkpoint."
            )


def holding_group(optimizer: torch.optim.Optimizer | None, param: Tensor) -> dict[str, Any] | None:
    """The optimiser's group for `param`.

    An optimiser of one tensor is taken to mean `param` whatever it holds, as gsplat does: a resumed
    nerfstudio run has replaced its parameters since it built the optimisers.
    """
    groups = [] if optimizer is None else optimizer.param_groups
    if len(groups) == 1 and len(groups[0]["params"]) == 1:
        return groups[0]
    return next((group for group in groups if any(held is param for held in group["params"])), None)


def follow_params(optimizers: Optimizers) -> None:
    """The optimisers of `Method` take up a parameter that the host has replaced."""
    for optimizer in optimizers.values():
        if hasattr(optimizer, "follow_params"):
            optimizer.follow_params()


def tell_step(optimizers: Optimizers, step: int) -> None:
    """The optimisers of `Method` keep time by the host's steps, since a host may skip their updates."""
    for optimizer in optimizers.values():
        if hasattr(optimizer, "follow_step"):
            optimizer.follow_step(step)


def optimizer_rows(optimizer: torch.optim.Optimizer, param: Tensor) -> list[Tensor]:
    """The tensors in which `optimizer` keeps a row for each row of `param`."""
    state = optimizer.state.get(param, {})
    return [value for key, value in state.items() if key != "step" and per_gaussian(value, len(param))]
