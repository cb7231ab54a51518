"""What a run learns beside its Gaussians."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from splat_densify.optim import ScalarScale
from splat_densify.train.settings import Settings


@dataclass(frozen=True)
class LearnedPart:
    """A module whose parameters belong to no single Gaussian, so that a strategy must not see them.

    The trainer treats every part alike. Each of its parameters gets an optimiser at the rate `<key>_rate`
    of `Tuning` and a schedule, is summed over ranks, and is averaged over the end of the run. The module's
    state is saved in the checkpoint under `name`.
    """

    name: str
    module: Module

    def parameters(self) -> dict[str, Parameter]:
        """By key: the part's name, followed by the parameter's own name if there are several."""
        own = dict(self.module.named_parameters())
        return {self.name if len(own) == 1 else f"{self.name}_{key}": param for key, param in own.items()}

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


def learned_parts(settings: Settings, device: torch.device) -> list[LearnedPart]:
    """The parts that `settings` turn on, at their start values."""
    parts: list[LearnedPart] = []
    if settings.opacity_head:
        start = settings.tuning.head_start
        parts.append(OpacityHead("head", ScalarScale(start).to(device), start))
    return parts
