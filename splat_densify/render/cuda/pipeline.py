"""gsplat's stages in order, with its return values. Between them, our kernels cull and shade."""

import math
from typing import Any

from torch import Tensor

from splat_densify.kernels.extension import gsplat_series
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.channels import Colors, finish_images, to_blend
from splat_densify.render.finite import cull
from splat_densify.render.shading import shade, shade_joined

STAGES_ARE_KNOWN = gsplat_series() in ((1, 4), (1, 5))  # their arguments change from release to release
BATCHED = gsplat_series() != (1, 4)


def _colors_by_camera(
    colors: Colors, sh_degree: int | None, means: Tensor, viewmats: Tensor, radii: Tensor
) -> Tensor:
    if not isinstance(colors, Tensor):
        return shade(means, viewmats, *colors, radii, sh_degree)
    if sh_degree is None:
        return colors.expand(len(viewmats), -1, -1)
    return shade_joined(means, viewmats, colors, radii, sh_degree)


def render(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Colors,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    *,
    sh_degree: int | None,
    tile_size: int,
    backgrounds: Tensor | None,
    render_mode: str,
    absgrad: bool,
    rasterize_mode: str,
    **projection: float,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """`rasterization` for checked CUDA tensors, unpacked."""
    cameras, across, down = len(viewmats), math.ceil(width / tile_size), math.ceil(height / tile_size)
    radii, means2d, depths, conics, compensations = gsplat.fully_fused_projection(
        *(means, None, quats, scales, viewmats, Ks, width, height),
        calc_compensations=rasterize_mode == "antialiased",
        **projection,
        **({"opacities": opacities} if BATCHED else {}),
    )
    # With one camera, `unsqueeze` spares the backward pass a sum.
    opacities = opacities.unsqueeze(0) if cameras == 1 else opacities.expand(cameras, -1)
    if compensations is not None:
        opacities = opacities * compensations
    cull(radii, means2d, conics, opacities)
    channels = to_blend(
        lambda: _colors_by_camera(colors, sh_degree, means, viewmats, radii), depths, render_mode
    )

    tiles_per_gauss, isect_ids, flatten_ids = gsplat.isect_tiles(
        means2d, radii, depths, tile_size, across, down
    )
    offsets = gsplat.isect_offset_encode(isect_ids, cameras, across, down)
    images, alphas = gsplat.rasterize_to_pixels(
        means2d, conics, channels, opacities, width, height, tile_size, offsets, flatten_ids, absgrad=absgrad
    )
    info = {
        **({"batch_ids": None, "n_batches": 1} if BATCHED else {}),
        "camera_ids": None,
        "gaussian_ids": None,
        "radii": radii,
        "means2d": means2d,
        "depths": depths,
        "conics": conics,
        "opacities": opacities,
        "tile_width": across,
        "tile_height": down,
        "tiles_per_gauss": tiles_per_gauss,
        "isect_ids": isect_ids,
        "flatten_ids": flatten_ids,
        "isect_offsets": offsets,
        "width": width,
        "height": height,
        "tile_size": tile_size,
        "n_cameras": cameras,
    }
    return finish_images(images, alphas, backgrounds, render_mode), alphas, info
