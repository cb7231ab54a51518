"""What a run learns beside its Gaussians: a row of numbers for each training photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from splat_densify.data.dataset import Dataset
from splat_densify.method.blueprint import Blueprint
from splat_densify.train.ranks import Ranks
from splat_densify.train.views import View

_MEMORY = 0.9  # of a photo's mean square gradient, from one visit to the next


class PhotoRows(Module):
    """A row of numbers for each training photo, starting at zero, and their RMSprop.

    Only the rows with a gradient age and move, so a step is a share of one visit's worth. With a plain
    optimiser, a photo's step would grow with the number of photos between its visits.
    """

    square_avg: Tensor
    weight: Tensor

    def __init__(self, dataset: Dataset, width: int) -> None:
        super().__init__()
        self.values = Parameter(torch.zeros(len(dataset.train), width))
        self.register_buffer("square_avg", torch.zeros(len(dataset.train), width))
        self.register_buffer("weight", torch.zeros(len(dataset.train), 1))
        self._rows = {index: row for row, index in enumerate(dataset.train)}

    def forward(self, view: View) -> Tensor:
        return self.values[self._rows[view.index]]

    def gradient(self) -> Tensor:
        if self.values.grad is None:
            self.values.grad = torch.zeros_like(self.values)
        return self.values.grad

    @torch.no_grad()
    def step(self, rate: float) -> None:
        grad, self.values.grad = self.gradient().nan_to_num(0.0, 0.0, 0.0), None
        blend = (1 - _MEMORY) * grad.any(1, keepdim=True)
        self.square_avg.lerp_(grad * grad, blend)
        self.weight += blend * (1 - self.weight)
        deviation = (self.square_avg / self.weight.clamp(min=1e-12)).sqrt_().add_(1e-15)
        self.values.addcdiv_(grad, deviation, value=-rate)


@dataclass(frozen=True)
class LearnedPart:
    """Its `rate` decays to the share `decay` by the end. A checkpoint holds its module under `name`."""

    name: str
    module: PhotoRows
    rate: float
    decay: float

    def aim(self, view: View, update: int) -> View:
        """The camera from which a training view is drawn."""
        return view

    def develop(self, image: Tensor, view: View) -> Tensor:
        """What is compared with a training photo, given its render."""
        return image

    def after_update(self) -> None:
        pass


class Learning:
    """Steps the parts whenever the Gaussians move, and averages them over the same end of the run."""

    def __init__(self, parts: Sequence[LearnedPart], method: Blueprint, ranks: Ranks) -> None:
        self._parts, self._updates, self._ranks = parts, method.updates, ranks
        self._average = method.build_average({part.name: part.module.values for part in parts})

    def rates(self, done: int) -> dict[str, float]:
        return {part.name: part.rate * part.decay ** (done / self._updates) for part in self._parts}

    def after_update(self, done: int, moved: bool) -> None:
        if moved:
            self._ranks.sum([part.module.gradient() for part in self._parts])
            for part, rate in zip(self._parts, self.rates(done - 1).values(), strict=True):
                part.module.step(rate)
                part.after_update()
        self._average.after_update(done)

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call it."""
        waiting = {part.name: part.module.gradient().clone() for part in self._parts}
        self._ranks.sum(list(waiting.values()))
        modules = {part.name: part.module.state_dict() for part in self._parts}
        return {"modules": modules, "waiting": waiting, "average": self._average.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for part in self._parts:
            part.module.load_state_dict(saved["modules"][part.name])
            if self._ranks.first:
                part.module.gradient().copy_(saved["waiting"][part.name])
        self._average.load_state_dict(saved["average"])
