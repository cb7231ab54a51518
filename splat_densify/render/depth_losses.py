"""Losses on a rendered depth, for any host."""

import torch
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.render.flatness import flatness

_LEAST_ALPHA = 0.05
_KNEE = 0.1  # the relative error at which a pixel's pull has halved


def depth_loss(depth: Tensor, alpha: Tensor, measured: Tensor) -> Tensor:
    """The mean of (log(1 + 10 e) + 1 - alpha) / 10, where e = abs(depth / alpha / measured - 1).

    The logarithm lets a wrong measurement pull less than a right one, and the alpha closes the holes that a
    black background hides. An unknown pixel counts as 0. It never waits for the device.

    Args:
        depth: The last channel of `render_mode="RGB+D"`: the sum of blend weight * depth.
        alpha: The rendering's alpha, of the same pixels.
        measured: [..., H, W], along the camera's axis and in the scene's unit. 0 or NaN means unknown.
    """
    if not depth.squeeze().shape == alpha.squeeze().shape == measured.squeeze().shape:
        shapes = ", ".join(str(list(values.shape)) for values in (depth, alpha, measured))
        raise InputError(f"The depth, the alpha and the map must have the same pixels, but are {shapes}.")
    depth, alpha = depth.reshape(measured.shape), alpha.reshape(measured.shape)
    known = (measured > 0) & (measured < torch.inf)
    errors = (depth / (alpha.clamp(min=_LEAST_ALPHA) * measured.where(known, 1.0)) - 1).abs()
    return _KNEE * (((errors / _KNEE).log1p() + 1 - alpha) * known).mean()


def flatness_loss(
    depth: Tensor, alpha: Tensor, photo: Tensor, valid: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """How much the rendered surface bends where the photo is plain. It never waits for the device.

    The picture is averaged into cells, about 96 along its longer side. Every three cells in a row or column,
    a 24th of that side apart, with inverse depths a, b and c, cost exp(-10 s) log(1 + 10 e) / 10. There
    e is the excess of 4 abs(a - 2 b + c) / (a + 2 b + c) over 0.04, and s is the sum of the two steps in
    brightness. The costs are summed and divided by the number of cells. Cells that are masked or nearly empty
    play no part. The divisor has no gradient, so what stays bent is pushed away from the camera.

    Args:
        depth: The last channel of `render_mode="RGB+D"` for one camera: the sum of blend weight * depth.
        alpha: The rendering's alpha, of the same pixels.
        photo: [H, W, 3], as uint8 or as floats from 0 to 1.
        valid: bool [H, W], False where the photo is to be ignored.
        weights: A map [h, w] of any size that spans the photo. It multiplies the costs.
    """
    size, maps = photo.shape[:2], [depth, alpha] if valid is None else [depth, alpha, valid]
    sides = [side for side in size if side != 1]
    if photo.shape[2:] != (3,) or any([side for side in m.shape if side != 1] != sides for m in maps):
        shapes = ", ".join(str(list(values.shape)) for values in maps)
        raise InputError(
            f"The photo must be [H, W, 3], with the pixels of {shapes}, not {list(photo.shape)}."
        )
    weights = depth.new_ones(1, 1) if weights is None else weights.detach().to(depth)
    if weights.dim() != 2 or not weights.numel():
        raise InputError(f"weights must be a map [h, w], not {list(weights.shape)}.")
    rgb = photo if photo.dtype == torch.uint8 else (photo.detach().clamp(0, 1) * 255).round().byte()
    shown = None if valid is None else valid.bool().reshape(size)
    return flatness(depth.reshape(size), alpha.reshape(size), rgb, shown, weights)
