"""What each `render_mode` blends, and how the blend becomes the images that `rasterization` returns."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Colors = Tensor | tuple[Tensor, Tensor]
RenderMode = Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"]
RasterizeMode = Literal["classic", "antialiased"]


def to_blend(colors: Callable[[], Tensor], depths: Tensor, render_mode: str) -> Tensor:
    """[C, N, D]: the colours, the depth or both. Colours are computed only if they are wanted."""
    if not render_mode.startswith("RGB"):
        return depths[..., None]
    return colors() if render_mode == "RGB" else torch.cat([colors(), depths[..., None]], -1)


def over_background(images: Tensor, alphas: Tensor, backgrounds: Tensor | None, render_mode: str) -> Tensor:
    """`backgrounds` [..., C, D] lie behind the colours. Nothing lies behind a depth."""
    if backgrounds is None or not render_mode.startswith("RGB"):
        return images
    behind = backgrounds if render_mode == "RGB" else torch.nn.functional.pad(backgrounds, (0, 1))
    return images + (1 - alphas) * behind[..., None, None, :]


def finish_depth(images: Tensor, alphas: Tensor, render_mode: str) -> Tensor:
    """Turn accumulated depth into expected depth where the mode asks for it."""
    if not render_mode.endswith("ED"):
        return images
    return torch.cat([images[..., :-1], images[..., -1:] / alphas.clamp(min=1e-10)], -1)
