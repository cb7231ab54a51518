"""Which Gaussians are too transparent or too large to keep."""

import warnings

import torch
from torch import Tensor

from splat_densify.densify.policy import Policy
from splat_densify.densify.split import CLASSIC_SHRINK, revised
from splat_densify.densify.statistics import Context, Statistics
from splat_densify.densify.steps.grow import grow_by_threshold


def prune(policy: Policy, stats: Statistics, context: Context, factor: Tensor) -> Tensor:
    """The transparent and, once opacities have been reset, the oversized outside the backdrop."""
    opacity, size = stats.opacity, stats.size
    if policy.budget is None and policy.split == "classic":  # gsplat splits first, and judges the children
        split = grow_by_threshold(policy, stats, factor).split
        size = torch.where(split, size / CLASSIC_SHRINK, size)
        opacity = torch.where(split, revised(opacity), opacity) if policy.revised_opacity else opacity
    pruned = ~stats.broken & (opacity < policy.prune_opa)
    if policy.schedule.has_reset(stats.step):
        pruned |= _too_large(policy, size, context.foreground)
        pruned |= context.foreground & (stats.footprint > policy.prune_scale2d)
    return pruned


def _too_large(policy: Policy, size: Tensor, among: Tensor) -> Tensor:
    large = among & (size > policy.prune_scale3d)
    # gsplat has no such limit, so without a budget it is set high.
    plausible = 0.9 if policy.budget is None else 0.5
    if int(large.count_nonzero()) <= plausible * int(among.count_nonzero()):
        return large
    warnings.warn(
        "Most Gaussians exceed prune_scale3d * scene_scale, so none is pruned for that. "
        "scene_scale is probably too small, as when it is taken from cameras that barely move.",
        stacklevel=2,
    )
    return torch.zeros_like(large)
