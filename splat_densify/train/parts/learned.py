"""What a run learns beside its Gaussians."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from splat_densify.method import Method
from splat_densify.optim import ScalarScale
from splat_densify.train.views import View


@dataclass(frozen=True)
class LearnedPart:
    """A module whose parameters belong to no single Gaussian, so that a strategy must not see them.

    The trainer treats every part alike. Each of its parameters gets an optimiser and a schedule, is summed
    over ranks, and is averaged over the end of the run. The module's state is saved in the checkpoint under
    `name`.
    """

    name: str
    module: Module

    def parameters(self) -> dict[str, Parameter]:
        """By key: the part's name, followed by the parameter's own name if there are several."""
        own = dict(self.module.named_parameters())
        return {self.name if len(own) == 1 else f"{self.name}_{key}": param for key, param in own.items()}

    def optimise(self, method: Method, key: str) -> tuple[Optimizer, LRScheduler]:
        """For one parameter: the method's, at the rate `<key>_rate` of `Tuning`."""
        optimizer = method.build_optimizer(key, self.parameters(), method.rate(key, 1.0))
        return optimizer, method.build_schedule(key, optimizer)

    def aim(self, view: View, update: int) -> View:
        """The camera from which a training view is drawn."""
        return view

    def develop(self, image: Tensor, view: View) -> Tensor:
        """What is compared with a training photo, given its render."""
        return image

    def after_update(self) -> None:
        pass

    def fold(self, gaussians: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The Gaussians as they are drawn and exported, given the ones that are stored."""
        return gaussians

    def start_values(self, gaussians: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """What to store at the start, so that `fold` gives `gaussians`."""
        return gaussians


@dataclass(frozen=True)
class OpacityHead(LearnedPart):
    """One learned factor on all opacity logits."""

    module: ScalarScale
    start_scale: float

    def fold(self, gaussians: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return {**gaussians, "opacities": self.module(gaussians["opacities"])}

    def start_values(self, gaussians: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return {**gaussians, "opacities": gaussians["opacities"] / self.start_scale}
