"""Which Gaussians go while the model is above its budget."""

import math

import torch
from torch import Tensor

from splat_densify.densify.policy import Policy
from splat_densify.densify.statistics import Context, Statistics

SHARE = 0.15  # of the model that a round removes, unless too few rounds are left for that pace


def shrink(policy: Policy, stats: Statistics, context: Context, worth: Tensor, alive: Tensor) -> Tensor:
    """Those of least `worth` among the `alive` ones, a share at a time, so that the others can fill in.

    A Gaussian that no view of this round had in its frame goes last, since nothing is known of it. A trained
    start takes all the rounds, which gives the best picture. A lowered budget may be wanted soon, for memory.
    """
    spread, schedule, budget = stats.ranks, policy.schedule, context.ceiling
    goal = int((1 - SHARE) * context.total)
    if stats.step < schedule.stop:
        even = schedule.even_count(stats.step, context.total, budget)
        may_end = schedule.rush > 0 and not schedule.is_rushing(stats.step)
        goal = even if policy.trained and not may_end else min(goal, even)
    if policy.closing:
        goal = budget
    if not spread.count(spread.agree(worth > 0)):  # the budget has just been lowered, with recycling off
        worth = stats.opacity
    worth = torch.where(stats.views > 0, worth, math.inf)
    return spread.top(-worth, alive & ~context.frozen, spread.count(alive) - max(goal, budget))
