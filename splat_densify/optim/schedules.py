"""Learning-rate schedules that rise again, so that Gaussians born late still get to move."""

import math
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from splat_densify.errors import InputError


def resetting_share(step: int, gamma: float, reset: int, rewind: float, repeat: bool = False) -> float:
    """The factor of `ExponentialResettingLR` on the base rate."""
    periods = max(step - 1, 0) // max(reset, 1)
    return gamma ** (step - (periods if repeat else min(periods, 1)) * rewind * reset)


def triangle(step: int, stepsize: float, low: float, high: float, gamma: float) -> float:
    """The rate of `TriangularLR`."""
    return low + (high - low) * gamma ** (step / 3) * abs(1 - step / stepsize % 2)


class _ClosedFormLR(LRScheduler):
    """A schedule that is a pure function of the step."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the schedule and the optimiser's rates, so that the order of loading does not matter."""
        super().load_state_dict(state_dict)
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


class ExponentialResettingLR(_ClosedFormLR):
    """Exponential decay that starts again: `lr = base * gamma^(step - resets * rewind * reset_epoch)`.

    `resets` is 0 up to step `reset_epoch` and 1 after it; with `repeat`, it goes up by one every
    `reset_epoch` steps. `rewind` is the share of a period's decay that a reset takes back. `gamma` is a
    number, or one for each parameter group. Gamma 0.5 and reset 3 give 1, .5, .25, .125, .5, .25.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        gamma: float | Sequence[float],
        reset_epoch: int,
        *,
        rewind: float = 1.0,
        repeat: bool = False,
    ) -> None:
        if not (reset_epoch >= 0 and float(reset_epoch).is_integer()):
            raise InputError(f"reset_epoch must be a whole number of steps, 0 or more, but is {reset_epoch}.")
        if not 0 <= rewind <= 1:
            raise InputError(f"rewind must lie between 0 (no reset) and 1 (a full one), but is {rewind}.")
        self.gammas = _gammas(optimizer, gamma)
        self.reset_epoch, self.rewind, self.repeat = int(reset_epoch), float(rewind), bool(repeat)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [
            base * resetting_share(self.last_epoch, gamma, self.reset_epoch, self.rewind, self.repeat)
            for base, gamma in zip(self.base_lrs, self.gammas, strict=True)
        ]


class TriangularLR(_ClosedFormLR):
    """A decaying triangle wave (after Smith, 2017): `lr = lr_min + (lr_max - lr_min) * gamma^(step / 3) * x`.

    `x` falls from 1 to 0 in `stepsize` steps, then rises as fast. `lr_min`, `lr_max` and `gamma` are each a
    number, or one for each parameter group. (4, 0.1, 1, 0.9) gives 1, .752, .519, .303, .1, .289.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        stepsize: float,
        lr_min: float | Sequence[float],
        lr_max: float | Sequence[float],
        gamma: float | Sequence[float],
    ) -> None:
        if not 0 < stepsize < math.inf:
            raise InputError(f"stepsize must be a positive number of steps, but is {stepsize}.")
        self.stepsize, self.gammas = float(stepsize), _gammas(optimizer, gamma)
        self.lr_mins = _per_group(optimizer, "lr_min", lr_min)
        self.lr_maxes = _per_group(optimizer, "lr_max", lr_max)
        if not all(
            0 <= low <= high < math.inf for low, high in zip(self.lr_mins, self.lr_maxes, strict=True)
        ):
            raise InputError(
                f"The rates must be finite with 0 <= lr_min <= lr_max, but are {lr_min}, {lr_max}."
            )
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [
            triangle(self.last_epoch, self.stepsize, low, high, gamma)
            for low, high, gamma in zip(self.lr_mins, self.lr_maxes, self.gammas, strict=True)
        ]


def _per_group(optimizer: Optimizer, name: str, value: float | Sequence[float]) -> list[float]:
    groups = len(optimizer.param_groups)
    values = value if isinstance(value, Sequence) else [value] * groups
    if len(values) != groups:
        raise InputError(
            f"{name} has {len(values)} values for {groups} parameter groups. Give one, or one each."
        )
    return [float(number) for number in values]


def _gammas(optimizer: Optimizer, gamma: float | Sequence[float]) -> list[float]:
    gammas = _per_group(optimizer, "gamma", gamma)
    if not all(0 < value <= 1 for value in gammas):
        raise InputError(f"gamma is a factor of decay and must lie in (0, 1], but is {gamma}.")
    return gammas
