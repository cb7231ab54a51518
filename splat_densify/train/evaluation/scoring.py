"""Scores of Gaussians on held-out photos, as a viewer draws them: in their file's mode and background."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.data.run_record import unseen_photos
from splat_densify.data.splats import Splats
from splat_densify.densify import RegionScore
from splat_densify.train.evaluation.away import Sight, exposed_like
from splat_densify.train.evaluation.metrics import METRICS, Metric, has_pixels, photo_scores
from splat_densify.train.evaluation.shape import (
    DEPTH_KEYS,
    Measured,
    depth_scores,
    measured_maps,
    rendered_depth,
)
from splat_densify.train.evaluation.solidity import solidity
from splat_densify.train.focus import focus_score
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import View, load_view

_SOLIDITY_PHOTOS = 12


def evaluate(
    splats: Splats,
    dataset: Dataset,
    device: torch.device | str = "cpu",
    *,
    metrics: Sequence[Metric] = METRICS,
    on_render: Callable[[Tensor, View], None] | None = None,
    focus: Sequence[float] | None = None,
    depth: Path | Measured | None = None,
) -> dict[str, Any]:
    """The mean of each metric over `dataset.test`, and each photo's own scores, ready for JSON.

    `held_out` counts those photos that `splats.split` says were never trained on.
    Pixels that a mask or the lens rules out do not count. Without a test photo, `psnr`, `ssim` and
    `psnr_corrected` are None. `on_render` receives each render that is scored, with its view. `focus` is
    the box of `--focus`: the subject is then wherever the Gaussians inside it make up half of a pixel.
    `depth_error` and `depth_within_5` are there if the dataset has measured maps, or the folder `depth` has.
    """
    maps, unscored = depth if isinstance(depth, Measured) else measured_maps(dataset, depth)
    device = torch.device(device)
    frame = frame_of(dataset)
    gaussians = from_splats(splats, frame, device)
    photos: dict[str, dict[str, float]] = {}
    sight = Sight(dataset) if dataset.away else None
    for index in dataset.test:
        view = load_view(dataset, frame, index, splats.background).to(device)
        view = view if sight is None else sight.narrowed(view)
        if has_pixels(view.valid):
            image = display(gaussians, view, splats.antialiased)
            image = image if sight is None else exposed_like(image, view)
            if focus is not None:
                view = replace(view, importance=shown_of(focus_score(focus, frame), gaussians, view))
            photos[dataset.cameras[index].name] = photo_scores(image, view, metrics)
            if index in maps.files:
                measured = torch.from_numpy(maps.shown(dataset, index) / frame.unit).to(device)
                rendered = rendered_depth(gaussians, view, splats.antialiased)
                photos[dataset.cameras[index].name] |= depth_scores(rendered, measured, view.valid)
            if on_render is not None:
                on_render(image, view)
    probed = evenly_spaced(dataset.test or dataset.train, _SOLIDITY_PHOTOS)
    return {
        **dict(_means({m.key: m.optional for m in metrics} | dict.fromkeys(DEPTH_KEYS, True), photos)),
        **({"depth_unscored": unscored} if unscored else {}),
        "solidity": solidity(
            gaussians, dataset, frame, (load_view(dataset, frame, i).to(device) for i in probed)
        ),
        "gaussians": len(splats.means),
        "sh_nonzero": int(np.count_nonzero(splats.shN)),
        "max_size": max(max(camera.width, camera.height) for camera in dataset.cameras),
        "held_out": len(photos.keys() & (unseen_photos(splats, dataset) or ())),
        "photos": photos,
    }


@torch.no_grad()
def display(gaussians: Mapping[str, Tensor], view: View, antialiased: bool = False) -> Tensor:
    """The image [H, W, 3] that a screen would show."""
    return draw(gaussians, view, antialiased=antialiased).image.clamp(0, 1)


@torch.no_grad()
def shown_of(region: RegionScore, gaussians: Mapping[str, Tensor], view: View) -> Tensor:
    """uint8 [H, W]: 255 where the Gaussians inside the region make up the whole pixel."""
    inside = region.inside(gaussians["means"]).float()[:, None]
    return (draw(gaussians, view, colors=inside).image[..., 0].clamp(0, 1) * 255).round().byte()


def _means(
    optional: Mapping[str, bool], photos: Mapping[str, Mapping[str, float]]
) -> Iterator[tuple[str, float | None]]:
    for key in optional:
        if values := [scores[key] for scores in photos.values() if key in scores]:
            yield key, fmean(values)
        elif not optional[key]:
            yield key, None
