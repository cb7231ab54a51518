"""How far the rendered depth lies from the measured one."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.data.depth import DepthMaps, find_maps, fit_unit
from splat_densify.errors import InputError
from splat_densify.render.geometry import opaque_depth
from splat_densify.train.model import draw
from splat_densify.train.views import View

DEPTH_KEYS = ("depth_error", "depth_within_5")


class Measured(NamedTuple):
    """The held-out photos' maps in the dataset's unit, or why the dataset's maps cannot serve."""

    maps: DepthMaps
    unscored: str | None = None


def measured_maps(dataset: Dataset, folder: Path | None = None, needed: bool = True) -> Measured:
    """Neither the model nor the split has a say in the unit. A `needed` folder has to fit."""
    try:
        maps = find_maps(dataset, folder)
        return Measured(
            (fit_unit(dataset, maps) if maps.only(dataset.test).files else maps).only(dataset.test)
        )
    except InputError as error:
        if folder is not None and needed:
            raise
        return Measured(DepthMaps({}), str(error))


@torch.no_grad()
def rendered_depth(gaussians: Mapping[str, Tensor], view: View, antialiased: bool = False) -> Tensor:
    """[H, W], as `render --maps` and `mesh` have it: 0 where the model is more than half see-through."""
    info = draw(gaussians, view, sh_degree=0, antialiased=antialiased).info
    return opaque_depth(gaussians, info, view.K[0], view.viewmat[0])


def depth_scores(rendered: Tensor, measured: Tensor, valid: Tensor | None) -> dict[str, float]:
    """The mean of min(|rendered / measured - 1|, 1) over the measured pixels, and the share under 0.05."""
    counted = measured > 0 if valid is None else valid & (measured > 0)
    errors = (rendered[counted] / measured[counted] - 1).abs().clamp(max=1)
    scores = errors.mean(), (errors < 0.05).float().mean()
    return dict(zip(DEPTH_KEYS, map(float, scores), strict=True)) if len(errors) else {}
