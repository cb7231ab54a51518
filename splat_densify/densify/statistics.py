"""What a round reads from the model and the state."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.densify.host import Params, State
from splat_densify.densify.opacity import logit_scale
from splat_densify.densify.ranks import Spread
from splat_densify.densify.rows.freezing import frozen_rows
from splat_densify.errors import InputError

PEAK_UNIT = 1e-4  # a typical gradient, so that fourth powers stay within float32
# In `state["backdrop"]`, in place of 1: a row that only lies as far out. It may be distant scenery.
GUESSED = 2.0


@dataclass(frozen=True)
class Statistics:
    """What is known when a round begins. Tensors are finite and [N] unless noted.

    `sensitivity`, `worth` and `footprint` are zero unless a setting or the score's `needs` asks for them.
    """

    step: int
    views: Tensor  # how many of this round's views had the Gaussian in their frame
    gradient: Tensor  # mean screen-space gradient over those views
    peak_gradient: Tensor  # its 4-norm over those views
    sensitivity: Tensor  # 2-norm over views of opacity * dLoss/dopacity: its effect on all views together
    worth: Tensor  # sensitivity / sqrt(views): its effect on one view that shows it. Recycling ranks by this
    sums: Tensor | None  # [N, D]: what the score has observed, summed over views
    footprint: Tensor  # its largest radius on screen, as a share of the image's longer side
    radius: Tensor  # for scores that read it: `footprint` before refine_scale2d_stop_iter, then zero
    opacity: Tensor  # effective opacity
    size: Tensor  # largest scale, as a share of the scene's
    broken: Tensor  # bool: one of its parameters is NaN or infinite
    generator: torch.Generator  # the same on all replicas and after resuming
    ranks: Spread


class Context(NamedTuple):
    """What a round knows of the run as a whole."""

    total: int  # Gaussians of the whole model, on all shards
    start_count: int  # the same before the first round
    ceiling: int  # the budget; without one, more than any count
    mean_opacity: float  # of the whole model's foreground
    highest_opacity: float  # the highest mean that any round has found, this one included
    scene_scale: float
    logit_scale: Tensor | float
    foreground: Tensor  # [N] bool: the finite rows outside the backdrop; failing those, all finite rows
    unseen: Tensor  # [N] bool: rows of the backdrop that no view before this round had in its frame
    covered: Tensor  # [N] bool: rows of the backdrop that this round's views had behind the scene
    frozen: Tensor  # [N] bool: rows that the host has frozen


def read_context(state: State, stats: Statistics, budget: int | None = None) -> Context:
    spread, foreground = stats.ranks, (state["backdrop"] == 0) & ~stats.broken
    if not bool(foreground.any()):
        foreground = ~stats.broken
    total = spread.count(torch.ones_like(foreground))
    opacity = float(spread.agree(spread.gather(stats.opacity[foreground])[0].mean()))
    return Context(
        total=total,
        start_count=state.get("start_count", total),
        ceiling=sys.maxsize if budget is None else budget,
        mean_opacity=opacity,
        highest_opacity=max(opacity, state.get("highest_opacity", 0.0)),
        scene_scale=state["scene_scale"],
        logit_scale=logit_scale(state),
        foreground=foreground,
        unseen=state["unseen"] > 0,
        covered=(state["cover"] > 0) & ~foreground & (state["backdrop"] != GUESSED) & ~stats.broken,
        frozen=frozen_rows(state, foreground),
    )


def read_statistics(
    params: Params, state: State, step: int, spread: Spread, scale2d_stop: float
) -> Statistics:
    """From pooled columns, which hold the mean over replicas."""
    broken = spread.agree(_broken_rows(params))
    if spread.count(broken.all()):
        raise InputError(f"Every Gaussian is NaN or infinite at step {step}. Lower the learning rates.")
    device, replicas, sums = broken.device, spread.replicas, state.get("score_sums")
    # A row with a non-finite gradient counts as unseen: it is neither grown nor recycled.
    seen = (state["count"] > 0) & (state["grad2d"] + state["sensitivity"]).isfinite() & ~broken
    seed = int(spread.agree(torch.tensor(state.get("seed", 0), device=device)))
    squares = _finite(state["sensitivity"] * replicas)
    zeros = seen.new_zeros((), dtype=torch.float32).expand(len(seen))
    footprint = zeros if state.get("radii") is None else state["radii"]
    return Statistics(
        step=step,
        views=torch.where(seen, state["count"] * replicas, 0),
        gradient=torch.where(seen, state["grad2d"] / state["count"], 0),
        peak_gradient=_finite((state["grad2d_fourth"] * replicas).sqrt_().sqrt_().mul_(PEAK_UNIT)),
        sensitivity=squares.sqrt(),
        worth=_finite(squares / ((state["count"] + state["carried_count"]) * replicas)).sqrt_(),
        sums=None if sums is None else _finite(sums.to(device) * replicas),
        footprint=footprint,
        radius=footprint if step < scale2d_stop else zeros,
        opacity=_finite(torch.sigmoid(params["opacities"].flatten() * logit_scale(state))),
        size=_finite(params["scales"].amax(-1).exp() / state["scene_scale"]),
        broken=broken,
        generator=torch.Generator(device).manual_seed(seed * 1_000_003 + step),
        ranks=spread,
    )


def _broken_rows(params: Params) -> Tensor:
    broken = torch.zeros(len(params["means"]), dtype=torch.bool, device=params["means"].device)
    for param in params.values():
        if not bool(param.sum().isfinite()):  # one pass with no temporary, where nothing is wrong
            broken |= ~param.isfinite().reshape(len(param), -1).all(1)
    return broken


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num_(0.0, 0.0, 0.0)
