"""The loss between a rendered depth and a depth map, for any host."""

import torch
from torch import Tensor

from splat_densify.errors import InputError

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
