"""Checking what goes into our kernels, which trust every shape."""

from functools import partial
from typing import get_args

import torch
from torch import Tensor

from splat_densify.render.back_end import Options, Scene
from splat_densify.render.channels import RasterizeMode, RenderMode


def _check(device: torch.device, name: str, tensor: Tensor, *shapes: tuple[int | str, ...]) -> None:
    """A letter in a shape stands for any size."""
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but means is on {device}")
    if tensor.dtype != torch.float32:
        raise ValueError(f"{name} must be float32, not {tensor.dtype}")
    actual = tensor.shape
    for shape in shapes:
        if actual == shape or (
            len(actual) == len(shape)
            and all(isinstance(want, str) or want == have for want, have in zip(shape, actual, strict=True))
        ):
            return
    wanted = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
    raise ValueError(f"{name} must have shape {wanted}, not {list(actual)}")


def is_ordinary(scene: Scene, options: Options) -> bool:
    """Whether our checks and our kernels for a GPU know this render."""
    means, colors = scene.means, scene.colors
    return (
        not options.rare
        and means.dim() == 2
        and means.dtype == torch.float32
        and options.sh_degree in (None, 0, 1, 2, 3)
        and options.render_mode in get_args(RenderMode)
        and options.rasterize_mode in get_args(RasterizeMode)
        and (
            not isinstance(colors, Tensor)
            or (colors.dtype == means.dtype and colors.shape[-1] < options.channel_chunk)
        )
    )


def check_inputs(scene: Scene, options: Options) -> None:
    (means, quats, scales, opacities, colors, viewmats, Ks, _, _), sh_degree = scene, options.sh_degree
    if means.dim() > 2:
        raise NotImplementedError("the CPU rasterizer does not support batch dimensions before [N, 3]")
    if scene.width < 1 or scene.height < 1:
        raise ValueError(f"width and height must be positive, not {scene.width} and {scene.height}")
    check = partial(_check, means.device)
    check("means", means, ("N", 3))
    check("viewmats", viewmats, ("C", 4, 4))
    n, c = means.shape[0], viewmats.shape[0]
    if c == 0:
        raise ValueError("viewmats holds no camera")
    check("quats", quats, (n, 4))
    check("scales", scales, (n, 3))
    check("opacities", opacities, (n,))
    check("Ks", Ks, (c, 3, 3))

    channels, terms = 3, 0
    if not isinstance(colors, Tensor):
        check("sh0", colors[0], (n, 1, 3))
        check("shN", colors[1], (n, "K", 3))
        terms = 1 + colors[1].shape[1]
    elif sh_degree is None:
        check("colors", colors, (n, "D"), (c, n, "D"))
        channels = colors.shape[-1]
        if channels == 0:
            raise ValueError("colors has no channel")
    else:
        check("colors", colors, (n, "K", 3), (c, n, "K", 3))
        terms = colors.shape[-2]
    if sh_degree is not None:
        if sh_degree not in range(4):
            raise NotImplementedError(f"the CPU rasterizer supports sh_degree 0 to 3, not {sh_degree}")
        if terms < (sh_degree + 1) ** 2:
            raise ValueError(f"sh_degree={sh_degree} needs {(sh_degree + 1) ** 2} coefficients, not {terms}")
    if options.backgrounds is not None and options.render_mode.startswith("RGB"):
        check("backgrounds", options.backgrounds, (c, channels))
