"""The ways in which a render is compared with its photo. To add one, write its function and list it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splat_densify.render import psnr, ssim
from splat_densify.train.views import View


class Metric(NamedTuple):
    """One score of each held-out photo. Its mean over the photos goes into metrics.json."""

    key: str
    measure: Callable[[Tensor, View], Tensor | None]
    """From a render [H, W, 3] and its view to a scalar, or to None if this photo has no such score."""
    optional: bool = False
    """If no photo has the score, its key is left out. Otherwise its mean is None."""


def has_pixels(mask: Tensor | None) -> bool:
    return mask is None or bool(mask.any())


def _corrected_psnr(image: Tensor, view: View) -> Tensor:
    """The PSNR under the affine map of colours that brings the image nearest to the photo."""
    pixels = torch.nn.functional.pad(image, (0, 1), value=1.0).double().flatten(0, 1)
    counted = pixels if view.valid is None else pixels * view.valid.reshape(-1, 1)
    own, joint = counted.T @ pixels, counted.T @ view.rgb.flatten(0, 1).double() / 255
    fit = np.linalg.lstsq(own.cpu().numpy(), joint.cpu().numpy(), rcond=1e-12)[0]
    fitted = (pixels @ pixels.new_tensor(fit)).view(image.shape).float().clamp(0, 1)
    return psnr(fitted, view.rgb, view.valid)


def _subject_psnr(image: Tensor, view: View) -> Tensor | None:
    """The PSNR of the pixels that are at least half white in the importance mask."""
    if view.importance is None:
        return None
    subject = view.importance >= 128
    if view.valid is not None:
        subject &= view.valid
    return psnr(image, view.rgb, subject) if has_pixels(subject) else None


METRICS = (
    Metric("psnr", lambda image, view: psnr(image, view.rgb, view.valid)),
    Metric("ssim", lambda image, view: ssim(image, view.rgb, view.valid)),
    Metric("psnr_corrected", _corrected_psnr),
    Metric("subject_psnr", _subject_psnr, optional=True),
)
"""What every evaluation measures. LPIPS needs a network, so it is added on request."""


def photo_scores(image: Tensor, view: View, metrics: Iterable[Metric] = METRICS) -> dict[str, float]:
    scores = {metric.key: metric.measure(image, view) for metric in metrics}
    return {key: float(score) for key, score in scores.items() if score is not None}
