"""Scores of Gaussians on held-out photos, as a viewer draws them: in their file's mode and background."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.dataset import Dataset
from splat_densify.data.splats import Splats
from splat_densify.render import psnr, ssim
from splat_densify.train.evaluation.solidity import solidity
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import View, load_view

_SOLIDITY_PHOTOS = 12


def evaluate(splats: Splats, dataset: Dataset, device: torch.device | str = "cpu") -> dict[str, Any]:
    """Means over the held-out photos, and each photo's own scores, ready for JSON.

    Pixels that a mask or the lens rules out do not count. `subject_psnr` is there when held-out photos have
    importance masks, and counts the pixels that are at least half white in them. `psnr_corrected`
    is the PSNR after an affine colour fit to each photo. Without a held-out photo, it, `psnr` and `ssim` are
    None.
    """
    device = torch.device(device)
    frame = frame_of(dataset)
    gaussians = from_splats(splats, frame, device)
    photos: dict[str, dict[str, float]] = {}
    for index in dataset.test:
        view = load_view(dataset, frame, index, splats.background).to(device)
        if has_pixels(view.valid):
            image = display(gaussians, view, splats.antialiased)
            photos[dataset.cameras[index].name] = photo_scores(image, view)
    means: dict[str, float | None] = dict.fromkeys(("psnr", "ssim", "psnr_corrected"))
    for key in (*means, "subject_psnr"):
        if values := [scores[key] for scores in photos.values() if key in scores]:
            means[key] = fmean(values)
    probed = evenly_spaced(dataset.test or dataset.train, _SOLIDITY_PHOTOS)
    return {
        **means,
        "solidity": solidity(
            gaussians, dataset, frame, (load_view(dataset, frame, i).to(device) for i in probed)
        ),
        "gaussians": len(splats.means),
        "sh_nonzero": int(np.count_nonzero(splats.shN)),
        "max_size": max(max(camera.width, camera.height) for camera in dataset.cameras),
        "held_out": len(photos),
        "photos": photos,
    }


@torch.no_grad()
def display(gaussians: Mapping[str, Tensor], view: View, antialiased: bool = False) -> Tensor:
    """The image [H, W, 3] that a screen would show."""
    return draw(gaussians, view, antialiased=antialiased).image.clamp(0, 1)


def has_pixels(mask: Tensor | None) -> bool:
    return mask is None or bool(mask.any())


def photo_scores(image: Tensor, view: View) -> dict[str, float]:
    scores = {
        "psnr": float(psnr(image, view.rgb, view.valid)),
        "ssim": float(ssim(image, view.rgb, view.valid)),
        "psnr_corrected": float(psnr(_colors_fitted(image, view), view.rgb, view.valid)),
    }
    if view.importance is not None:
        subject = view.importance >= 128
        if view.valid is not None:
            subject &= view.valid
        if has_pixels(subject):
            scores["subject_psnr"] = float(psnr(image, view.rgb, subject))
    return scores


def _colors_fitted(image: Tensor, view: View) -> Tensor:
    """The image under the affine map of colours that brings it nearest to the photo."""
    pixels = torch.nn.functional.pad(image, (0, 1), value=1.0).double().flatten(0, 1)
    counted = pixels if view.valid is None else pixels * view.valid.reshape(-1, 1)
    own, joint = counted.T @ pixels, counted.T @ view.rgb.flatten(0, 1).double() / 255
    fit = np.linalg.lstsq(own.cpu().numpy(), joint.cpu().numpy(), rcond=1e-12)[0]
    return (pixels @ pixels.new_tensor(fit)).view(image.shape).float().clamp(0, 1)
