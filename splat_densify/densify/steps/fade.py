"""Taking opacity from Gaussians that are large on screen.

A surface that the photos agree on wins that opacity back within a few steps. A veil that serves one photo
does not, and it is the Gaussians near a camera that are large on its screen. If the model as a whole does
not win it back, as with frozen opacities or after a reset, fading would erase surfaces too, so it pauses.
"""

import torch
from torch import Tensor

from splat_densify.densify.policy import Policy
from splat_densify.densify.statistics import Context, Statistics

FULL_FADE_AT = 0.4  # the footprint from which a Gaussian loses the whole share `fade`
PAUSE_BELOW = 0.5  # the model's mean opacity, as a share of the highest that it has had


def fade(policy: Policy, stats: Statistics, context: Context, logits: Tensor) -> Tensor | None:
    """The logits after opacity *= 1 - fade * min(1, footprint / FULL_FADE_AT), or None if nothing fades."""
    if policy.fade == 0 or context.mean_opacity < PAUSE_BELOW * context.highest_opacity:
        return None
    lost = (policy.fade * (stats.footprint / FULL_FADE_AT).clamp(max=1) * ~context.frozen).view(logits.shape)
    # logit(opacity * (1 - lost)), in a form that stays exact where the opacity rounds to 1
    faded = torch.log1p(-lost) - torch.logaddexp(lost.log(), -logits * context.logit_scale)
    return torch.where(lost > 0, faded / context.logit_scale, logits).to(logits.dtype)
