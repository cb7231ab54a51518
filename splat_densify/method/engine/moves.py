"""One move of the Gaussians by their optimisers' rules: fused, on the rows in view, or one by one.

Both ways compute the same. The fused one only lets a row without a gradient make its changes later.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.method.engine.head import FoldedHead
from splat_densify.method.engine.rows import param_of, rows_of
from splat_densify.optim.rmsprop.seen_rows import NAMES, Update, seen_rows_step, serves

LAST = "last_move"  # in the state of the optimiser of "means", while some rows wait


def step_each(optimizers: Mapping[str, Optimizer], gradients: Mapping[str, Tensor], weight: float) -> None:
    """Step the optimisers of `gradients` on all rows. Each `.grad` is afterwards what it was."""
    params = {name: param_of(optimizer) for name, optimizer in optimizers.items()}
    before = {name: param.grad for name, param in params.items()}
    try:
        for name, param in params.items():
            gradient = gradients.get(name)
            if gradient is not None and not param.is_contiguous():  # fused Adam assumes equal strides
                gradient = torch.empty_like(param).copy_(gradient)
            param.grad = gradient if gradient is None or weight == 1 else gradient * weight
        for name, optimizer in optimizers.items():
            if name in gradients:
                type(optimizer).step(optimizer)  # a host's `optimizer.step` leads back to the engine
    finally:
        for name, param in params.items():
            param.grad = before[name]


class FusedMoves:
    """The fused step, and the count of moves by which waiting rows know how many they have missed."""

    def __init__(self, optimizers: Mapping[str, Any], head: FoldedHead | None) -> None:
        self._optimizers, self._head = {name: optimizers[name] for name in NAMES if name in optimizers}, head
        self._own_hooks = self._hooks()
        self._means: ref[Tensor] | None = None
        self.number = 1

    def serves(self, gradients: Mapping[str, Tensor]) -> bool:
        """Whether a kernel can make this move. It would pass by a hook that others have put on a step."""
        return (
            all(name in gradients for name in NAMES[:-1])
            and self._hooks() <= self._own_hooks
            and serves(self._optimizers)
            and seen_rows_step.path(gradients["means"].device).kind != "torch"
        )

    def move(
        self, gradients: Mapping[str, Tensor], seen: Tensor | None, weight: float, everyone: bool, lag: float
    ) -> None:
        """`seen` is None for whole gradients. The other arguments are those of `Update`."""
        grads = {name: gradients[name] for name in NAMES if name in gradients}
        if seen is None:  # these may be the host's own, and the head changes one
            seen, grads["opacities"] = _rows_with_gradient(grads), grads["opacities"].clone()
        if self._head is not None:
            self._head.unfold(param_of(self._optimizers["opacities"]), grads["opacities"], weight)
        last = self._last()
        self.number += 1
        seen_rows_step(seen, Update(self._optimizers, grads, weight, last, self.number, everyone, lag))
        if everyone:
            self.forget()

    def forget(self) -> None:
        """Count no row as waiting. One that was goes on from where it is."""
        if self.number > 1 and "means" in self._optimizers:
            rows_of(self._optimizers["means"]).pop(LAST, None)
        self.number = 1

    def _last(self) -> Tensor:
        means, state = param_of(self._optimizers["means"]), rows_of(self._optimizers["means"])
        if LAST not in state:
            state[LAST] = means.new_full(means.shape[:1], self.number)
        elif self._means is None or self._means() is not means:  # new rows have missed nothing
            state[LAST].masked_fill_(state[LAST] == 0, self.number)
        self._means = ref(means)
        return state[LAST]

    def _hooks(self) -> set[int]:
        kinds = (
            (o._optimizer_step_pre_hooks, o._optimizer_step_post_hooks) for o in self._optimizers.values()
        )
        return {key for before, after in kinds for key in (*before, *after)}


def _rows_with_gradient(gradients: Mapping[str, Tensor]) -> Tensor:
    """[N], 1 or 0. A sum with irregular weights is zero only where all is, and takes one pass to find."""
    sums = gradients["means"].new_zeros(len(gradients["means"]))
    for name, values in gradients.items():
        if width := values.shape[1:].numel():
            sums.addmv_(values.view(-1, width), _irregular(NAMES.index(name), width, values.device))
    return sums.ne_(0)


@cache
def _irregular(seed: int, count: int, device: torch.device) -> Tensor:
    dice = torch.Generator().manual_seed(seed)
    return (1 + torch.rand(count, generator=dice, dtype=torch.float32, device="cpu")).to(device)
