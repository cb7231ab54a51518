"""Optimisers that follow their own schedule, learn the opacity head and average the end of the run.

All of it happens within `optimizer.step()` and is saved by `optimizer.state_dict()`, which hosts call
already. So no other line of a host has to know of it.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from splat_densify.errors import InputError
from splat_densify.optim import ScalarScale

if TYPE_CHECKING:
    from splat_densify.method.method import Method


class FoldedHead:
    """The opacity head for a parameter that holds the folded logits, y = scale * x.

    For the time of a step, the parameter is unfolded to x, with the gradients dL/dx = scale * dL/dy and
    dL/dscale = sum(x * dL/dy). These are the steps of a `ScalarScale`, yet whatever reads y needs no head.
    """

    def __init__(self, method: "Method", device: torch.device) -> None:
        self.module = ScalarScale(method.tuning.head_start).to(device)
        self.optimizer = method.build_optimizer("head", {"head": self.module.scale}, method.rate("head", 1.0))
        self.schedule = method.build_schedule("head", self.optimizer)

    def unfold(self, logits: Tensor) -> None:
        if (gradient := logits.grad) is not None:
            scale = self.module.scale
            logits.div_(scale)
            scale.grad = (logits * gradient.to_dense()).nan_to_num_(0.0, 0.0, 0.0).sum()
            logits.grad = gradient * scale

    def step_and_fold(self, logits: Tensor) -> None:
        self.optimizer.step()
        self.schedule.step()
        if self.module.scale.grad is not None:
            self.module.scale.grad = None
            logits.mul_(self.module.scale)


class _Position(NamedTuple):
    """Saves how far a schedule has come and not its shape, so that a run may resume with another length."""

    schedule: LRScheduler

    def state_dict(self) -> dict[str, Any]:
        saved = self.schedule.state_dict()
        return {key: saved[key] for key in ("last_epoch", "_step_count", "_last_lr")}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.schedule.load_state_dict(saved)


class SelfDriving:
    """Hooks on the optimiser of one parameter, which keep this object alive.

    gsplat's trainer saves its result before the last update, and evaluates it after. So that both see the
    same Gaussians, the average is complete one update early, and the last update changes nothing.
    """

    def __init__(self, method: "Method", name: str, optimizer: Optimizer, head: FoldedHead | None) -> None:
        self.name, self.optimizer, self.head, self.updates = name, optimizer, head, method.updates
        self.idle_updates = 1  # at the end of the run
        self.schedule = method.build_schedule(name, optimizer)
        self.average = method.build_average({}, end=method.updates - 1)
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)
        optimizer.register_state_dict_post_hook(self._save)
        optimizer.register_load_state_dict_pre_hook(self._load)

    @property
    def _param(self) -> Tensor:
        return self.optimizer.param_groups[0]["params"][0]

    @torch.no_grad()
    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        optimizer.param_groups[0]["lr"] = self.schedule.get_last_lr()[0]  # over the host's own schedule
        if 0 < self.updates - self.schedule.last_epoch <= self.idle_updates:
            self._param.grad = None
        if self.head is not None:
            self.head.unfold(self._param)
        # With `visible_adam`, gsplat's trainer passes a mask in the place of the closure.
        return tuple(arg for arg in args if not isinstance(arg, Tensor)), kwargs

    @torch.no_grad()
    def _after_step(self, *_: Any) -> None:
        if self.head is not None:
            self.head.step_and_fold(self._param)
        self.schedule.step()
        self.average.params = {self.name: self._param}
        self.average.after_update(self.schedule.last_epoch)

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"schedule": _Position(self.schedule), "average": self.average}
        if (head := self.head) is not None:
            parts |= {
                "head": head.module,
                "head_optimizer": head.optimizer,
                "head_schedule": _Position(head.schedule),
            }
        return parts

    def _save(self, optimizer: Optimizer, saved: dict[str, Any]) -> None:
        saved["method"] = {key: part.state_dict() for key, part in self._parts().items()}

    def _load(self, optimizer: Optimizer, saved: dict[str, Any]) -> None:
        if "method" not in saved:
            raise InputError(
                f"The saved optimiser of {self.name!r} comes from a run without Method.attach(). Resume it "
                "without, or load only the Gaussians and attach with start=False."
            )
        self.average.params = {self.name: self._param}
        for key, part in self._parts().items():
            part.load_state_dict(saved["method"][key])
