"""The rate of an optimiser in a host's loop: our schedule, as far as the host has not lowered it."""

import warnings
from typing import Any

import torch

from splat_densify.errors import InputError
from splat_densify.method.blueprint import Blueprint

Group = dict[str, Any]
_SUDDEN = 0.5  # a scheduler lowers a rate by less than this factor in one update


class Curve:
    """A schedule's rate by the number of updates done. It drives a stand-in, which no host can write to."""

    def __init__(self, method: Blueprint, name: str, start_rate: float) -> None:
        self._method, self._name, self._start_rate = method, name, start_rate
        self._rewind()

    def __call__(self, done: int) -> float:
        if done < self._schedule.last_epoch:
            self._rewind()
        while self._schedule.last_epoch < done:
            self._schedule.step()
        return float(self._schedule.get_last_lr()[0])

    def _rewind(self) -> None:
        stand_in = torch.optim.SGD([torch.zeros((), device="cpu")], self._start_rate)
        self._schedule = self._method.build_schedule(self._name, stand_in)
        stand_in.step()  # or torch warns that the schedule runs ahead of its optimiser


class Rates:
    """The rate is `curve * group["rate_factor"]`, times what the host has asked for by writing `group["lr"]`.

    A lower rate that is written by hand holds until the host writes another. What a scheduler writes was
    tuned for another optimiser, so it is overruled, unless it is zero. Schedulers leave "initial_lr" behind.
    """

    def __init__(self, curve: Curve, name: str, group: Group) -> None:
        self.curve, self._name = curve, name
        self._fixed: Group = {key: group[key] for key in ("momentum", "betas") if key in group}
        self._by_hand = 1.0
        self._written = self._unlowered = self._full = curve(0)
        self._warned = False
        group["rate_factor"] = 1.0

    def factor(self, group: Group) -> float:
        """The share of our rate that applies. It takes note of what the host has written since `write`."""
        asked, factor = float(group["lr"]), float(group["rate_factor"])
        if not (0 <= asked < float("inf") and 0 <= factor < float("inf")):
            raise InputError(
                f"The optimiser of {self._name!r} has lr={asked} and rate_factor={factor}, but both must be "
                "finite and not negative."
            )
        if asked != self._written:
            self._by_hand = self._meant_by(asked, scheduled="initial_lr" in group)
            self._written = asked
        return factor * self._by_hand

    def write(self, group: Group, done: int) -> None:
        """Put the settings of the next update into `group`."""
        factor, rate = self.factor(group), self.curve(done)
        group.update(self._fixed, lr=rate * factor)
        self._written, self._full = group["lr"], rate * float(group["rate_factor"])
        if self._by_hand == 1:
            self._unlowered = self._written

    def state_dict(self) -> dict[str, Any]:
        return {"by_hand": self._by_hand, "written": self._written, "unlowered": self._unlowered}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._by_hand, self._written, self._unlowered = saved["by_hand"], saved["written"], saved["unlowered"]

    def _meant_by(self, asked: float, scheduled: bool) -> float:
        if asked == 0:
            return 0.0
        if not scheduled:  # a host ends a stage by writing back the rate that it had read before
            return 1.0 if asked >= min(self._unlowered, self._full) else asked / self._full
        if asked < _SUDDEN * self._written and not self._warned:
            self._warned = True
            warnings.warn(
                f"The rate of {self._name!r} was lowered to {asked:.3g}, but its optimiser has a scheduler, "
                "which Method overrules. To lower it, set param_groups[0]['rate_factor'].",
                stacklevel=2,
            )
        return 1.0
