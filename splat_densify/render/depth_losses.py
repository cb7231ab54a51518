"""Losses between a rendered depth and a depth map, for any host. They never wait for the device."""

import torch
from torch import Tensor

from splat_densify.errors import InputError

_LEAST_ALPHA = 0.05


def depth_loss(depth: Tensor, alpha: Tensor, measured: Tensor) -> Tensor:
    """The mean of log(1 + |depth / alpha / measured - 1|) + (1 - alpha) / 10, with 0 at unknown pixels.

    The logarithm keeps a wrong measurement from pulling harder than a right one. The second part closes the
    holes that a black background hides.

    Args:
        depth: The last channel of `render_mode="RGB+D"`: the sum of blend weight * depth.
        alpha: The rendering's alpha, with as many values.
        measured: [..., H, W], along the camera's axis and in the scene's unit. 0 or NaN means unknown.
    """
    depth, alpha, known = _aligned(depth, alpha, measured)
    errors = (depth / (alpha.clamp(min=_LEAST_ALPHA) * measured.where(known, 1.0)) - 1).abs()
    return ((errors.log1p() + 0.1 * (1 - alpha)) * known).mean()


def relative_depth_loss(depth: Tensor, alpha: Tensor, estimate: Tensor, inverse: bool = True) -> Tensor:
    """The like of `depth_loss` for a monocular network's map, whose scale and shift are unknown.

    Each map is given the mean and the mean deviation of its rendering, after Ranftl et al. (2020). Unlike a
    regression, that does not flatten a target which the rendering does not match yet.

    Args:
        estimate: [..., H, W]. 0 or NaN means unknown.
        inverse: Whether it is linear in 1 / depth, as with MiDaS and Depth Anything, or else in depth.
    """
    depth, alpha, known = _aligned(depth, alpha, estimate)
    known = known & (alpha > 0.5)
    own = depth.where(known, 1.0) / alpha.where(known, 1.0)
    own = 1 / own if inverse else own
    with torch.no_grad():
        shares = known / known.sum((-2, -1), keepdim=True).clamp(min=1)
        (middle, spread), (its_middle, its_spread) = (
            _moments(values.where(known, 1.0), shares) for values in (own, estimate)
        )
        target = middle + (estimate.where(known, 1.0) - its_middle) * spread / its_spread.clamp(min=1e-20)
    return (((own - target).abs() / middle.clamp(min=1e-20)).log1p() * known).mean()


def _moments(values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    middle = (values * shares).sum((-2, -1), keepdim=True)
    return middle, ((values - middle).abs() * shares).sum((-2, -1), keepdim=True)


def _aligned(depth: Tensor, alpha: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rendering in the shape of the map, and where that is known."""
    if not depth.squeeze().shape == alpha.squeeze().shape == target.squeeze().shape:
        shapes = ", ".join(str(list(values.shape)) for values in (depth, alpha, target))
        raise InputError(f"The depth, the alpha and the map must have the same pixels, but are {shapes}.")
    return depth.reshape(target.shape), alpha.reshape(target.shape), (target > 0) & (target < torch.inf)
