"""Drawing the frames of a film."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from matplotlib import colormaps

from splat_densify.data.run_cameras import centred_lens, posed
from splat_densify.data.splats import Splats
from splat_densify.present.camera_path import CameraPath
from splat_densify.present.framing import Framing
from splat_densify.train.config.background import Color
from splat_densify.train.frame import Frame, evenly_spaced
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import View

_FRAMES_FOR_DEPTH_RANGE = 8


@dataclass(frozen=True)
class Shot:
    """Where the camera goes, and what it takes in."""

    framing: Framing
    path: CameraPath
    width: int
    height: int
    background: Color | Literal["transparent"] | None = None
    """By default the one that the Gaussians were trained on, and black for depths."""


class Film:
    def __init__(self, splats: Splats, shot: Shot, device: torch.device) -> None:
        self._splats, self._shot, self._device = splats, shot, device
        self._frame = Frame(tuple((shot.framing.target + splats.offset).tolist()), shot.framing.distance, 1.0)
        self._gaussians = from_splats(splats, self._frame, device)

    def colors(self) -> Iterator[np.ndarray]:
        """uint8 [H, W, 3] for each frame, or [H, W, 4] if the background is transparent."""
        for index in range(len(self._shot.path.eyes)):
            image, alpha, _ = draw(self._gaussians, self._view(index), antialiased=self._splats.antialiased)
            yield self._finished(image.cpu().numpy(), alpha[0].cpu().numpy(), self._splats.background)

    def depths(self) -> Iterator[np.ndarray]:
        """The same in false colour, from red for near to blue for far, on one scale."""
        indices = range(len(self._shot.path.eyes))
        samples = map(self._nearness, evenly_spaced(indices, _FRAMES_FOR_DEPTH_RANGE))
        solid = np.concatenate([nearness[alpha > 0.5][::7] for nearness, alpha in samples])
        far, near = np.quantile(solid, (0.01, 0.99)) if len(solid) else (0, 1)
        for nearness, alpha in map(self._nearness, indices):
            colors = colormaps["turbo"]((nearness - far) / max(near - far, 1e-3 * near))
            yield self._finished(colors[..., :3] * alpha[..., None], alpha[..., None], (0, 0, 0))

    def _finished(self, on_black: np.ndarray, alpha: np.ndarray, usual: Color) -> np.ndarray:
        background = self._shot.background or usual
        if isinstance(background, str):  # PNG and WebP hold colours that are not multiplied by their alpha.
            pixels = np.dstack([on_black / alpha.clip(1e-6), alpha])
        else:
            pixels = on_black + (1 - alpha) * (np.array(background, np.float32) / 255)
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8)

    def _nearness(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The blended inverse depth, which a far backdrop cannot swamp, and the alpha; each [H, W]."""
        view = self._view(index)
        depths = self._gaussians["means"] @ view.viewmat[0, 2, :3] + view.viewmat[0, 2, 3]
        values = 1 / depths.clamp(min=1e-6)[:, None]
        sums, alpha, _ = draw(self._gaussians, view, colors=values, antialiased=self._splats.antialiased)
        alpha = alpha[0, ..., 0].clamp(0, 1)
        return (sums[..., 0] / alpha.clamp(min=1e-6)).cpu().numpy(), alpha.cpu().numpy()

    def _view(self, index: int) -> View:
        shot = self._shot
        eye = self._frame.to_local(shot.path.eyes[index] + self._splats.offset)
        focal = shot.height / 2 / shot.framing.half_height(shot.width / shot.height)
        matrices = posed(shot.path.rotations[index], eye), centred_lens(focal, focal, shot.width, shot.height)
        viewmat, K = (torch.tensor(matrix[None], dtype=torch.float32) for matrix in matrices)
        no_photo = torch.empty(shot.height, shot.width, 0)
        return View(viewmat, K, no_photo, None, None, None).to(self._device)
