"""The gradients that wait for the next move of the Gaussians."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from splat_densify.method.engine.rows import param_of, rows_of

SUM, SEEN = "pooled_gradient", "pooled_seen"  # keys of the optimisers' states; only "means" has the second


class Buffers(NamedTuple):
    """What a drawer adds gradients to. A row counts only where `seen` is above zero, and is else stale."""

    grads: dict[str, Tensor]
    seen: Tensor  # [N]


class Pool:
    """Sums that are either whole gradients, as autograd makes them, or a drawer's `Buffers`."""

    def __init__(self, optimizers: Mapping[str, Optimizer]) -> None:
        self._optimizers = optimizers
        self.count = 0
        """The updates whose gradients it holds."""

    @property
    def sums(self) -> dict[str, Tensor]:
        states = {name: rows_of(optimizer) for name, optimizer in self._optimizers.items()}
        return {name: state[SUM] for name, state in states.items() if SUM in state}

    @property
    def seen(self) -> Tensor | None:
        """None where the sums are whole gradients."""
        return rows_of(self._optimizers["means"]).get(SEEN) if "means" in self._optimizers else None

    def buffers(self) -> Buffers:
        """They last until the next round, so that a step never touches the rows out of view."""
        if (seen := self.seen) is None:
            means, begun = self._optimizers["means"], bool(self.sums)
            seen = rows_of(means)[SEEN] = param_of(means).new_full(param_of(means).shape[:1], begun)
            for optimizer in self._optimizers.values():
                rows_of(optimizer).setdefault(SUM, torch.zeros_like(param_of(optimizer)))
        return Buffers(self.sums, seen)

    def add(self, gradients: Mapping[str, Tensor]) -> None:
        """Add whole gradients, dense or sparse, which are only read."""
        if gradients and (seen := self.seen) is not None:
            self.make_whole()
            seen.fill_(1)
        for name, gradient in gradients.items():
            state = rows_of(self._optimizers[name])
            if SUM in state:
                state[SUM].add_(gradient)
            elif gradient.is_sparse:
                state[SUM] = gradient.to_dense()
            else:
                state[SUM] = gradient.clone(memory_format=torch.contiguous_format)

    def with_last(self, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The sums after `add(gradients)`, without a copy of a gradient that is all of its sum."""
        sums = self.sums
        if not gradients:
            return sums
        alone = {name: grad for name, grad in gradients.items() if name not in sums and not grad.is_sparse}
        self.add({name: grad for name, grad in gradients.items() if name not in alone})
        return self.sums | {name: grad.detach().contiguous() for name, grad in alone.items()}

    def make_whole(self) -> None:
        """Zero the stale rows."""
        if (seen := self.seen) is None:
            return
        stale = seen == 0
        rows = stale.nonzero()[:, 0] if seen.is_cpu else None  # much faster there, but a GPU would wait
        for values in self.sums.values():
            if rows is None:
                values.masked_fill_(stale.view(-1, *[1] * (values.dim() - 1)), 0)
            else:
                values.index_fill_(0, rows, 0)

    def discard(self) -> None:
        """Drop the gradients, and free their memory."""
        for optimizer in self._optimizers.values():
            rows_of(optimizer).pop(SUM, None)
            rows_of(optimizer).pop(SEEN, None)

    def slimmed(self, saved: dict[str, Any]) -> dict[str, Any]:
        """An optimiser's `state_dict`, without buffers in which nothing waits."""
        idle = () if self.count else (SUM, SEEN)
        states = saved["state"].items()
        return saved | {
            "state": {i: {k: v for k, v in state.items() if k not in idle} for i, state in states}
        }
