"""Gaussians as tensors in the local frame: drawing them, and converting from and to `Splats`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splat_densify.data.splats.arrays import FAINTEST_LOGIT, Splats
from splat_densify.render import rasterization
from splat_densify.render.choosing import back_end_for, name_of
from splat_densify.render.in_view import Model, Picture, Shot
from splat_densify.train.config.background import Color
from splat_densify.train.frame import NEAR_PLANE, Frame
from splat_densify.train.views import View

# The `eps2d` of Mip-Splatting (Yu et al., 2024), with which Brush trains the models that it marks.
_ANTIALIASED_BLUR = 0.1


class Drawing(NamedTuple):
    image: Tensor
    """[H, W, 3], on the view's background."""
    alpha: Tensor
    """[1, H, W, 1]."""
    info: dict[str, Any]
    """What gsplat's `rasterization` tells a strategy."""


def draw(
    gaussians: Mapping[str, Tensor],
    view: View,
    *,
    sh_degree: int | None = None,
    colors: Tensor | None = None,
    absgrad: bool = False,
    antialiased: bool = False,
    depth: bool = False,
) -> Drawing:
    """Render one view, in classic mode unless `antialiased`.

    `gaussians` has gsplat's names, with log scales and plain opacity logits. `sh_degree` defaults to all
    that they have; `colors` [N, D] are drawn in place of their own, on zeros. With `depth`, the image has
    a fourth channel: the sum of blend weight * depth.
    """
    shading: Any = colors
    if colors is None:
        if sh_degree is None:
            sh_degree = math.isqrt(gaussians["shN"].shape[1] + 1) - 1
        shading = (gaussians["sh0"], gaussians["shN"]) if sh_degree else gaussians["sh0"]
    height, width = view.rgb.shape[:2]
    image, alpha, info = rasterization(
        gaussians["means"],
        gaussians["quats"],
        gaussians["scales"].exp(),
        gaussians["opacities"].sigmoid(),
        shading,
        view.viewmat,
        view.K,
        width,
        height,
        near_plane=NEAR_PLANE,
        sh_degree=sh_degree,
        packed=False,
        backgrounds=view.background if colors is None else None,
        render_mode="RGB+D" if depth else "RGB",
        absgrad=absgrad,
        rasterize_mode="antialiased" if antialiased else "classic",
        eps2d=_ANTIALIASED_BLUR if antialiased else view.blur,
    )
    return Drawing(image.squeeze(0), alpha, info)  # unlike image[0], squeeze copies nothing in backward


class TrainingDrawer:
    """Draws the model in training, on any device, at a cost that follows what the view shows."""

    def __init__(self, device: torch.device) -> None:
        self._back_end = back_end_for(device, training=True)

    @property
    def name(self) -> str:
        return name_of(self._back_end)

    def draw(
        self,
        params: Mapping[str, Tensor],
        grads: Mapping[str, Tensor],
        seen: Tensor,
        view: View,
        *,
        sh_degree: int,
        depth: bool,
        absgrad: bool,
    ) -> Picture:
        """The picture on the view's background. Its memory may serve the next one.

        Its backward pass gives `params` no gradient. It adds to `grads` and `seen`, as `Model` says.
        """
        height, width = view.rgb.shape[:2]
        shot = Shot(view.viewmat, view.K, width, height, NEAR_PLANE, view.blur, sh_degree, depth, absgrad)
        picture = self._back_end.draw(Model(params, grads, seen), shot)
        if view.background is None:
            return picture
        return picture._replace(image=picture.image + (1 - picture.alpha.squeeze(0)) * view.background)


def finite_rows(gaussians: Mapping[str, Tensor]) -> Tensor:
    """bool [N]: the Gaussians without a NaN or an infinity."""
    sums = [t.detach().reshape(len(t), t.shape[1:].numel()).sum(1) for t in gaussians.values()]
    return torch.stack(sums).isfinite().all(0)


def to_splats(gaussians: Mapping[str, Tensor], frame: Frame, background: Color | None = None) -> Splats:
    """A copy in COLMAP's frame, without the Gaussians that are invisible or not finite."""
    keep = finite_rows(gaussians)
    visible = keep & (gaussians["opacities"] >= FAINTEST_LOGIT)
    keep = visible if visible.any() else keep
    rows = {name: t.detach()[keep].cpu().numpy() for name, t in gaussians.items()}
    return Splats(
        means=frame.to_exported(rows["means"]),
        quats=rows["quats"] / np.linalg.norm(rows["quats"], axis=1, keepdims=True).clip(1e-12),
        log_scales=rows["scales"] + np.float32(math.log(frame.unit)),
        opacity_logits=rows["opacities"],
        sh0=rows["sh0"],
        shN=rows["shN"],
        offset=frame.offset,
        background=background or (0, 0, 0),
    )


def from_splats(splats: Splats, frame: Frame, device: torch.device) -> dict[str, Tensor]:
    arrays = {
        "means": frame.to_local(splats.means.astype(np.float64) + splats.offset),
        "scales": splats.log_scales - math.log(frame.unit),
        "quats": splats.quats,
        "opacities": splats.opacity_logits,
        "sh0": splats.sh0,
        "shN": splats.shN,
    }
    return {
        name: torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(device)
        for name, array in arrays.items()
    }
