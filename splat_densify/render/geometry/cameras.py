"""Between pixels and points. All of it is differentiable, and none of it waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

_NEAREST = 1e-6  # A point that is no deeper is not in front of the camera.


class Landing(NamedTuple):
    """Where points [..., 3] lie in a photo."""

    pixels: Tensor  # [..., 2] as x and y. Behind the camera they are finite, and mean nothing
    depths: Tensor  # [...]

    def within(self, width: int, height: int) -> Tensor:
        """bool [...]: in front of the camera, and inside a photo of this size."""
        x, y = self.pixels.unbind(-1)
        return (self.depths > _NEAREST) & (x >= 0) & (x < width) & (y >= 0) & (y < height)


def depths_of(points: Tensor, viewmat: Tensor) -> Tensor:
    return points @ viewmat[2, :3] + viewmat[2, 3]


def pixel_rays(K: Tensor, width: int, height: int) -> Tensor:
    """[H, W, 3]: each pixel's point at a depth of 1, in the camera's axes."""
    x = (torch.arange(0.5, width, dtype=K.dtype, device=K.device) - K[0, 2]) / K[0, 0]
    y = (torch.arange(0.5, height, dtype=K.dtype, device=K.device) - K[1, 2]) / K[1, 1]
    return torch.stack(torch.broadcast_tensors(x, y[:, None], K.new_ones(())), -1)


def unproject(depth: Tensor, K: Tensor, viewmat: Tensor | None = None) -> Tensor:
    """[H, W, 3]: each pixel's point in the world, or without `viewmat` in the camera's axes."""
    points = pixel_rays(K, depth.shape[1], depth.shape[0]) * depth[..., None]
    return points if viewmat is None else (points - viewmat[:3, 3]) @ viewmat[:3, :3]


def project(points: Tensor, K: Tensor, viewmat: Tensor) -> Landing:
    projection = K @ viewmat[:3]
    scaled, depths = (points @ projection[:, :3].T + projection[:, 3]).split(2, -1)
    return Landing(scaled / depths.where(depths > _NEAREST, 1.0), depths.squeeze(-1))


def carry(depth: Tensor, K: Tensor, viewmat: Tensor, other_K: Tensor, other_viewmat: Tensor) -> Landing:
    """Where another camera has each pixel of `depth`. One of unknown depth is not `within` its photo."""
    pixels, depths = project(unproject(depth, K, viewmat), other_K, other_viewmat)
    return Landing(pixels, depths.where(depth > 0, 0.0))


def sample(image: Tensor, pixels: Tensor, *, nearest: bool = False) -> Tensor:
    """[..., D]: the floats `image` [H, W, D] at `pixels` [..., 2], with its border repeated outside.

    Take the `nearest` pixel of a depth map, whose holes and edges must not be blended.
    """
    height, width, channels = image.shape
    x, y = pixels.reshape(1, 1, -1, 2).unbind(-1)
    grid = torch.stack([x * (2 / width) - 1, y * (2 / height) - 1], -1)
    mode = "nearest" if nearest else "bilinear"
    values = grid_sample(image.permute(2, 0, 1)[None], grid, mode, "border", align_corners=False)
    return values[0, :, 0].T.reshape(*pixels.shape[:-1], channels)
