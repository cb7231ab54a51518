"""One step of RMSprop or Adam in the place of several, on the sum of their gradients."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch.optim import Optimizer

_CHANGED: tuple[str, ...] = "lr", "drift_alpha", "betas"


@contextmanager
def pooling(count: int, *optimizers: Optimizer) -> Iterator[float]:
    """Within it, a step stands for `count` of them. It gives the factor for the summed gradient.

    One view's gradient is mostly noise, so the sum is sqrt(count) times as large. Dividing it by that keeps
    the mean square valid when `count` changes, and a rate that much higher keeps the pace.
    """
    groups = [group for optimizer in optimizers for group in optimizer.param_groups] if count > 1 else []
    before = [{key: group[key] for key in _CHANGED if key in group} for group in groups]
    for group in groups:
        group.update(lr=group["lr"] * math.sqrt(count))
        if "betas" in group:
            group.update(betas=(group["betas"][0] ** count, group["betas"][1]))
        else:
            group.update(drift_alpha=group["drift_alpha"] ** count)
    try:
        yield count**-0.5
    finally:
        for group, values in zip(groups, before, strict=True):
            group.update(values)
