"""The training loss and the image metrics.

Each takes a float `render` [H, W, 3] from 0 to 1, a `photo` of that shape (uint8, or float from 0 to 1) and
optionally `valid` [H, W]. A pixel that is not valid counts as lying outside the picture: it is black in both
images under SSIM's window, as the border is, and is left out of every mean.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.render.window import C1, C2, RADIUS, WINDOW


def _check(render: Tensor, photo: Tensor, valid: Tensor | None) -> None:
    if render.dim() != 3 or render.shape[2] != 3 or photo.shape != render.shape or not render.numel():
        raise ValueError(
            f"render and photo must both be [H, W, 3], not {list(render.shape)} and {list(photo.shape)}"
        )
    if valid is not None and (valid.shape != render.shape[:2] or valid.dtype != torch.bool):
        raise ValueError(
            f"valid must be bool {list(render.shape[:2])}, not {valid.dtype} {list(valid.shape)}"
        )
    for name, tensor in ("photo", photo), ("valid", valid):
        if tensor is not None and tensor.device != render.device:
            raise ValueError(f"{name} is on {tensor.device}, but render is on {render.device}")


def _as_floats(render: Tensor, photo: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
    photo = photo.to(render.dtype) / 255 if photo.dtype == torch.uint8 else photo.to(render.dtype)
    if valid is None:
        return render, photo
    return torch.where(valid[..., None], render, 0), torch.where(valid[..., None], photo, 0)


def _mean(values: Tensor, valid: Tensor | None) -> Tensor:
    return (
        values.mean() if valid is None else (values * valid[..., None]).sum() / (3 * valid.sum()).clamp(min=1)
    )


@cache
def _windows(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Along a row, and down a column."""
    with torch.inference_mode(False):
        window = torch.tensor(WINDOW, device=device, dtype=dtype).repeat(12)
        return window.view(12, 1, 1, -1), window.view(12, 1, -1, 1)


def _mean_ssim(x: Tensor, y: Tensor, valid: Tensor | None) -> Tensor:
    """By two one-dimensional convolutions."""
    x, y = x.permute(2, 0, 1)[None], y.permute(2, 0, 1)[None]
    along, down = _windows(x.device, x.dtype)
    # A variance is a small difference of large means, which TF32 or half precision would lose. With planes
    # that are contiguous, torch convolves in its own float32 kernel; channels-last ones would go to cuDNN.
    moments = torch.cat([x, y, x * x + y * y, x * y], 1).contiguous()
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
        moments = conv2d(moments, along, padding=(0, RADIUS), groups=12)
        mx, my, squares, product = conv2d(moments, down, padding=(RADIUS, 0), groups=12)[0].split(3)
    power = mx * mx + my * my
    similarity = (2 * mx * my + C1) * (2 * (product - mx * my) + C2) / ((power + C1) * (squares - power + C2))
    return _mean(similarity.permute(1, 2, 0), valid)


def reference(
    render: Tensor, photo: Tensor, valid: Tensor | None, ssim_weight: float, slope_weight: float = 0.0
) -> Tensor:
    x, y = _as_floats(render, photo, valid)
    loss = (1 - ssim_weight) * _mean((x - y).abs(), valid) + ssim_weight * (1 - _mean_ssim(x, y, valid))
    if not slope_weight:
        return loss
    error = pad(x - y, (0, 0, 0, 1, 0, 1))
    return loss + slope_weight * _mean(error[:, :-1].diff(dim=0).abs() + error[:-1].diff(dim=1).abs(), valid)


def _trial(loss: Function, device: torch.device) -> Sequence[Tensor]:
    """A masked picture of more than one patch each way."""
    photo = (trial_values(device, 19, 47, 3) * 127 + 128).to(torch.uint8)
    render = (photo / 255 + 0.2 * trial_values(device, 19, 47, 3, phase=1)).float().requires_grad_()
    value = loss(render, photo, trial_values(device, 19, 47, phase=2) > -0.8, 0.5, 0.3)
    return value, *torch.autograd.grad(value, render)


l1_and_ssim = Operation(
    "L1 + SSIM",
    reference,
    _trial,
    triton="splat_densify.render.cuda.loss:photometric_loss",
    numba="splat_densify.render.cpu.loss:photometric_loss",
)


def photometric_loss(
    render: Tensor,
    photo: Tensor,
    valid: Tensor | None = None,
    ssim_weight: float = 0.2,
    slope_weight: float = 0.0,
) -> Tensor:
    """(1 - ssim_weight) * L1 + ssim_weight * (1 - SSIM). For float32 it runs in fused kernels.

    `slope_weight` adds the L1 between the two pictures' slopes, from each pixel to its right and down.
    """
    _check(render, photo, valid)
    return l1_and_ssim(render, photo, valid, ssim_weight, slope_weight)


def ssim(render: Tensor, photo: Tensor, valid: Tensor | None = None) -> Tensor:
    """Mean structural similarity under an 11 x 11 Gaussian window, padded with zeros as in 3DGS."""
    return 1 - photometric_loss(render, photo, valid, ssim_weight=1.0)


def psnr(render: Tensor, photo: Tensor, valid: Tensor | None = None) -> Tensor:
    """Peak signal-to-noise ratio in dB, at most 100."""
    _check(render, photo, valid)
    x, y = _as_floats(render, photo, valid)
    return -10 * _mean((x - y).square(), valid).clamp(min=1e-10).log10()
