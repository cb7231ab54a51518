"""The strategy's fields, and what follows from them alone."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from splat_densify.choices import BudgetOptions, RankMode, ScoreName, ScoreOptions
from splat_densify.densify.evidence.views import ABSGRAD_RATIO
from splat_densify.densify.schedule import Schedule
from splat_densify.densify.scores import NAMED_SCORES, Score, check_needs
from splat_densify.errors import InputError
from splat_densify.kernels.upstream import DefaultStrategy
from splat_densify.stored.strategy import upgrade_fields
from splat_densify.values import BelowOne, PositiveInt, Range, check_fields, hints_of

if TYPE_CHECKING:
    _AnyScore = ScoreName | Score | None
else:
    _AnyScore = ScoreName | None  # hosts turn the fields into flags, and only names can be typed

_Start = Annotated[int | float, Range(math.isfinite, "a step")]
_Stop = Annotated[int | float, Range(lambda step: step > -math.inf, "a step")]
_Threshold = Annotated[float, Range(lambda value: value >= 0, "at least 0")]
_Resets = Annotated[int | float, Range(lambda steps: not math.isnan(steps), "a number of steps")]

_USUAL = Schedule(
    DefaultStrategy.refine_start_iter, DefaultStrategy.refine_stop_iter, DefaultStrategy.refine_every, 0, 0
)


@dataclass
class StrategyFields(BudgetOptions, ScoreOptions, DefaultStrategy):
    """The fields of `ScoreStrategy`. Hosts change them at any time, so all that follows is derived late."""

    budget: PositiveInt | None = None
    """The number of Gaussians to end on. Growth never passes it, and a larger model shrinks to it.
    None lets the threshold decide."""
    max_steps: PositiveInt | None = None
    """The run's length, to pace the growth by. With neither it nor a refine_stop_iter, the budget is reached
    by step 800."""
    score: _AnyScore = ScoreOptions.score  # type: ignore[assignment]
    """What makes a Gaussian deserve to grow: a name, None, or in code a `Score`."""
    trained: bool = False
    """Whether the run starts from a trained model, which is shrunk where a start cloud would be thinned."""
    spatial_order: bool = False
    """Let each round sort the rows by position, which makes kernels faster. No row keeps its place."""
    ranks: RankMode = "auto"
    """Whether torch.distributed's ranks hold shards of one model, replicas of it, or unrelated models."""

    absgrad: bool = True
    """Use absolute screen gradients, which do not cancel within a large Gaussian."""
    grow_grad2d: _Threshold | None = None
    """Without a budget, the mean screen gradient at which the best-scoring Gaussians grow; lower it for more.
    None is 0.0008 with absgrad, and 0.0002 without."""
    # gsplat's trainers multiply this field by --steps-scaler, so its open default cannot be None.
    reset_every: _Resets = -DefaultStrategy.reset_every
    """Steps between opacity resets; oversized Gaussians are pruned after the first. 0 turns both off.
    With a minus sign, it applies only without a budget."""
    prune_opa: BelowOne = DefaultStrategy.prune_opa
    """Gaussians below this opacity are pruned."""
    refine_start_iter: _Start = _USUAL.start
    """Rounds begin after this step."""
    refine_stop_iter: _Stop = _USUAL.stop
    """Rounds end before this step."""
    refine_every: int | float = _USUAL.every
    """Steps between rounds."""

    def __post_init__(self) -> None:
        if self.reset_every is None:
            self.reset_every = StrategyFields.reset_every
        if self.reset_every == -1:  # it often stands for "never", and here would reset at every step
            raise InputError("reset_every is -1, but it must be a number of steps, or 0 for never.")
        self._check_fields()
        if self.ranks == "sharded":
            self._give_up_absgrad()

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self.__dict__.update(upgrade_fields(stored))

    def _check_fields(self) -> None:
        """Those of gsplat's that declare no range here take any value, as they do there."""
        ours = {*StrategyFields.__annotations__, *hints_of(ScoreOptions), *hints_of(BudgetOptions)}
        if isinstance(self.score, Score):
            check_needs(self.score)
            ours.remove("score")
        check_fields(self, only=ours)

    @property
    def _threshold(self) -> float:
        usual = DefaultStrategy.grow_grad2d * (ABSGRAD_RATIO if self.absgrad else 1)
        return usual if self.grow_grad2d is None else self.grow_grad2d

    @property
    def _reset_every(self) -> float:
        return abs(self.reset_every) if self.budget is None else max(self.reset_every, 0)

    @property
    def _schedule(self) -> Schedule:
        schedule = Schedule(
            self.refine_start_iter,
            self.refine_stop_iter,
            self.refine_every,
            0 if self._reset_every == math.inf else self._reset_every,
            self.pause_refine_after_reset,
        )
        if self.budget is None:
            return schedule
        if self.max_steps is not None:
            return schedule.within(self.max_steps)
        return schedule.rushed(_USUAL) if schedule.stop == _USUAL.stop else schedule

    @property
    def _score(self) -> Score:
        return self.score if isinstance(self.score, Score) else NAMED_SCORES[self.score or "none"]

    @property
    def _fade(self) -> float:
        return 0.0 if self.budget is None else self.fade

    def _is_closing(self, step: int) -> bool:
        """The last two steps, since gsplat's trainer saves its result before the very last."""
        return self.max_steps is not None and self.max_steps - 2 <= step < self.max_steps

    def _give_up_absgrad(self) -> None:
        """gsplat cannot render shards with absgrad. Hosts read this field to decide whether to ask for it."""
        if self.absgrad:
            self.absgrad = False
            if self.grow_grad2d is not None:
                self.grow_grad2d /= ABSGRAD_RATIO
