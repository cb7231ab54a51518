"""Whether a run has learned its scene at all."""

from collections.abc import Iterable, Mapping
from statistics import median

import torch
from torch import Tensor

from splat_densify.render import psnr
from splat_densify.train.evaluation.metrics import has_pixels
from splat_densify.train.evaluation.scoring import display
from splat_densify.train.views import View

LEAST_FIT_DB = 3.0  # half of the squared error of one flat colour
FEWEST_JUDGED_STEPS = 100  # a shorter run only shows that training starts
_FLAT_DB = 40.0  # a photo that one colour matches this well has nothing to learn


@torch.no_grad()
def fit(gaussians: Mapping[str, Tensor], views: Iterable[View]) -> float | None:
    """By how many dB the renders beat each photo's own mean colour, as a median over `views`."""
    gains = []
    for view in views:
        if has_pixels(view.valid):
            pixels = view.rgb.flatten(0, 1) if view.valid is None else view.rgb[view.valid]
            colour = (pixels.float().mean(0) / 255).expand(view.rgb.shape)
            if (flat := float(psnr(colour, view.rgb, view.valid))) < _FLAT_DB:
                gains.append(float(psnr(display(gaussians, view), view.rgb, view.valid)) - flat)
    return median(gains) if gains else None
