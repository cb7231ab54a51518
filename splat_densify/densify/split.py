"""Where the two children of a split Gaussian go, and how large and opaque they are."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from splat_densify.kernels.upstream import normalized_quat_to_rotmat

CLASSIC_SHRINK = 1.6


class Shapes(NamedTuple):
    """The geometry of M Gaussians."""

    means: Tensor  # [M, 3]
    quats: Tensor  # [M, 4]
    log_scales: Tensor  # [M, 3]
    logits: Tensor  # [M], of the effective opacity


def split_long_axis(
    parents: Shapes, axes: int = 3, offset: float = 0.8, shrink: float = 0.6, fade: float = 0.85
) -> Shapes:
    """Children at +-`offset` of the longest scale, with that scale * `shrink`, opacity * `fade`.

    Only the first `axes` scales compete: a 2DGS surfel stores a third one that is never drawn or trained.
    """
    longest = parents.log_scales[:, :axes].argmax(1, keepdim=True)
    along = torch.zeros_like(parents.log_scales).scatter_(1, longest, 1.0)
    shift = _to_world(parents, along * offset)
    return _twins(
        parents,
        torch.cat([parents.means + shift, parents.means - shift]),
        parents.log_scales + along * math.log(shrink),
        torch.sigmoid(parents.logits).mul(fade).logit(eps=1e-7),
    )


def split_classic(
    parents: Shapes, generator: torch.Generator, revised_opacity: bool, axes: int = 3
) -> Shapes:
    """3DGS's split: both children are drawn from the parent's density, with all scales / 1.6."""
    scales = parents.log_scales
    noise = torch.randn((2, *scales.shape), generator=generator, device=scales.device, dtype=scales.dtype)
    noise[..., axes:] = 0
    logits = parents.logits
    return _twins(
        parents,
        torch.cat([parents.means + _to_world(parents, draw) for draw in noise]),
        scales - math.log(CLASSIC_SHRINK),
        revised(torch.sigmoid(logits)).logit(eps=1e-7) if revised_opacity else logits,
    )


def revised(opacity: Tensor) -> Tensor:
    """The opacity at which two layers cover as much as one did (Rota Bulo et al., arXiv:2404.06109)."""
    return 1 - (1 - opacity).sqrt()


def split_again(children: Shapes, extra: int, split: Callable[[Shapes], Shapes]) -> tuple[Shapes, list[int]]:
    """Gain `extra` rows by splitting the last rows over and over. Also returns how many each pass split."""
    passes = []
    while extra > 0:
        count = min(extra, len(children.means))
        halves = split(Shapes(*(field[-count:] for field in children)))
        children = Shapes(
            *(torch.cat([old[:-count], new]) for old, new in zip(children, halves, strict=True))
        )
        passes.append(count)
        extra -= count
    return children, passes


def _to_world(parents: Shapes, steps: Tensor) -> Tensor:
    """Offsets in units of each Gaussian's own scaled axes, as world vectors."""
    rotations = normalized_quat_to_rotmat(torch.nn.functional.normalize(parents.quats, dim=-1))
    local = steps * parents.log_scales.exp()
    return (rotations[..., : local.shape[1]] * local[:, None, :]).sum(-1)


def _twins(parents: Shapes, means: Tensor, log_scales: Tensor, logits: Tensor) -> Shapes:
    return Shapes(means, parents.quats.repeat(2, 1), log_scales.repeat(2, 1), logits.repeat(2))
