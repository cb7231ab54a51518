"""Which way a render takes on a GPU: through gsplat's stages one by one, or through its `rasterization`."""

from typing import Any, get_args

import torch
from torch import Tensor

from splat_densify.kernels.extension import load_extension
from splat_densify.kernels.upstream import gsplat
from splat_densify.render.channels import Colors, RasterizeMode, RenderMode, over_background
from splat_densify.render.checks import check_inputs
from splat_densify.render.cuda import pipeline
from splat_densify.render.finite import harmless
from splat_densify.render.shading import shade


def render_on_gpu(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Colors,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    special: dict[str, Any],
    *,
    sh_degree: int | None,
    packed: bool,
    backgrounds: Tensor | None,
    channel_chunk: int,
    **options: Any,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """`special` holds those of gsplat's rarer options that are set. Only `gsplat.rasterization` has them."""
    if means.is_cuda:
        load_extension()
    mode = options["render_mode"]
    ordinary = (
        means.is_cuda
        and not special
        and means.dim() == 2
        and means.dtype == torch.float32
        and sh_degree in (None, 0, 1, 2, 3)
        and mode in get_args(RenderMode)
        and options["rasterize_mode"] in get_args(RasterizeMode)
        and (
            not isinstance(colors, Tensor)
            or (colors.dtype == means.dtype and colors.shape[-1] < channel_chunk)
        )
    )
    if ordinary:
        tensors = means, quats, scales, opacities, colors, viewmats, Ks
        check_inputs(*tensors, sh_degree, backgrounds if mode.startswith("RGB") else None)
        if pipeline.STAGES_ARE_KNOWN and not packed:
            return pipeline.render(
                *tensors, width, height, sh_degree=sh_degree, backgrounds=backgrounds, **options
            )

    covars = special.get("covars")
    opacities, means, quats, scales, covars = harmless(opacities, means, quats, scales, covars)
    if not isinstance(colors, Tensor):
        if ordinary:
            colors, sh_degree = shade(means, viewmats, *colors, None, sh_degree), None
        else:
            colors = torch.cat(colors, -2) if sh_degree else colors[0]
    result = gsplat.rasterization(
        *(means, quats, scales, opacities, colors, viewmats, Ks, width, height),
        sh_degree=sh_degree,
        packed=packed,
        channel_chunk=channel_chunk,
        **options,
        **(special if covars is None else special | {"covars": covars}),
    )
    if special.get("distributed"):
        result[2]["distributed"] = True  # for `blend_weights`: gsplat does not record it
    if backgrounds is None:
        return result
    images, alphas, info = result  # gsplat 1.5 refuses backgrounds in a packed render, so they are added here
    return over_background(images, alphas, backgrounds, mode), alphas, info
