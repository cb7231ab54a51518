"""Inputs for the fused operations, as float32 on the CPU."""

import torch
from torch.utils._pytree import tree_map_only

from splat_densify.densify.evidence.view_sums import Evidence
from splat_densify.optim.rmsprop.anchor import Anchor
from splat_densify.optim.rmsprop.own_axes import Axes
from tests.optim.gaussians import noise

RMSPROP = {"lr": 0.01, "alpha": 0.999, "eps": 1e-15, "weight_decay": 0.0, "momentum": 0.0}
RMSPROP |= {"centered": False, "warmup": 0.0, "drift": 0.0, "drift_alpha": 0.9}


def moved(inputs, device="cpu", dtype=torch.float32, strided=False):
    """A copy of every tensor in `inputs`. A strided one has gaps between its values."""

    def move(tensor):
        copy = tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)
        return torch.stack([copy, copy], -1)[..., 0] if strided else copy

    return tree_map_only(torch.Tensor, move, inputs)


def rmsprop(shape, **options):
    """A third of the rows have no gradient, and ages run from newborn to very old."""
    param, grad, mean, buffer, spread = (noise(*shape, seed=seed) for seed in range(5))
    grad *= noise(*shape[:1], *[1] * (len(shape) - 1), seed=6) > -0.4
    state = {"square_avg": mean**2 + spread.abs() + 0.1, "grad_avg": mean, "momentum_buffer": buffer}
    state["drift"] = noise(*shape, seed=9) / 100
    state["age"] = (noise(*shape[:1], seed=5) * 4).exp().floor()
    return param, grad, state, RMSPROP | options


def own_axes(count, drift=2.5):
    """Scales on both sides of the bounds, and one rotation that is all zeros."""
    quats = noise(count, 4, seed=7) * (torch.arange(count) != 5)[:, None]
    axes = Axes(quats, noise(count, 3, seed=8) * 5, torch.tensor(-1.0), 0.5)
    return *rmsprop((count, 3), warmup=0.4, drift=drift), axes


def bounded_axes(count, drift=2.5):
    """About half of the steps are longer than their bound."""
    means, grad, state, group, axes = own_axes(count, drift)
    return means, grad, state, group | {"max_step": 0.002}, axes


def own_turns(count, drift=2.5):
    return *rmsprop((count, 4), warmup=0.4, drift=drift, lr=0.1), noise(count, 3, seed=8)


def anchored(count, bands=15):
    """Half of the rows are newborn to the anchor, and some of those have no gradient."""
    shN, grad, state, group = rmsprop((count, bands, 3), warmup=0.4)
    old = torch.arange(count) % 2
    state["anchor_slopes"] = noise(count, bands, seed=7).clamp(-3, 3) * old[:, None]
    state["anchor_weight"] = noise(count, seed=8).abs() * old
    seen = grad.abs().amax((1, 2), keepdim=True) > 0
    return shN, grad, state, group, Anchor(noise(count, 1, 3, seed=10), noise(count, 1, 3, seed=11) * seen)


def pictures(height, width, masked=False, eight_bit=True):
    photo = (noise(height, width, 3).sigmoid() * 255).to(torch.uint8)
    render = photo / 255 + 0.2 * noise(height, width, 3, seed=1)
    return (
        render,
        photo if eight_bit else photo / 255,
        noise(height, width, seed=2) > -0.5 if masked else None,
        0.3,
        0.4,
    )


def harmonics(count, cameras=1, stored=15, radii=(2,)):
    """The cameras are sheared and scaled, which the eye's position has to allow for."""
    viewmats = torch.eye(4).repeat(cameras, 1, 1)
    viewmats[:, :3] += 0.25 * noise(cameras, 3, 4, seed=4)
    sizes = None if radii is None else (noise(cameras, count, 1, seed=3) > -0.3).int() * 3
    if radii is not None:
        sizes = sizes.repeat(1, 1, 2) if radii else sizes[..., 0]
    return noise(count, 3) * 3, viewmats, noise(count, 1, 3, seed=1), noise(count, stored, 3, seed=2), sizes


def views(count, cameras=1, packed=False, radii=(2,), by_opacity=True, sensitivity=True, largest=True):
    gradient = noise(cameras, count, 2) * 1e-5
    sizes = (noise(cameras, count, *radii, seed=1) * 9 + 6).clamp(min=0).int()
    tensors = [gradient, sizes, noise(cameras, count, seed=2).sigmoid(), noise(cameras, count, seed=3)]
    ids = None
    if packed:
        camera_ids, ids = (noise(cameras, count, seed=4) > -0.5).nonzero(as_tuple=True)
        tensors = [tensor[camera_ids, ids] for tensor in tensors]
    gradient, sizes, *opacities = tensors
    opacities = opacities if by_opacity else (None, None)
    scales = {"count": 1, "grad2d": 1e-3, "grad2d_fourth": 100, "sensitivity": 1 if by_opacity else 1e-6}
    scales |= {"radii": 0.2} if largest else {}
    state = {name: noise(count, seed=5).abs() * scale for name, scale in scales.items()}
    return gradient, Evidence(ids, sizes, *opacities, 45, 37, cameras, 4.0, sensitivity), state
