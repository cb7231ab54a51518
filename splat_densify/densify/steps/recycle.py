"""Which Gaussians make room for better ones."""

from torch import Tensor

from splat_densify.densify.policy import Policy
from splat_densify.densify.statistics import Statistics
from splat_densify.densify.steps.grow import over_threshold


def recycle(policy: Policy, stats: Statistics, factor: Tensor, worth: Tensor, alive: Tensor) -> Tensor:
    """Those of least `worth` among the `alive` Gaussians that this round's views had in their frame."""
    spread, judged = stats.ranks, alive & (stats.views > 0)
    quota = int(policy.recycle * spread.count(judged))
    if policy.budget is None:  # nothing refills the model then, so remove fewer than will grow
        quota = min(quota, spread.count(alive & over_threshold(policy, stats, factor)) // 2)
    return spread.top(-worth, judged, quota)
