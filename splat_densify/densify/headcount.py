"""Keeping the whole model's count in `state["total"]`, and holding it against the budget between rounds.

On shards, counting is a collective call. So it is done after each change that the strategy makes, and now
and then for the changes that a host makes by itself.
"""

import torch

from splat_densify.densify.host import Params, State
from splat_densify.densify.ranks import Spread


def recount(params: Params, state: State, spread: Spread) -> int:
    """Every rank must call it."""
    means = params["means"]
    total = spread.count(torch.ones_like(means[:, 0], dtype=torch.bool)) if spread.sharded else len(means)
    state["total"] = total
    return total


def above_budget(state: State, step: int, budget: int | None) -> bool:
    """Also notes since which step, in `state["above_since"]`."""
    if budget is None or state["total"] <= budget:
        state.pop("above_since", None)
        return False
    state.setdefault("above_since", step)
    return True
