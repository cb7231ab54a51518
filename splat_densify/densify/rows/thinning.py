"""Thinning a start cloud, so that it has room to grow."""

import math
import warnings
from typing import Any

import torch

from splat_densify.densify.host import Optimizers, Params, State
from splat_densify.densify.ranks import Spread
from splat_densify.densify.rows.edit import Children, Edit, apply

START_SHARE = 0.6  # of the budget
# Where 1 point in k is kept, neighbours are k^(1 / DIMENSION) times as far apart. SfM points lie near
# surfaces: the clouds of the five benchmark scenes give 1.9 to 2.5.
DIMENSION = 2.2


@torch.no_grad()
def thin(
    params: Params, optimizers: Optimizers, state: State, spread: Spread, count: int, scene: Any = None
) -> None:
    """Keep `count` random Gaussians of the whole model, widened to cover what all of them did."""
    every = torch.ones_like(params["means"][:, 0], dtype=torch.bool)
    total = spread.count(every)
    if total <= count:
        return
    dice = torch.Generator(every.device).manual_seed(state.get("seed", 0))
    order = torch.randperm(len(every), generator=dice, device=every.device)
    remove = spread.agree(order >= max(spread.share(count, every), 1))
    wider = params["scales"] + math.log(total / count) / DIMENSION
    edit = Edit(remove, clone=~every, split=~every, children=Children({}, []), update={"scales": wider})
    apply(edit, params, optimizers, state, scene)
    warnings.warn(
        f"Thinned the start from {total:,} to {count:,} Gaussians, to leave room to grow within the budget.",
        stacklevel=2,
    )
