"""Which terms a run's loss has."""

import torch

from splat_densify.data.dataset import Dataset
from splat_densify.train.depth_use import DepthUse
from splat_densify.train.evaluation.solidity import DepthTerm
from splat_densify.train.frame import Frame
from splat_densify.train.settings.tuning import Tuning
from splat_densify.train.terms.depth import DepthMapTerm, SolidSurfaces
from splat_densify.train.terms.flat import FlatSurfaces
from splat_densify.train.terms.penalties import MeanOpacity, MeanScale
from splat_densify.train.terms.pixels import EmptyBackground, PhotoAlpha, Photometric
from splat_densify.train.terms.term import Term


def loss_terms(
    tuning: Tuning, dataset: Dataset, frame: Frame, device: torch.device, depth: DepthUse
) -> list[Term]:
    terms: list[Term] = [
        Photometric(tuning.ssim_weight, tuning.slope_weight),
        PhotoAlpha(tuning.alpha_weight),
        EmptyBackground(tuning.empty_weight),
        MeanOpacity(tuning.opacity_penalty),
        MeanScale(tuning.scale_penalty),
    ]
    if tuning.depth_weight > 0 and len(dataset.points) > 0:
        terms.append(SolidSurfaces(tuning.depth_weight, DepthTerm(dataset, frame, device)))
    if depth.kind is not None:
        weight = tuning.metric_depth_weight if depth.kind == "metric" else tuning.relative_depth_weight
        terms.append(DepthMapTerm(weight))
    elif tuning.flat_weight > 0:
        terms.append(FlatSurfaces(tuning.flat_weight, dataset, frame, device))
    return terms
