"""What the strategy's fields amount to."""

import math
from typing import NamedTuple

from splat_densify.choices import ScalerName, SplitName
from splat_densify.densify.fields import StrategyFields
from splat_densify.densify.schedule import Schedule
from splat_densify.densify.scores import Score


class Policy(NamedTuple):
    """The settings of a round, with nothing left open. Unless noted, as the `ScoreStrategy` field says.

    Hosts change the fields after construction, so a policy is made for one use and never kept.
    """

    schedule: Schedule
    budget: int | None
    score: Score
    scaler: ScalerName
    alpha: float
    split: SplitName
    axes: int  # the scales that a split may use: 2 for 2DGS surfels, else 3
    revised_opacity: bool
    recycle: float
    backdrop: int  # the most Gaussians that it may take: 0 without a budget
    fade: float  # 0 without a budget
    sampling: float
    trained: bool
    prune_opa: float
    grow_grad2d: float
    grow_scale3d: float
    prune_scale3d: float
    grow_scale2d: float  # infinite from refine_scale2d_stop_iter on
    prune_scale2d: float  # likewise
    closing: bool = False  # the run is about to end, so a model above the budget must shrink to it at once
    spatial_order: bool = False


def policy_of(strategy: StrategyFields, step: int) -> Policy:
    on_screen = step < strategy.refine_scale2d_stop_iter
    return Policy(
        schedule=strategy._schedule,
        budget=strategy.budget,
        score=strategy._score,
        scaler=strategy.scaler,
        alpha=strategy._score.alpha if strategy.alpha is None else strategy.alpha,
        split=strategy.split,
        axes=2 if strategy.key_for_gradient == "gradient_2dgs" else 3,
        revised_opacity=strategy.revised_opacity,
        recycle=strategy.recycle,
        backdrop=int(strategy.backdrop * (strategy.budget or 0)),
        fade=strategy._fade,
        sampling=strategy.sampling,
        trained=strategy.trained,
        prune_opa=strategy.prune_opa,
        grow_grad2d=strategy._threshold,
        grow_scale3d=strategy.grow_scale3d,
        prune_scale3d=strategy.prune_scale3d,
        grow_scale2d=strategy.grow_scale2d if on_screen else math.inf,
        prune_scale2d=strategy.prune_scale2d if on_screen else math.inf,
        closing=strategy._is_closing(step),
        spatial_order=strategy.spatial_order,
    )
