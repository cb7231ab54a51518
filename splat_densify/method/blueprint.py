"""From a run's length to its optimisers, schedules, rounds and averaging."""

import math
import random
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer

from splat_densify.choices import OptimizerName, ScheduleName
from splat_densify.method.stride import Stride
from splat_densify.method.tuning import MethodTuning
from splat_densify.optim import RMSprop, TailAverage
from splat_densify.optim.rmsprop import DRIFT_ALPHA
from splat_densify.optim.schedules import resetting_share, triangle
from splat_densify.values import PositiveInt, hints_of, typed, typed_table

_T = TypeVar("_T", bound="Blueprint")
_DRIFTING = ("means", "scales", "quats", "opacities")  # colours gain nothing for the memory


class Rounds(NamedTuple):
    """gsplat's schedule: a round follows each multiple of `every` between `start` and `stop`.

    As in gsplat, these numbers count the updates from 0.
    """

    start: int
    stop: int
    every: int

    def due(self, step: int) -> bool:
        return self.start < step < self.stop and step % self.every == 0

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
        self.updates: int = typed(updates, PositiveInt, "updates")
        self.views_per_step: int = typed(views_per_step, PositiveInt, "views_per_step")
        self.optimizer: OptimizerName = typed(optimizer, OptimizerName, "optimizer")
        self.schedule: ScheduleName = typed(schedule, ScheduleName, "schedule")
        if isinstance(tuning, MethodTuning):
            self._chosen = vars(tuning)
        else:
            self._chosen = typed_table(tuning or {}, hints_of(MethodTuning), "[tuning]")
            tuning = replace(
                MethodTuning.for_length(self.updates * self.views_per_step, optimizer), **self._chosen
            )
        self.tuning = tuning

    def for_trained_start(self: _T) -> _T:
        """With the lower rates that suit a trained model. The numbers that were given stay."""
        gentle = copy(self)
        gentle.tuning = replace(self.tuning.for_trained_start(), **self._chosen)
        gentle._chosen = vars(gentle.tuning)
        return gentle

    def update_at(self, share: float) -> int:
        """A share of the run as a number of updates, which is 0 only for a share of 0."""
        return max(round(share * self.updates), 1) if share > 0 else 0

    @property
    def rounds(self) -> Rounds:
        """`stop` is delayed if need be, so that even a very short run has one round."""
        start = int(self.tuning.refine_start * self.updates) if self.updates > 1 else -1
        rounds = Rounds(start, self.update_at(self.tuning.refine_stop), self._every)
        return rounds._replace(stop=max(rounds.stop, rounds.first + 1))

    @property
    def _every(self) -> int:
        return max(self.update_at(self.tuning.refine_every), 1)

    def pool_size(self, update: int) -> int:
        """The number of updates in a full pool, around this one. They are counted from 1."""
        begun = update > self.update_at(self.tuning.pool_from) // self._every * self._every + 1
        return max(self.tuning.pooled_views // self.views_per_step, 1) if begun else 1

    def moves(self, update: int) -> bool:
        """Whether the Gaussians move in this update. Otherwise its gradient waits in a pool.

        No pool spans a round, and each of the last two updates closes one, since hosts save after either.
        """
        place = (update - 2) % self._every + 1
        return place == self._every or place % self.pool_size(update) == 0 or update >= self.updates - 1

    def stride(self, step: int) -> Stride:
        """The pixels to draw in this update, counted from 0: a quarter of them, and all near the end."""
        if step >= self.update_at(self.tuning.strided_until):
            return Stride()
        return Stride(2, *divmod(int(4 * random.Random(step).random()), 2))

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

    def anchor(self, sh0: Optimizer, shN: Optimizer) -> None:
        """Tie the two colour optimisers from `build_optimizer` together, if the method does."""
        if self.tuning.anchor_colors and isinstance(sh0, RMSprop) and isinstance(shN, RMSprop):
            shN.anchor_to(sh0, strict=True)

    def rate_share(self, name: str, done: int) -> float:
        """The schedule: the share of its start rate that a parameter has after `done` updates."""
        tuning = self.tuning
        decay = tuning.means_decay if name == "means" else tuning.decay
        gamma = decay ** (1 / self.updates)
        if self.schedule == "resetting":
            return resetting_share(done, gamma, self.update_at(tuning.rate_reset_at), tuning.rate_rewind)
        if self.schedule == "triangular":
            # The peaks decay over the run, and every trough lies at the fully decayed rate.
            return triangle(done, self.updates / tuning.triangle_legs, decay, 1.0, gamma**3)
        return gamma**done

    def build_average(self, params: Mapping[str, Tensor], *, not_before: int = 0) -> TailAverage:
        """Averaging starts after the last round, and ends with the run."""
        start = max(self.updates - self.update_at(self.tuning.average_last), self.rounds.stop, not_before)
        return TailAverage(params, start, self.updates)
