"""A few pictures of the result, for the report."""

from collections.abc import Mapping

import numpy as np
import torch

from splat_densify.data.depth import DepthMaps
from splat_densify.train.evaluation import display, has_pixels, photo_scores
from splat_densify.train.evaluation.shape import rendered_depth
from splat_densify.train.events import Preview
from splat_densify.train.frame import evenly_spaced
from splat_densify.train.model import draw
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import View

_PREVIEWS = 4
_LEAST_ALPHA = 0.05


@torch.no_grad()
def previews(
    trainer: Trainer, scores: Mapping[str, Mapping[str, float]], maps: DepthMaps
) -> tuple[Preview, ...]:
    """The two worst held-out photos by `scores`, the median and the best; or else training photos."""
    dataset = trainer.dataset
    psnrs = {i: scores[name]["psnr"] for i in dataset.test if (name := dataset.cameras[i].name) in scores}
    indices = sorted(psnrs, key=psnrs.__getitem__) or evenly_spaced(dataset.train, _PREVIEWS)
    if len(indices) > _PREVIEWS:
        indices = [*indices[:2], indices[len(indices) // 2], indices[-1]]
    views = {index: trainer.view(index) for index in indices}
    return tuple(
        _preview(trainer, index, view, maps) for index, view in views.items() if has_pixels(view.valid)
    )


def _preview(trainer: Trainer, index: int, view: View, maps: DepthMaps) -> Preview:
    gaussians = trainer.gaussians()
    image = display(gaussians, view)
    scores, photo = photo_scores(image, view), trainer.dataset.photo(index)
    score = threshold = None
    if (record := trainer.densifier.state.get("last_round")) is not None:
        values = torch.stack([record["score"], record["threshold"]], 1).to(trainer.device)
        sums, alpha, _ = draw(gaussians, view, colors=values)
        means = torch.where(alpha[0] > _LEAST_ALPHA, sums / alpha[0], torch.nan).cpu().numpy()
        score, threshold = means[..., 0], means[..., 1]
    return Preview(
        camera=index,
        name=trainer.dataset.cameras[index].name,
        photo=view.rgb.cpu().numpy(),  # in front of the background, if it has alpha
        render=(image * 255).round().byte().cpu().numpy(),
        valid=photo.valid,
        psnr=scores["psnr"],
        ssim=scores["ssim"],
        score=score,
        threshold=threshold,
        depth=_known(rendered_depth(gaussians, view).cpu().numpy() * trainer.frame.unit),
        measured=_known(maps.shown(trainer.dataset, index)) if index in maps.files else None,
    )


def _known(depth: np.ndarray) -> np.ndarray:
    return np.where(depth > 0, depth, np.nan)
