"""The stages in order, with gsplat's return values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from splat_densify.render.channels import Colors, finish_images, to_blend
from splat_densify.render.cpu.arrays import as_array
from splat_densify.render.cpu.autograd import Blend, Frustum, Project
from splat_densify.render.cpu.constants import TILE
from splat_densify.render.cpu.raster import Raster
from splat_densify.render.cpu.tiles import bin_splats, packed_keys
from splat_densify.render.shading import shade


def _colors_by_camera(
    colors: Colors, sh_degree: int | None, means: Tensor, viewmats: Tensor, radii: Tensor
) -> Tensor:
    """[C, N, D] from any of the forms that `rasterization` takes."""
    if sh_degree is None:
        assert isinstance(colors, Tensor)
        return colors.expand(len(viewmats), -1, -1)
    # Backward joins the parts of a split once, where two slices would each be padded with zeros and added.
    sh0, shN = colors.split([1, colors.shape[-2] - 1], -2) if isinstance(colors, Tensor) else colors
    if sh0.dim() == 3:
        return shade(means, viewmats, sh0, shN, radii, sh_degree)
    cameras = zip(viewmats[:, None], sh0, shN, radii[:, None], strict=True)
    return torch.cat([shade(means, *camera, sh_degree) for camera in cameras])


def render(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Colors,
    viewmats: Tensor,
    Ks: Tensor,
    frustum: Frustum,
    *,
    sh_degree: int | None,
    packed: bool,
    backgrounds: Tensor | None,
    render_mode: str,
    absgrad: bool,
    sparse_grad: bool,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """`rasterization` for checked CPU tensors."""
    cameras, width, height = len(viewmats), frustum.width, frustum.height
    radii, means2d, depths, conics, compensations = Project.apply(
        means, quats, scales, viewmats, Ks, opacities, frustum, sparse_grad
    )
    opacities = opacities * compensations if frustum.antialiased else opacities.expand(cameras, -1)
    channels = to_blend(
        lambda: _colors_by_camera(colors, sh_degree, means, viewmats, radii), depths, render_mode
    )

    batch_ids = camera_ids = gaussian_ids = None
    first_splats = np.arange(cameras + 1) * len(means)
    if packed:
        camera_ids, gaussian_ids = (radii[..., 0] > 0).nonzero(as_tuple=True)
        batch_ids, rows = torch.zeros_like(camera_ids), camera_ids * len(means) + gaussian_ids
        first_splats = np.searchsorted(rows.numpy(), first_splats)
        radii, means2d, depths, conics, opacities, channels = (
            x.flatten(0, 1).index_select(0, rows)
            for x in (radii, means2d, depths, conics, opacities, channels)
        )

    flat = as_array(means2d).reshape(-1, 2), as_array(radii).reshape(-1, 2), as_array(depths).reshape(-1)
    tiles = bin_splats(*flat, first_splats, width, height)
    raster = Raster(tiles, cameras, width, height)
    images, alphas = Blend.apply(means2d, conics, opacities, channels, raster, absgrad)
    images = finish_images(images, alphas, backgrounds, render_mode)

    flatten_ids: Any = torch.from_numpy(tiles.splats)
    flatten_ids.raster = raster  # for `splat_weights`, without adding a key that gsplat does not have
    offsets = tiles.starts[:-1].astype(np.int32).reshape(cameras, tiles.down, tiles.across)
    info = {
        "batch_ids": batch_ids,
        "camera_ids": camera_ids,
        "gaussian_ids": gaussian_ids,
        "radii": radii,
        "means2d": means2d,
        "depths": depths,
        "conics": conics,
        "opacities": opacities,
        "tile_width": tiles.across,
        "tile_height": tiles.down,
        "tiles_per_gauss": torch.from_numpy(np.diff(tiles.firsts).reshape(depths.shape)),
        "isect_ids": torch.from_numpy(packed_keys(tiles, flat[2])),
        "flatten_ids": flatten_ids,
        "isect_offsets": torch.from_numpy(offsets),
        "width": width,
        "height": height,
        "tile_size": TILE,
        "n_batches": 1,
        "n_cameras": cameras,
    }
    return images, alphas, info


def splat_weights(info: dict[str, Any], maps: Tensor) -> Tensor:
    """For each splat of the render behind `info`, the sum over pixels of blend weight * map."""
    sums = info["flatten_ids"].raster.weighted_sums(as_array(maps))
    sums = sums[: info["depths"].numel()]  # a drawer pads its splats
    return torch.from_numpy(sums).reshape(*info["depths"].shape, maps.shape[-1])
