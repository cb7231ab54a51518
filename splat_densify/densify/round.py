"""A round as a plan: from the statistics to an edit of the model.

Every round keeps four laws, which the tests check as properties:

1. The count never rises above the budget (`steps/grow.py`), and falls while it is above (`steps/shrink.py`).
2. The model never collapses. A tenth of it survives all removals (`steps/floor.py`), and fading pauses once
   half of its opacity is gone (`steps/fade.py`).
3. The last round ends on the budget (`steps/grow.py`).
4. A frozen Gaussian stays as it is, unless it is NaN or infinite.
"""

from dataclasses import replace
from typing import TypedDict

import torch
from torch import Tensor

from splat_densify.densify.host import Params
from splat_densify.densify.policy import Policy
from splat_densify.densify.rows.edit import Edit
from splat_densify.densify.rows.ordering import spatial_order
from splat_densify.densify.scores import relative_scores, threshold_factors
from splat_densify.densify.statistics import Context, Statistics
from splat_densify.densify.steps.backdrop import backdrop_size, make_backdrop, unused_backdrop
from splat_densify.densify.steps.fade import fade
from splat_densify.densify.steps.floor import limit_removal
from splat_densify.densify.steps.grow import grow, make_children
from splat_densify.densify.steps.prune import prune
from splat_densify.densify.steps.recycle import recycle
from splat_densify.densify.steps.shrink import shrink


class RoundRecord(TypedDict):
    """`state["last_round"]`. On a shard it describes that shard."""

    step: int
    count: int  # after the round: the count before + added - pruned - recycled - non_finite
    added: int
    pruned: int
    recycled: int  # or removed to shrink the model
    non_finite: int
    added_positions: Tensor  # [M, 3], of the Gaussians that were split or cloned
    recycled_positions: Tensor  # [recycled, 3]
    score: Tensor  # [count], from 0 to 1; a new row has its parent's
    threshold: Tensor  # [count], t_i


def describe(record: RoundRecord) -> str:
    return (
        "Step {step}: {added} GSs added, {pruned} pruned, {recycled} recycled, {non_finite} non-finite "
        "removed. Now having {count} GSs.".format(**record)
    )


@torch.no_grad()
def plan(policy: Policy, stats: Statistics, context: Context, params: Params) -> tuple[Edit, RoundRecord]:
    """The round's edit, and its record. No argument is changed, so a round that fails has done no harm.

    Under torch.distributed every rank must call it, and replicas get the same rows.
    """
    spread, dice = stats.ranks, torch.Generator(stats.generator.device)
    stats = replace(stats, generator=dice.set_state(stats.generator.get_state()))

    score = relative_scores(policy.score, params, stats)
    factor = threshold_factors(score, policy.scaler, policy.alpha, spread)
    worth = stats.worth / factor if policy.score.guides_recycling else stats.worth
    if (base := policy.score.base) is not None:
        factor = factor * threshold_factors(
            relative_scores(base, params, stats), policy.scaler, base.alpha, spread
        )

    alive = ~stats.broken
    pruned = prune(policy, stats, context, factor) | unused_backdrop(policy, stats, context)
    pruned = limit_removal(stats, context, alive, pruned & ~context.frozen, stats.opacity)
    alive = alive & ~pruned
    if context.total > context.ceiling:
        recycled = shrink(policy, stats, context, worth, alive)
    else:
        recycled = recycle(policy, stats, factor, worth, alive & ~context.frozen)
    recycled = limit_removal(stats, context, alive, recycled, worth)
    alive = alive & ~recycled

    inserted = backdrop_size(policy, stats, context, alive)
    growth = grow(policy, stats, context, factor, alive, inserted)
    faded = fade(policy, stats, context, params["opacities"])
    logits = params["opacities"] if faded is None else faded
    edit = Edit(
        remove=~alive,
        clone=growth.clone,
        split=growth.split,
        children=make_children(policy, stats, context, params, logits, growth),
        insert=make_backdrop(policy, stats, context, params["means"], alive, inserted) if inserted else None,
        update={} if faded is None else {"opacities": faded},
    )
    if policy.spatial_order:  # a child lies beside its parent
        positions = params["means"][edit.origin]
        if edit.insert is not None:
            end = len(edit.kept) + len(edit.copied)
            positions[end - len(edit.insert.template) : end] = edit.insert.values["means"]
        edit = replace(edit, order=spread.agree(spatial_order(positions)))
    return edit, RoundRecord(
        step=stats.step,
        count=len(edit.origin),
        added=len(edit.origin) - int(alive.count_nonzero()),
        pruned=int(pruned.count_nonzero()),
        recycled=int(recycled.count_nonzero()),
        non_finite=int(stats.broken.count_nonzero()),
        added_positions=params["means"][edit.clone | edit.split],
        recycled_positions=params["means"][recycled],
        score=score[edit.arranged],
        threshold=factor[edit.arranged] * policy.grow_grad2d,
    )
