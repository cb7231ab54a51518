"""The strategy's fields, and what follows from them alone."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from splat_densify.choices import RankMode, ScalerName, ScoreName, SplitName
from splat_densify.densify.checks import check_fields
from splat_densify.densify.defaults import following, is_given
from splat_densify.densify.evidence.views import ABSGRAD_RATIO
from splat_densify.densify.schedule import Schedule
from splat_densify.densify.scores import NAMED_SCORES, Score
from splat_densify.kernels.upstream import DefaultStrategy

if TYPE_CHECKING:
    ScoreChoice = ScoreName | Score | None
else:
    ScoreChoice = ScoreName | None  # hosts turn the fields into flags, and only names can be typed


def _default_grow_grad2d(strategy: "StrategyFields") -> float:
    return DefaultStrategy.grow_grad2d * (ABSGRAD_RATIO if strategy.absgrad else 1)


def _default_reset_every(strategy: "StrategyFields") -> int:
    return DefaultStrategy.reset_every if strategy.budget is None else 0


@dataclass
class StrategyFields(DefaultStrategy):
    """The fields of `ScoreStrategy`, beside those of gsplat's `DefaultStrategy`."""

    grow_grad2d: float = following(_default_grow_grad2d)
    """Without a budget, the mean screen gradient at which the best-scoring Gaussians grow; lower it for more.
    Unless given: 0.0008 with absgrad, 0.0002 without."""
    reset_every: int = following(_default_reset_every)
    """Steps between opacity resets; oversized Gaussians are pruned after the first. 0 turns both off.
    Unless given: 0 with a budget, 3000 without."""
    absgrad: bool = True
    """Use absolute screen gradients, which do not cancel within a large Gaussian."""
    budget: int | None = None
    """The number of Gaussians to end on. Growth never passes it, and a larger model shrinks to it.
    None lets the threshold decide."""
    scaler: ScalerName = "sqrt"
    """The curve from score to threshold."""
    alpha: float | None = None
    """A Gaussian that scores zero needs 1 + alpha times the gradient. None takes the score's own value."""
    score: ScoreChoice = "peak"
    """What makes a Gaussian deserve to grow: a name, None, or in code a `Score`."""
    split: SplitName = "long-axis"
    """long-axis halves every growing Gaussian; classic clones small ones and samples large ones."""
    recycle: float = 0.05
    """The share of the Gaussians seen in a round that it removes, those of least worth first."""
    backdrop: float = 0.05
    """With a budget, the share of it that the first round may spend on a far shell for the background."""
    fade: float = 0.0
    """With a budget, the share of its opacity that a screen-filling Gaussian loses each round."""
    ranks: RankMode = "auto"
    """Whether torch.distributed's ranks hold shards of one model, replicas of it, or unrelated models."""
    max_steps: int | None = None
    """The run's length. If it ends before refine_stop_iter, the schedule is shortened to reach the budget."""
    sampling: float = 0.5
    """With a budget, how much chance there is in the choice of which Gaussians grow; 0 takes the best."""
    trained: bool = False
    """Whether the run starts from a trained model, which is shrunk where a start cloud would be thinned."""
    solid: bool = True
    """Remove the backdrop where it lies behind the scene, which would otherwise stay see-through."""
    spatial_order: bool = False
    """Let each round sort the rows by position, which makes kernels faster. No row keeps its place."""

    def __post_init__(self) -> None:
        if self.ranks == "sharded":
            self._give_up_absgrad()
        check_fields(self)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        """A strategy that an earlier version pickled gets, for each newer field, what keeps its ways."""
        old = {"max_steps": None, "sampling": 0.0, "trained": False, "solid": False, "spatial_order": False}
        self.__dict__.update(old | stored)

    @property
    def _schedule(self) -> Schedule:
        reset_every = self.reset_every
        schedule = Schedule(
            self.refine_start_iter,
            self.refine_stop_iter,
            self.refine_every,
            0 if reset_every == math.inf else reset_every,
            self.pause_refine_after_reset,
        )
        return schedule if self.budget is None or self.max_steps is None else schedule.within(self.max_steps)

    @property
    def _score(self) -> Score:
        return self.score if isinstance(self.score, Score) else NAMED_SCORES[self.score]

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
            if is_given(self, "grow_grad2d"):
                self.grow_grad2d /= ABSGRAD_RATIO
