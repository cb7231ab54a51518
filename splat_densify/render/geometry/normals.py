"""The normals of a depth map."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from splat_densify.render.geometry.cameras import pixel_rays


def normals(depth: Tensor, K: Tensor) -> Tensor:
    """[H, W, 3]: unit normals in the camera's axes, facing it. `normals @ viewmat[:3, :3]` is in the world's.

    They are zero where the depth is unknown, or that of both neighbours in a row or a column. Inverse depth
    w is linear over a plane's image: w = -n . ray, where n is its normal over its distance.
    """
    known = depth > 0
    nearness = (1 / depth.where(known, 1.0)).where(known, torch.nan)
    across, down = _slope(nearness), _slope(nearness.T).T
    known = known & across.isfinite() & down.isfinite()
    x, y, w = (part.where(known, 0.0) for part in (across, down, nearness))
    x, y, rays = x * K[0, 0], y * K[1, 1], pixel_rays(K, depth.shape[1], depth.shape[0])
    return normalize(-torch.stack([x, y, w - x * rays[..., 0] - y * rays[..., 1]], -1), dim=-1, eps=1e-30)


def _slope(values: Tensor) -> Tensor:
    """Along each row, towards the neighbour that differs less, so that an outline bends neither side."""
    steps = pad(values.diff(dim=1), (1, 1), value=torch.nan).nan_to_num(torch.inf)
    before, after = steps[:, :-1], steps[:, 1:]
    return before.where(before.abs() < after.abs(), after)
