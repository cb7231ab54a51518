"""The depth at which each ray of a rendering becomes opaque.

A mean of depths lies in the air at every outline, and in front of what haze veils. This one is on a Gaussian.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splat_densify.render.cpu.constants import MIN_ALPHA
from splat_densify.render.geometry.cameras import pixel_rays

_LIGHT = 0.5  # the transmittance at which a ray counts as stopped
_FLATTEST = 0.1  # A flatter Gaussian counts as this flat, or a ray that grazes it would run far along it.
_AT_ONCE = 2**23  # pairs of a pixel and a splat


@torch.no_grad()
def opaque_depth(gaussians: Mapping[str, Tensor], info: dict[str, Any], K: Tensor, viewmat: Tensor) -> Tensor:
    """[H, W]: the depth at which half of each ray's light is gone, and 0 where more than half gets through.

    `info` is from `rasterization` of `gaussians`, which have gsplat's names and log scales, by one camera.
    Within the Gaussian that stops it, the ray r from the eye ends where the density peaks, as in Gaussian
    Opacity Fields (Yu et al., 2024): at r' S^-1 m / r' S^-1 r, for the covariance S and the offset m.
    So a flat Gaussian is a slanted plane, and not a step.
    """
    if info["n_cameras"] != 1:
        raise ValueError(f"opaque_depth needs the rendering of one camera, not of {info['n_cameras']}")
    if K.device.type == "cpu":
        from splat_densify.render.geometry import numba_stopping

        splats = numba_stopping.stopping_splats(info, _LIGHT)
    else:
        splats = stopping_splats(info, _LIGHT)
    stopped = splats >= 0
    rows = splats[stopped] if info["gaussian_ids"] is None else info["gaussian_ids"][splats[stopped]]
    rays = pixel_rays(K, info["width"], info["height"])[stopped] @ viewmat[:3, :3]
    offsets = gaussians["means"][rows] + viewmat[:3, 3] @ viewmat[:3, :3]
    quats, log_scales = normalize(gaussians["quats"][rows]), gaussians["scales"][rows]
    stiffness = (log_scales.amin(1, keepdim=True) - log_scales).exp().clamp(min=_FLATTEST)
    rays, offsets = (rotated(vectors, quats[:, :1], -quats[:, 1:]) * stiffness for vectors in (rays, offsets))
    peaks = (rays * offsets).sum(1) / rays.square().sum(1)
    return K.new_zeros(splats.shape).masked_scatter_(stopped, peaks.nan_to_num(0.0).clamp(min=0))


def rotated(vectors: Tensor, w: Tensor, xyz: Tensor) -> Tensor:
    """[N, 3], each by its unit quaternion: `w` [N, 1] and `xyz` [N, 3]."""
    twice = 2 * torch.linalg.cross(xyz, vectors)
    return vectors + w * twice + torch.linalg.cross(xyz, twice)


def stopping_splats(info: dict[str, Any], light: float) -> Tensor:
    """long [H, W]: the splat behind which each pixel's transmittance first is `light` or less, or -1.

    It walks down the lists of all tiles at once, and drops a tile when all its pixels have their splat.
    """
    side, ids, (down, across) = (
        info["tile_size"],
        info["flatten_ids"].long(),
        info["isect_offsets"].shape[-2:],
    )
    means2d, conics = info["means2d"].reshape(-1, 2), info["conics"].reshape(-1, 3)
    opacities, starts = info["opacities"].reshape(-1), info["isect_offsets"].flatten().long()
    ends = torch.cat([starts[1:], starts.new_tensor([len(ids)])])
    tiles, pixels = (torch.arange(count, device=ids.device) for count in (down * across, side * side))
    x = (tiles % across * side)[:, None] + pixels % side + 0.5
    y = (tiles // across * side)[:, None] + pixels // side + 0.5
    left = ((x < info["width"]) & (y < info["height"])).to(opacities.dtype)
    found, done = torch.full_like(left, -1, dtype=torch.long), 0
    while len(tiles := tiles[(starts[tiles] + done < ends[tiles]) & (left[tiles] > light).any(1)]):
        count = min(max(_AT_ONCE // (len(tiles) * side * side), 1), 256)
        entries = starts[tiles, None] + torch.arange(done, done + count, device=ids.device)
        splats = ids[entries.clamp(max=len(ids) - 1)]
        (u, v), (a, b, c) = means2d[splats, :, None].unbind(2), conics[splats, :, None].unbind(2)
        dx, dy = x[tiles, None] - u, y[tiles, None] - v
        fall = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
        alphas = (opacities[splats] * (entries < ends[tiles, None]))[..., None] * (-fall).exp()
        behind = left[tiles, None] * (1 - alphas.where((fall >= 0) & (alphas >= MIN_ALPHA), 0.0)).cumprod(1)
        first = splats.gather(1, (behind > light).sum(1).clamp(max=count - 1))
        found[tiles] = first.where((left[tiles] > light) & (behind[:, -1] <= light), found[tiles])
        left[tiles], done = behind[:, -1], done + count
    picture = found.view(down, across, side, side).transpose(1, 2).reshape(down * side, across * side)
    return picture[: info["height"], : info["width"]]
