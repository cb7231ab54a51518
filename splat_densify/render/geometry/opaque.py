"""The depth at which each ray of a rendering becomes opaque.

A mean of all depths lies in the air at every outline, and in front of what haze veils.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splat_densify.render.geometry.cameras import pixel_rays
from splat_densify.render.geometry.stopping import find_stops

_THICKEST = 0.04  # of the depth. A mean that strays farther from the stopping Gaussian is of two surfaces.
_ALONE = 4  # the power of its share of the light, by which the stopping Gaussian's slope counts
_FLATTEST = 0.1  # A flatter Gaussian counts as this flat, or a ray that grazes it would run far along it.


@torch.no_grad()
def opaque_depth(gaussians: Mapping[str, Tensor], info: dict[str, Any], K: Tensor, viewmat: Tensor) -> Tensor:
    """[H, W]: the depth at which half of each ray's light is gone, and 0 where more than half gets through.

    `info` is from `rasterization` of `gaussians`, which have gsplat's names and log scales, by one camera.

    Training places a surface by blends of centres, so the Gaussians that take the middle 60% of the light
    are averaged, where they lie together. One that takes that light alone is the surface itself. There the
    ray r ends where its density peaks, as in Gaussian Opacity Fields (Yu et al., 2024): at
    r' S^-1 m / r' S^-1 r, for the covariance S and the offset m from the eye. So a flat one is not a step.
    """
    if info["n_cameras"] != 1:
        raise ValueError(f"opaque_depth needs the rendering of one camera, not of {info['n_cameras']}")
    if K.device.type == "cpu":
        from splat_densify.render.geometry import numba_stopping

        stops = numba_stopping.find_stops(info)
    else:
        stops = find_stops(info)
    stopped = stops.splats >= 0
    splats, own, taken, sums = (part[stopped] for part in stops)
    centres, means = info["depths"].flatten()[splats], sums / taken
    blended = means.where((means - centres).abs() < _THICKEST * centres, centres)

    rows = splats if info["gaussian_ids"] is None else info["gaussian_ids"][splats]
    rays = pixel_rays(K, info["width"], info["height"])[stopped] @ viewmat[:3, :3]
    offsets = gaussians["means"][rows] + viewmat[:3, 3] @ viewmat[:3, :3]
    quats, log_scales = normalize(gaussians["quats"][rows]), gaussians["scales"][rows]
    stiffness = (log_scales.amin(1, keepdim=True) - log_scales).exp().clamp(min=_FLATTEST)
    rays, offsets = (rotated(vectors, quats[:, :1], -quats[:, 1:]) * stiffness for vectors in (rays, offsets))
    peaks = (rays * offsets).sum(1) / rays.square().sum(1)
    depths = blended + (own / taken) ** _ALONE * (peaks - centres).nan_to_num(0.0)
    return K.new_zeros(stopped.shape).masked_scatter_(stopped, depths.clamp(min=0))


def rotated(vectors: Tensor, w: Tensor, xyz: Tensor) -> Tensor:
    """[N, 3], each by its unit quaternion: `w` [N, 1] and `xyz` [N, 3]."""
    twice = 2 * torch.linalg.cross(xyz, vectors)
    return vectors + w * twice + torch.linalg.cross(xyz, twice)
