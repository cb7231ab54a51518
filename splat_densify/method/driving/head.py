"""The opacity head in a host's loop, which never sees it."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.method.blueprint import Blueprint
from splat_densify.method.driving.rates import Curve
from splat_densify.optim import ScalarScale


class FoldedHead:
    """The opacity head for a parameter that holds the folded logits, y = scale * x.

    For the time of an update, the parameter is unfolded to x, with the gradients dL/dx = scale * dL/dy and
    dL/dscale = sum(x * dL/dy). These are the updates of a `ScalarScale`, yet whatever reads y needs no head.
    """

    def __init__(self, method: Blueprint, logits: Tensor) -> None:
        self.module = ScalarScale(method.tuning.head_start).to(logits.device)
        rate = method.rate("head", 1.0)
        self.optimizer = method.build_optimizer("head", {"head": self.module.scale}, rate)
        self.curve = Curve(method, "head", rate)

    def unfold(self, logits: Tensor, their_optimizer: Optimizer) -> None:
        if (gradient := logits.grad) is None:
            return
        scale = self.module.scale
        logits.div_(scale)
        pull = (logits * gradient.to_dense()).nan_to_num_(0.0, 0.0, 0.0).sum()
        # A GradScaler leaves it to fused Adam to unscale the gradient, and to skip an overflow.
        if (loss_scale := getattr(their_optimizer, "grad_scale", None)) is not None:
            pull = pull / loss_scale
        if (overflows := getattr(their_optimizer, "found_inf", None)) is not None:
            pull = torch.where(overflows == 0, pull, 0)
        scale.grad = pull.reshape(()).to(scale)
        logits.grad = gradient * scale

    def step_and_fold(self, logits: Tensor, done: int, factor: float) -> None:
        if self.module.scale.grad is not None:
            self.optimizer.param_groups[0]["lr"] = self.curve(done) * factor
            self.optimizer.step()
            self.module.scale.grad = None
            logits.mul_(self.module.scale)

    def state_dict(self) -> dict[str, Any]:
        return {"head": self.module.state_dict(), "head_optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.module.load_state_dict(saved["head"])
        self.optimizer.load_state_dict(saved["head_optimizer"])
