"""Drawing the frames of a film."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from matplotlib import colormaps
from torch.nn.functional import normalize, one_hot

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.present.framing import Framing
from splat_densify.render.geometry import depths_of, normals, opaque_depth
from splat_densify.render.geometry.opaque import rotated
from splat_densify.train.config.background import Color
from splat_densify.train.frame import Frame, evenly_spaced
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import View, blank_view

_FRAMES_FOR_DEPTH_RANGE = 8
_SLOPE_WEIGHT = 0.05


@dataclass(frozen=True)
class Shot:
    """Where the camera goes, and what it takes in."""

    framing: Framing
    """It gives the middle and the size of the scene."""
    cameras: Sequence[Camera]
    background: Color | Literal["transparent"] | None = None
    """By default the one that the Gaussians were trained on, and black for depths."""


class Film:
    def __init__(self, splats: Splats, shot: Shot, device: torch.device) -> None:
        self.splats, self.shot, self._device = splats, shot, device
        self._frame = Frame(tuple((shot.framing.target + splats.offset).tolist()), shot.framing.distance, 1.0)
        self._gaussians = from_splats(splats, self._frame, device)

    def colors(self) -> Iterator[np.ndarray]:
        """uint8 [H, W, 3] for each frame, or [H, W, 4] if the background is transparent."""
        for view in map(self._view, self.shot.cameras):
            image, alpha, _ = draw(self._gaussians, view, antialiased=self.splats.antialiased)
            yield self._finished(image.cpu().numpy(), alpha[0].cpu().numpy(), self.splats.background)

    def depths(self) -> Iterator[np.ndarray]:
        """The same in false colour, from red for near to blue for far, on one scale."""
        samples = map(self._nearness, evenly_spaced(self.shot.cameras, _FRAMES_FOR_DEPTH_RANGE))
        solid = np.concatenate([nearness[alpha > 0.5][::7] for nearness, alpha in samples])
        far, near = np.quantile(solid, (0.01, 0.99)) if len(solid) else (0, 1)
        for nearness, alpha in map(self._nearness, self.shot.cameras):
            colors = colormaps["turbo"]((nearness - far) / max(near - far, 1e-3 * near))
            yield self._finished(colors[..., :3] * alpha[..., None], alpha[..., None], (0, 0, 0))

    def surfaces(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each frame's depth in the scene's unit, and its normals, in the terms of `render.geometry`.

        The slope of the depth is rough at the rim of every Gaussian, so it counts only where none is flat.
        """
        means, across = self._gaussians["means"], _short_axes(self._gaussians)
        for view in map(self._view, self.shot.cameras):
            K, viewmat = view.K[0], view.viewmat[0]
            turned, offsets = across @ viewmat[:3, :3].T, means @ viewmat[:3, :3].T + viewmat[:3, 3]
            facing = -turned * (turned * offsets).sum(1, keepdim=True).sign()
            blend, _, info = draw(self._gaussians, view, colors=facing, antialiased=self.splats.antialiased)
            depth = opaque_depth(self._gaussians, info, K, viewmat)
            blend = normalize(blend + _SLOPE_WEIGHT * normals(depth, K), dim=-1) * (depth > 0)[..., None]
            yield depth.cpu().numpy() * self._frame.unit, blend.cpu().numpy()

    def _finished(self, on_black: np.ndarray, alpha: np.ndarray, usual: Color) -> np.ndarray:
        background = self.shot.background or usual
        if isinstance(background, str):  # PNG and WebP hold colours that are not multiplied by their alpha.
            pixels = np.dstack([on_black / alpha.clip(1e-6), alpha])
        else:
            pixels = on_black + (1 - alpha) * (np.array(background, np.float32) / 255)
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8)

    def _nearness(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """The blended inverse depth, which a far backdrop cannot swamp, and the alpha; each [H, W]."""
        view = self._view(camera)
        values = 1 / depths_of(self._gaussians["means"], view.viewmat[0]).clamp(min=1e-6)[:, None]
        sums, alpha, _ = draw(self._gaussians, view, colors=values, antialiased=self.splats.antialiased)
        alpha = alpha[0, ..., 0].clamp(0, 1)
        return (sums[..., 0] / alpha.clamp(min=1e-6)).cpu().numpy(), alpha.cpu().numpy()

    def _view(self, camera: Camera) -> View:
        return blank_view(camera, self._frame).to(self._device)


def _short_axes(gaussians: dict[str, torch.Tensor]) -> torch.Tensor:
    """[N, 3]: each Gaussian's shortest axis, of length 1 for a flat disc and 0 for a ball or a needle."""
    (scales, order), quats = gaussians["scales"].sort(1), normalize(gaussians["quats"])
    flatness = 1 - (scales[:, :1] - scales[:, 1:2]).exp()
    return rotated(one_hot(order[:, 0], 3) * flatness, quats[:, :1], quats[:, 1:])
