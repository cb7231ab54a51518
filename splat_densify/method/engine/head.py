"""The opacity head, which nothing outside an update ever sees."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.method.blueprint import Blueprint
from splat_densify.optim import RMSprop, ScalarScale
from splat_densify.optim.rmsprop.plain import dense_step


class FoldedHead:
    """The opacity head for a parameter that holds the folded logits, y = scale * x.

    For the time of a move, the parameter is unfolded to x, with the gradients dL/dx = scale * dL/dy and
    dL/dscale = sum(x * dL/dy). These are the updates of a `ScalarScale`, yet whatever reads y needs no head.

    A step of the opacities' optimiser does this through hooks, so that the hooks which hold frozen rows can
    lie around them. A fused step calls `unfold` and `fold` itself.
    """

    def __init__(self, method: Blueprint, opacities: Optimizer) -> None:
        logits = opacities.param_groups[0]["params"][0]
        self.module = ScalarScale(method.tuning.head_start).to(logits.device, logits.dtype)
        self._scale = self.module.scale
        self.optimizer = method.build_optimizer("head", {"head": self._scale}, method.rate("head", 1.0))
        self._unfolded: Tensor | None = None
        self._by_hook = False
        opacities.register_step_pre_hook(self._before_step)
        opacities.register_step_post_hook(self._after_step)

    def unfold(self, logits: Tensor, gradient: Tensor, weight: float = 1.0) -> None:
        """Step the head by `weight` times `gradient`, which becomes that of the unfolded logits."""
        scale, optimizer = self._scale, self.optimizer
        self._unfolded = logits.detach().div_(scale)
        pull = torch.dot(self._unfolded.reshape(-1), gradient.reshape(-1)).nan_to_num_(0.0, 0.0, 0.0)
        gradient.mul_(scale)
        pull = pull if weight == 1 else pull.mul_(weight)
        if isinstance(optimizer, RMSprop):  # torch's wrapper around `step` takes longer than the step
            group = optimizer.param_groups[0]
            dense_step(scale.detach(), pull, optimizer.state_of(scale, group), group)
        else:
            scale.grad = pull
            optimizer.step()

    def fold(self) -> None:
        """It does nothing if the logits are folded already."""
        if self._unfolded is not None:
            self._unfolded.mul_(self._scale)
        self._unfolded, self._by_hook = None, False

    def state_dict(self) -> dict[str, Any]:
        return {"head": self.module.state_dict(), "head_optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.module.load_state_dict(saved["head"])
        self.optimizer.load_state_dict(saved["head_optimizer"])

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        logits = optimizer.param_groups[0]["params"][0]
        if self._unfolded is None and logits.grad is not None:
            self._by_hook, logits.grad = True, logits.grad.clone()  # it may be the host's own
            self.unfold(logits, logits.grad)

    def _after_step(self, *_: Any) -> None:
        if self._by_hook:
            self.fold()
