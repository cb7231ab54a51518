"""Effective opacity, sigmoid(scale * logit), where the scale is an opacity head's or 1."""

import math

import torch
from torch import Tensor

from splat_densify.densify.host import Optimizers, Params, State, optimizer_rows
from splat_densify.densify.rows.freezing import frozen_rows


def logit_scale(state: State) -> Tensor | float:
    head = state.get("opacity_head")
    return 1.0 if head is None else head.scale.detach()


def cap_opacities(params: Params, optimizers: Optimizers, state: State, ceiling: float) -> None:
    """The opacity reset of 3DGS: lower every opacity to `ceiling` at most, and restart their optimiser."""
    logits, scale = params["opacities"], logit_scale(state)
    limit = math.log(ceiling / (1 - ceiling))
    free = ~frozen_rows(state, logits).view(logits.shape)
    logits.copy_(torch.where((logits * scale > limit) & free, limit / scale, logits))
    if "opacities" in optimizers:
        for value in optimizer_rows(optimizers["opacities"], logits):
            value.zero_()
