"""The aggregators that need each view's gradient by itself: "pcgrad" and "upgrad"."""

from collections.abc import Mapping

import torch
from torch import Tensor

from splat_densify.method.engine.pool import Buffers
from splat_densify.optim import GradientAccumulator
from splat_densify.train.ranks import Ranks


class Stack:
    """Each view is drawn into `buffers()`. Call `collect` after it, and `finish` after the last."""

    def __init__(self, params: Mapping[str, Tensor], aggregator: str, ranks: Ranks) -> None:
        self._params, self._ranks = params, ranks
        self._accumulator = GradientAccumulator(params, aggregator)

    def buffers(self) -> Buffers:
        """Autograd adds the gradients of penalties to the same tensors."""
        for param in self._params.values():
            if param.grad is None:
                param.grad = torch.zeros_like(param)
        grads = {name: param.grad for name, param in self._params.items() if param.grad is not None}
        return Buffers(grads, torch.ones_like(grads["opacities"]))

    def collect(self, views: int) -> None:
        """Stack the gradients of the views that the first `views` ranks have just rendered."""
        stacked, own = self._accumulator.stacked, self.buffers().grads
        for gradients in self._ranks.gather([own[name] for name in stacked])[:views]:
            for name, gradient in zip(stacked, gradients, strict=True):
                self._params[name].grad = gradient
            self._accumulator.add()

    def finish(self) -> None:
        """Leave in `.grad` this rank's share of the update's gradient."""
        self._accumulator.finish()
        for name in () if self._ranks.first else self._accumulator.stacked:  # every rank has all of these
            self._params[name].grad = None
