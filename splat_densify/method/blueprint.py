"""From a run's length to its optimisers, schedules, rounds and averaging."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, TypeVar, get_args

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler

from splat_densify.choices import OptimizerName, ScheduleName
from splat_densify.errors import InputError
from splat_densify.method.tuning import MethodTuning
from splat_densify.optim import ExponentialResettingLR, RMSprop, TailAverage, TriangularLR
from splat_densify.optim.rmsprop import DRIFT_ALPHA

_T = TypeVar("_T", bound="Blueprint")
_DRIFTING = ("means", "scales", "quats", "opacities")  # colours gain nothing for the memory


class Rounds(NamedTuple):
    """gsplat's schedule, in updates: a round follows each multiple of `every` between `start` and `stop`."""

    start: int
    stop: int
    every: int

    def due(self, update: int) -> bool:
        return self.start < update < self.stop and update % self.every == 0

    @property
    def first(self) -> int:
        return (self.start // self.every + 1) * self.every

    def fields(self) -> dict[str, Any]:
        return {"refine_start_iter": self.start, "refine_stop_iter": self.stop, "refine_every": self.every}


class Blueprint:
    """Builds the parts of the method for a run of a given length. `Method` describes the arguments."""

    def __init__(
        self,
        updates: int,
        views_per_step: int = 1,
        *,
        tuning: MethodTuning | Mapping[str, float] | None = None,
        optimizer: OptimizerName = "rmsprop",
        schedule: ScheduleName = "resetting",
    ) -> None:
        for name, count in (("updates", updates), ("views_per_step", views_per_step)):
            if not isinstance(count, Integral) or count < 1:
                raise InputError(f"{name} must be a positive whole number, but is {count!r}.")
        for choice, names in ((optimizer, get_args(OptimizerName)), (schedule, get_args(ScheduleName))):
            if choice not in names:
                raise InputError(f"{choice!r} is not one of {', '.join(names)}.")
        self.updates, self.views_per_step = int(updates), int(views_per_step)
        self.optimizer, self.schedule = optimizer, schedule
        self._chosen = vars(tuning) if isinstance(tuning, MethodTuning) else dict(tuning or {})
        if not isinstance(tuning, MethodTuning):
            tuning = _changed(MethodTuning.for_length(self.updates * self.views_per_step), tuning or {})
        self.tuning = tuning

    def for_trained_start(self: _T) -> _T:
        """With the lower rates that suit a trained model. The numbers that were given stay."""
        gentle = copy(self)
        gentle.tuning = replace(self.tuning.for_trained_start(), **self._chosen)
        gentle._chosen = vars(gentle.tuning)
        return gentle

    def for_earlier_run(self: _T) -> _T:
        """With the numbers under which version 0.2.0 began a host's run. Those that were given stay."""
        earlier, numbers = copy(self), MethodTuning._of_earlier_runs(self.updates * self.views_per_step)
        earlier.tuning = replace(self.tuning, **numbers | self._chosen)
        return earlier

    def update_at(self, share: float) -> int:
        """A share of the run as a number of updates, which is 0 only for a share of 0."""
        return max(round(share * self.updates), 1) if share > 0 else 0

    @property
    def rounds(self) -> Rounds:
        """`stop` is delayed if need be, so that even a very short run has one round."""
        start = int(self.tuning.refine_start * self.updates)
        rounds = Rounds(start, self.update_at(self.tuning.refine_stop), self._every)
        return rounds._replace(stop=max(rounds.stop, rounds.first + 1))

    @property
    def _every(self) -> int:
        return max(self.update_at(self.tuning.refine_every), 1)

    def pooled(self, update: int) -> int:
        """How many updates' gradients the Gaussians follow at this one, counted from 1. At 0 they wait.

        No pool spans a round, and each of the last two updates closes one, since hosts save after either.
        """
        size = self.tuning.pooled_views // self.views_per_step if self.optimizer == "rmsprop" else 1
        every = self._every
        if size < 2 or not self.update_at(self.tuning.pool_from) // every * every < update < self.updates:
            return 1
        place = (update - 1) % every % size + 1
        return place if place == size or update % every == 0 or update == self.updates - 1 else 0

    def strategy_fields(self) -> dict[str, Any]:
        """The fields of `ScoreStrategy` that say when things happen."""
        return self.rounds.fields() | {
            "reset_every": self.update_at(self.tuning.opacity_reset_every),
            "max_steps": max(self.updates, self.rounds.stop),
        }

    def rate(self, name: str, extent: float) -> float:
        """The start rate of a parameter. With V views in an update, rates grow by sqrt(V)."""
        rate = getattr(self.tuning, f"{name}_rate") * math.sqrt(self.views_per_step)
        return rate * extent if name == "means" else rate

    def build_optimizer(self, name: str, params: Mapping[str, Tensor], rate: float) -> Optimizer:
        """The optimiser of `params[name]`. With V views in an update, it forgets V times as fast.

        `params` is live: it always holds the current tensors, although strategies replace them.
        """
        tuning, views = self.tuning, self.views_per_step
        if self.optimizer == "adam":
            fused = params[name].is_cuda or torch.__version__ >= "2.4"  # which brought it to the CPU
            return Adam([params[name]], rate, (0.9**views, 0.999**views), eps=1e-15, fused=fused)
        options: dict[str, Any] = {"alpha": tuning.rmsprop_alpha**views, "warmup": tuning.rmsprop_warmup}
        if name == "means" and tuning.axes_power:
            options |= {"own_axes": params, "axes_power": tuning.axes_power}
            options["max_step"] = tuning.means_max_step
        if name == "scales":
            options["max_step"] = tuning.scales_max_step * math.sqrt(views)
        if name == "quats" and tuning.own_turns:
            options["own_axes"] = params
        if name in _DRIFTING:
            options |= {"drift": tuning.drift, "drift_alpha": DRIFT_ALPHA**views}
        return RMSprop([{"params": [params[name]], "name": name}], rate, eps=1e-15, **options)

    def anchor(self, sh0: Optimizer, shN: Optimizer) -> bool:
        """Tie the two colour optimisers from `build_optimizer` together, if the method does. Says whether."""
        if not (self.tuning.anchor_colors and isinstance(sh0, RMSprop) and isinstance(shN, RMSprop)):
            return False
        shN.anchor_to(sh0, strict=True)
        return True

    def build_schedule(self, name: str, optimizer: Optimizer) -> LRScheduler:
        """The schedule of parameter `name`, stepped once an update."""
        tuning = self.tuning
        decay = tuning.means_decay if name == "means" else tuning.decay
        gamma = decay ** (1 / self.updates)
        if self.schedule == "resetting":
            reset = self.update_at(tuning.rate_reset_at)
            return ExponentialResettingLR(optimizer, gamma, reset, rewind=tuning.rate_rewind)
        if self.schedule == "triangular":
            # The peaks decay over the run, and every trough lies at the fully decayed rate.
            rate = optimizer.param_groups[0]["lr"]
            return TriangularLR(optimizer, self.updates / tuning.triangle_legs, rate * decay, rate, gamma**3)
        return ExponentialLR(optimizer, gamma)

    def build_average(
        self, params: Mapping[str, Tensor], *, not_before: int = 0, end: int | None = None
    ) -> TailAverage:
        """Averaging starts after the last round, and ends with the run unless `end` is given."""
        start = max(self.updates - self.update_at(self.tuning.average_last), self.rounds.stop, not_before)
        return TailAverage(params, start, self.updates if end is None else end)


def _changed(tuning: MethodTuning, changes: Mapping[str, Any]) -> MethodTuning:
    for name in changes:
        if name not in vars(tuning):
            raise InputError(f"tuning has no {name!r}. It has {', '.join(vars(tuning))}.")
    return replace(tuning, **changes)
