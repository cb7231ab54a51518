"""What each camera sees of the surface that is to be meshed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import maximum_filter, minimum_filter

from splat_densify.data.dataset import Camera
from splat_densify.data.splats import Splats
from splat_densify.render.geometry import opaque_depth, unproject
from splat_densify.train.frame import Frame
from splat_densify.train.model import draw, from_splats
from splat_densify.train.views import blank_view

_LONGER_SIDE = 640  # pixels, at most
_SOFT, _STEP = 7, 1.2  # the width of an outline in pixels, and the least ratio of depths across it


@dataclass(frozen=True)
class DepthMap:
    """In the local frame, on the host."""

    K: np.ndarray
    viewmat: np.ndarray
    depth: np.ndarray  # [H, W], 0 where the ray meets nothing
    colors: np.ndarray  # uint8 [H, W, 3]
    outline: np.ndarray  # bool [H, W]: where a colour may be blended with one from much nearer or farther

    def points(self) -> np.ndarray:
        """[H, W, 3]."""
        return unproject(*map(torch.from_numpy, (self.depth, self.K, self.viewmat))).numpy()

    @property
    def eye(self) -> np.ndarray:
        return -self.viewmat[:3, 3] @ self.viewmat[:3, :3]


def depth_maps(
    splats: Splats, cameras: Sequence[Camera], frame: Frame, device: torch.device
) -> Iterator[DepthMap]:
    gaussians = from_splats(splats, frame, device)
    for camera in cameras:
        view = blank_view(camera, frame, _LONGER_SIDE)
        K, viewmat, view = view.K[0].numpy(), view.viewmat[0].numpy(), view.to(device)
        image, alpha, info = draw(gaussians, view, antialiased=splats.antialiased)
        depth = opaque_depth(gaussians, info, view.K[0], view.viewmat[0])
        colors = (255 * image / alpha[0].clamp(min=1e-6)).clamp(0, 255).round().byte()
        depths = depth.cpu().numpy()
        outline = maximum_filter(depths, _SOFT) > _STEP * minimum_filter(depths, _SOFT)
        yield DepthMap(K, viewmat, depths, colors.cpu().numpy(), outline)
