"""Averaging the parameters over the end of a run (Polyak and Juditsky, 1992).

One view an update keeps every Gaussian jittering around its best value. Low rates would calm that, but they
also stop the learning. The mean of the last updates has no jitter, so the rates can stay high to the end.
"""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_SAMPLES = 100  # at most about twice as many updates enter the mean; neighbours would add little


class TailAverage:
    """Replaces `params` by their mean over the updates after `start`, once update `end` is done.

    Call `after_update` with 1, 2, ... after the optimisers. `params` is read at each call, so a strategy may
    replace its entries. Whenever one is replaced or resized, the mean begins anew, so start after the last
    round. Call `restart` after changing values in place in any other way than by training.
    """

    def __init__(self, params: Mapping[str, Tensor], start: int, end: int) -> None:
        self.params, self.start, self.end = params, start, end
        self._every = max((end - start) // _SAMPLES, 1)
        self.restart()

    def restart(self) -> None:
        """Forget the updates so far."""
        self._count = 0
        self._means: dict[str, Tensor] = {}
        self._sampled: dict[str, weakref.ref[Tensor]] = {}

    def samples(self, update: int) -> bool:
        """Whether this update enters the mean."""
        return self.start < update <= self.end and (self.end - update) % self._every == 0

    @torch.no_grad()
    def after_update(self, update: int) -> None:
        if self._count and (update <= self.start or self._rows_changed()):
            self.restart()
        if not self.samples(update):
            return
        self._count += 1
        for name, param in self.params.items():
            if self._count == 1:
                self._means[name] = param.detach().clone()
            self._means[name].lerp_(param, 1 / self._count)
            if isinstance(param, torch.nn.Parameter):  # a plain tensor may be a new view of the same rows
                self._sampled[name] = weakref.ref(param)
            if update == self.end:
                param.copy_(self._means.pop(name))

    def _rows_changed(self) -> bool:
        replaced = any(self.params.get(name) is not held() for name, held in self._sampled.items())
        return replaced or _shapes(self._means) != _shapes(self.params)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sampled": {}}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(stored, _sampled={})

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "means": dict(self._means)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.restart()
        self._count = saved["count"]
        self._means = {name: t.to(self.params[name].device, copy=True) for name, t in saved["means"].items()}


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
