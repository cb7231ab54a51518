"""Which Gaussians are cloned or split, and what becomes of the split ones."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import Params
from splat_densify.densify.policy import Policy
from splat_densify.densify.rows.edit import Children
from splat_densify.densify.split import Shapes, split_again, split_classic, split_long_axis
from splat_densify.densify.statistics import Context, Statistics


class Growth(NamedTuple):
    clone: Tensor  # [N] bool
    split: Tensor  # [N] bool
    extra: int = 0  # rows to gain by splitting the children again, when there are too few parents


def over_threshold(policy: Policy, stats: Statistics, factor: Tensor) -> Tensor:
    return (stats.gradient >= policy.grow_grad2d * factor) & (stats.gradient > 0)


def grow_by_threshold(policy: Policy, stats: Statistics, factor: Tensor) -> Growth:
    """All whose gradient reaches their threshold, as in gsplat."""
    return _clone_or_split(policy, stats, over_threshold(policy, stats, factor))


def grow(
    policy: Policy, stats: Statistics, context: Context, factor: Tensor, alive: Tensor, inserted: int
) -> Growth:
    """Of the `alive` rows: with a budget, the best by gradient / threshold, until the round's target is met.

    With `sampling` s, that ratio is divided by Exponential(1)^s, which draws the parents without
    replacement, in proportion to its power 1 / s. `inserted` is the number of rows that the round adds in
    other ways.
    """
    spread, schedule, free = stats.ranks, policy.schedule, alive & ~context.frozen
    if policy.budget is None:
        clone, split, _ = grow_by_threshold(policy, stats, factor)
        return Growth(spread.agree(clone & free), spread.agree(split & free))

    count = spread.count(alive) + inserted
    target = schedule.target(stats.step, context.start_count, policy.budget)
    target = max(target, min(context.total, policy.budget))  # a host may have added rows ahead of the pace
    priority = torch.where(stats.footprint > policy.grow_scale2d, math.inf, stats.gradient / factor)
    if policy.sampling:
        draws = torch.empty_like(priority).exponential_(generator=stats.generator)
        priority = priority / draws.clamp_(min=1e-12).pow_(policy.sampling)
    candidates = free & (priority > 0)
    if schedule.is_last_round(stats.step) and spread.count(spread.agree(candidates)) == 0:
        priority, candidates = stats.opacity, free  # nothing has a gradient, yet the budget must be met
    chosen = spread.agree(spread.top(priority, candidates, target - count))
    # Splitting each candidate once may be too slow to end on the budget: a small start, or few rounds.
    least = min(target, schedule.even_count(stats.step, count, policy.budget))
    if (lacking := least - count - spread.count(chosen)) > 0:
        return Growth(torch.zeros_like(chosen), chosen, spread.share(lacking, chosen))
    split = spread.agree(chosen & _clone_or_split(policy, stats, chosen).split)
    return Growth(chosen & ~split, split)


def make_children(
    policy: Policy, stats: Statistics, context: Context, params: Params, logits: Tensor, growth: Growth
) -> Children:
    """`logits` stand in for the model's, since a round may have faded them."""

    def halve(parents: Shapes) -> Shapes:
        if policy.split == "classic":
            return split_classic(parents, stats.generator, policy.revised_opacity, policy.axes)
        return split_long_axis(parents, policy.axes)

    rows, scale = growth.split.nonzero()[:, 0], context.logit_scale
    means, quats, scales = (params[name][rows] for name in ("means", "quats", "scales"))
    parents = Shapes(means, quats, scales, logits.flatten()[rows] * scale)
    children, passes = split_again(halve(parents), growth.extra, halve)
    values = {"means": children.means, "scales": children.log_scales, "opacities": children.logits / scale}
    return Children(values, passes)


def _clone_or_split(policy: Policy, stats: Statistics, growing: Tensor) -> Growth:
    clone = growing & (stats.size <= policy.grow_scale3d) & (policy.split == "classic")
    return Growth(clone, (growing & ~clone) | (stats.footprint > policy.grow_scale2d))
