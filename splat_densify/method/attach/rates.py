"""What a host means by the rates that it writes into an optimiser."""

import inspect
import math
from dataclasses import dataclass
from itertools import islice
from traceback import walk_stack
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from splat_densify.errors import InputError

_NEAR = 3  # calls between a scheduler's method and `WatchedGroup`, at most


class WatchedGroup(dict[str, Any]):
    """A parameter group that notes each assignment to its rate. The engine writes unseen, by `update`."""

    def __init__(self, group: dict[str, Any], rates: "Rates") -> None:
        super().__init__(group)
        self._rates = rates

    def __setitem__(self, key: str, value: Any) -> None:
        # `lr *= 0.6` and a scheduler write alike, and an optimiser does not know its schedulers. No rule on
        # the values tells a warm-up or a cycle from a hand, so this looks at who is writing.
        if key == "lr":
            writers = islice(walk_stack(inspect.currentframe()), 1, 1 + _NEAR)
            scheduled = any(isinstance(frame.f_locals.get("self"), LRScheduler) for frame, _ in writers)
            self._rates.note(float(value), scheduled)
        super().__setitem__(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass
class Rates:
    """The share of our rate that a host asks for: `group["rate_factor"]`, times what it has done to "lr".

    A rate that is lowered by hand holds until the host raises it again. What a scheduler writes was tuned for
    another optimiser, so it is overruled, unless it is zero.
    """

    by_hand: float = 1.0
    written: float = 0.0  # what the group's rate was last seen or made to be
    unlowered: float = 0.0  # the rate when it last had its full share
    full: float = 0.0  # what it would be with its full share

    def note(self, rate: float, scheduled: bool) -> None:
        if rate == self.written or not 0 <= rate < math.inf:  # `factor` refuses such a rate, if it stays
            return
        old, self.written = self.written, rate
        if scheduled:
            self.by_hand = (self.by_hand or 1.0) * (rate > 0)
        elif rate > old and rate >= min(self.unlowered, self.full):  # a host ends a stage with the old rate
            self.by_hand = 1.0
        elif self.by_hand and old:
            self.by_hand = min(self.by_hand * rate / old, 1.0)
        else:
            self.by_hand = min(rate / self.full, 1.0) if self.full else 0.0

    def factor(self, group: dict[str, Any]) -> float:
        asked, factor = float(group["lr"]), float(group["rate_factor"])
        if not (0 <= asked < math.inf and 0 <= factor < math.inf):
            raise InputError(
                f"The optimiser of {group['name']!r} has lr={asked} and rate_factor={factor}, but both must "
                "be finite and not negative."
            )
        self.note(asked, scheduled="initial_lr" in group)  # if it was written unseen
        return factor * self.by_hand

    def follow(self, group: dict[str, Any], rate: float) -> None:
        """After the engine has written its share of the scheduled `rate`."""
        self.written, self.full = group["lr"], rate * float(group["rate_factor"])
        if self.by_hand == 1:
            self.unlowered = self.written
