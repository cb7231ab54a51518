"""How many Gaussians a run starts with, and their size and opacity: for hosts and our trainer alike."""

import math

import torch
from torch import Tensor

from splat_densify.method.tuning import MethodTuning

_WIDEST = 0.1  # radians at the nearest camera, so that a lone point does not start as a screen-filling blob
_NARROWEST = 1e-6  # viewing distances, so that several points in one place still have a size


def start_count(share: float, budget: int) -> int:
    """The most Gaussians that a start cloud may have."""
    return max(round(share * budget), 1)


def start_shapes(tuning: MethodTuning, spacing: Tensor, nearest: Tensor, depth: float) -> dict[str, Tensor]:
    """The log "scales" of a start cloud, and the logit of its "opacities".

    `spacing` is each point's distance to its neighbours, `nearest` that to the nearest camera, and `depth`
    the typical distance from a camera to what it sees.
    """
    widths = torch.minimum(spacing, _WIDEST * nearest).clamp(min=_NARROWEST * depth)
    logit = math.log(tuning.start_opacity / (1 - tuning.start_opacity))
    return {"scales": (widths * tuning.start_scale).log(), "opacities": spacing.new_tensor(logit)}
