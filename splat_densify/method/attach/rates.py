"""What a host means by the rates that it writes into an optimiser."""

import math
from dataclasses import dataclass, field
from typing import Any

from splat_densify.errors import InputError

_GENTLE = 0.05  # beside a scheduler, a change of the rate by less than this share is taken for one of its own
_REMEMBERED = 3  # updates, in each of which a scheduler must have written


class WatchedGroup(dict[str, Any]):
    """A parameter group that notes each assignment to its rate. The engine writes unseen, by `update`."""

    def __init__(self, group: dict[str, Any], rates: "Rates") -> None:
        super().__init__(group)
        self._rates = rates

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self._rates.note(float(value))
        super().__setitem__(key, value)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key == "initial_lr":  # a scheduler is being built, and is about to write its first rate
            self._rates.first_writes.append(len(self._rates.writes))
        return super().setdefault(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass
class Rates:
    """The share of our rate that a host asks for: `group["rate_factor"]`, times what it has done to "lr".

    A rate that is lowered by hand holds until the host raises it again. What a scheduler writes was tuned for
    another optimiser, so it is overruled, unless it is zero. Schedulers leave "initial_lr" behind, and write
    in every update. Where there are more writes than usual, the scheduler's are those most like its last.
    """

    by_hand: float = 1.0
    written: float = 0.0  # what the group's rate was last seen or made to be
    unlowered: float = 0.0  # the rate when it last had its full share
    writes: list[tuple[float, float]] = field(default_factory=list)  # (from, to), since the last update
    first_writes: list[int] = field(default_factory=list)  # the places in `writes` of new schedulers' first
    counts: list[int] = field(default_factory=list)  # of writes, in the last updates under a scheduler
    scheduled: tuple[float, float] = (1.0, 1.0)  # the scheduler's last write

    def note(self, rate: float) -> None:
        if 0 <= rate < math.inf:  # `factor` refuses any other, if it stays
            self.writes.append((self.written, rate))
            self.written = rate

    def factor(self, name: str, group: dict[str, Any], rate: float) -> float:
        """Take in what was written since the last update. `rate` is the schedule's for the next."""
        asked, factor = float(group["lr"]), float(group["rate_factor"])
        if not (0 <= asked < math.inf and 0 <= factor < math.inf):
            raise InputError(
                f"The optimiser of {name!r} has lr={asked} and rate_factor={factor}, but both must be finite "
                "and not negative."
            )
        if asked != self.written:
            self.note(asked)
        schedulers = self._by_schedulers() if "initial_lr" in group else set()
        full = rate * factor
        for index, (old, new) in enumerate(self.writes):
            if index in schedulers:
                self.by_hand, self.scheduled = (self.by_hand or 1.0) * (new > 0), (old, new)
            elif new > old and new >= min(self.unlowered, full):  # a host ends a stage with the old rate
                self.by_hand = 1.0
            elif new != old:
                self.by_hand = min(self.by_hand * new / old if self.by_hand and old else new / full, 1.0)
        self.writes, self.first_writes = [], []
        return factor * self.by_hand

    def follow(self, group: dict[str, Any]) -> None:
        """After the engine has written its rate."""
        self.written = group["lr"]
        if self.by_hand == 1:
            self.unlowered = self.written

    def _by_schedulers(self) -> set[int]:
        usual = min(self.counts, default=1)
        self.counts = [*self.counts, len(self.writes)][-_REMEMBERED:]
        surprises = sorted(
            (0 if index in self.first_writes else self._surprise(*write), index)
            for index, write in enumerate(self.writes)
        )
        return {
            index for rank, (surprise, index) in enumerate(surprises) if rank < usual or surprise < _GENTLE
        }

    def _surprise(self, old: float, new: float) -> float:
        """How far a write is from no change, or from the scheduler's last factor or last rate."""
        before, after = self.scheduled
        guesses = old, old * after / before if before else old, after
        return min(abs(new / guess - 1) if guess else math.inf for guess in guesses)
