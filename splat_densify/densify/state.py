"""The strategy's state: a plain dict, as in gsplat, whose top-level tensors have one row for each Gaussian.

`COLUMNS` declares those tensors, and `VALUES` what else is saved. The remaining keys are set anew by each
process: `opacity_head` and `blend_weights` (from the host), `rows` (the count at the last check), `ranks` (a
`Spread`), `total` (the count on all shards), `above_since` (the step from which that is above the budget),
`edited` (the host has changed the rows since the last rendering), `head_held` (see `rows/freezing.py`) and
`warnings` (those already given).

A new column or value also needs an upgrade in `stored/strategy.py`.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import State
from splat_densify.densify.ranks import Spread

ENOUGH_VIEWS = 16  # views of the average Gaussian that sensitivities should rest on


class Column(NamedTuple):
    """The life of one per-Gaussian tensor. Each starts at zero, is saved, and passes from parent to child."""

    pooled: Literal["mean", "max", "never"]  # how replicas combine theirs
    carried: Literal["nothing", "share", "all"]  # what a round hands on to the next; see `restart_columns`
    made: Literal["always", "on request", "by the score"] = "always"


COLUMNS = {
    # Sums over the views that had the Gaussian in their frame, of: 1; its screen gradient; the fourth power
    # of that, in PEAK_UNITs; (opacity * dLoss/dopacity)^2.
    "count": Column("mean", "nothing"),
    "grad2d": Column("mean", "nothing"),
    "grad2d_fourth": Column("mean", "nothing"),
    "sensitivity": Column("mean", "share"),
    # The views of earlier rounds that are still in `sensitivity`.
    "carried_count": Column("mean", "share"),
    # [N, D]: the sum of what the score observes.
    "score_sums": Column("mean", "share", made="by the score"),
    # The footprint, under gsplat's key for it.
    "radii": Column("max", "nothing", made="on request"),
    # Above 0 for the rows of the backdrop, and for those of them that no view has had in its frame yet.
    "backdrop": Column("never", "all"),
    "unseen": Column("never", "all"),
    # Above 0 for a row that has mostly lain behind the scene; see `cover.py`.
    "cover": Column("mean", "nothing"),
    # Above 0 for a row that the host has frozen. It exists only from `freeze` until the thaw.
    "frozen": Column("never", "all", made="on request"),
}
VALUES = ("scene_scale", "seed", "start_count", "highest_opacity", "non_finite", "last_round")

SUMS = tuple(key for key, column in COLUMNS.items() if column.pooled == "mean")
_ALWAYS = tuple(key for key, column in COLUMNS.items() if column.made == "always")


def start_columns(state: State, means: Tensor, footprint: bool) -> None:
    """Create the columns that are missing, or that belong to a model of another size."""
    count, device = means.shape[0], means.device
    for key in (*_ALWAYS, "radii") if footprint else _ALWAYS:
        column = state.get(key)
        if column is None or column.shape[0] != count:
            state[key] = torch.zeros(count, device=device)
        elif column.device != device:
            state[key] = column.to(device)


def add_score_sums(state: State, values: Tensor) -> None:
    values = values.detach().reshape(len(values), -1)
    sums = state.get("score_sums")
    if sums is None or sums.shape != values.shape:
        sums = torch.zeros(values.shape, device=values.device)
    state["score_sums"] = sums.to(values.device).add_(values)


def pool_columns(state: State, spread: Spread) -> None:
    """Give all replicas the same columns. Sums become means over them, so pooling twice does no harm."""
    if spread.replicas == 1:
        return
    count, sums = state["count"], state.get("score_sums")
    width = int(spread.maximum_(torch.tensor(0 if sums is None else sums.shape[1], device=count.device)))
    if width:  # a replica may not have met a photo with a mask yet
        add_score_sums(state, count.new_zeros(len(count), width))
    for key, column in COLUMNS.items():
        if state.get(key) is not None and column.pooled != "never":
            (spread.average_ if column.pooled == "mean" else spread.maximum_)(state[key])


def restart_columns(state: State, views: Tensor, spread: Spread) -> None:
    """Begin the next round's sums, after a round that showed each Gaussian in `views` views.

    Among thousands of photos, a round shows a Gaussian once or twice, perhaps from where it is hidden. So
    some columns keep the share 1 - mean(views) / ENOUGH_VIEWS. In an ordinary capture that share is zero.
    """
    share = max(0.0, 1 - float(spread.gather(views)[0].mean()) / ENOUGH_VIEWS)
    state["carried_count"] += state["count"]
    state["unseen"] *= views == 0
    for key, column in COLUMNS.items():
        if state.get(key) is not None and column.carried != "all":
            kept = share if column.carried == "share" else 0.0
            state[key] = (state[key].to(views.device) * kept).nan_to_num_(0.0, 0.0, 0.0)
