"""Spherical harmonics to colours: the torch reference, and the choice of a kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splat_densify.kernels.extension import gsplat_series, is_loaded
from splat_densify.kernels.paths import Function, Operation, trial_values
from splat_densify.render.basis import TERMS


def reference(
    means: Tensor, viewmats: Tensor, sh0: Tensor, shN: Tensor, radii: Tensor | None, degree: int
) -> Tensor:
    """Colours [C, N, 3]. Those whose `radii` are zero mean nothing; without `radii`, all are computed."""
    directions = means - torch.linalg.inv_ex(viewmats).inverse[:, None, :3, 3]
    seen = None if radii is None else torch.atleast_3d(radii > 0).all(-1)
    terms = (torch.cat([sh0, shN], 1) if degree else sh0).expand(len(viewmats), -1, -1, -1)
    if not (means.is_cuda and is_loaded()):  # nothing here is worth a build of gsplat
        directions = directions if seen is None else directions.where(seen[..., None], 1)
        used = (degree + 1) ** 2
        return ((_harmonics(directions)[..., :used, None] * terms[..., :used, :]).sum(-2) + 0.5).clamp_min(0)
    from splat_densify.kernels.upstream import gsplat

    if gsplat_series() < (1, 6):
        colors = gsplat.spherical_harmonics(degree, directions, terms, seen)
    else:
        # It takes positions and rigid cameras, which share their terms. To one camera at the origin, a
        # position is a direction.
        origin = torch.eye(4, dtype=means.dtype, device=means.device)[None]
        seen = None if seen is None else seen.reshape(1, -1)
        colors = gsplat.spherical_harmonics(
            degree, directions.flatten(0, 1), origin, terms.flatten(0, 1), seen
        )
        colors = colors.view(directions.shape)
    return (colors + 0.5).clamp_min(0)


def _harmonics(directions: Tensor) -> Tensor:
    x, y, z = torch.nn.functional.normalize(directions, dim=-1).unbind(-1)
    re, im = x * x - y * y, 2 * x * y
    planar = torch.ones_like(x), x, re, x * re - y * im, x * im + y * re, im, y  # by order: 0 to 3, -3 to -1
    return torch.stack([planar[int(m)] * (a + z * (b + z * (c + z * d))) for m, a, b, c, d in TERMS], -1)


def _trial(shade: Function, device: torch.device) -> Sequence[Tensor]:
    viewmats = torch.eye(4, dtype=torch.float32, device=device)[None]
    viewmats[:, :3] += 0.3 * trial_values(device, 3, 4)
    shapes = (71, 3), (71, 1, 3), (71, 15, 3)
    means, sh0, shN = (trial_values(device, *shape, phase=3).requires_grad_() for shape in shapes)
    seen = trial_values(device, 1, 71, 1) > -0.5
    colors = torch.where(seen, shade(means, viewmats, sh0, shN, seen.int().repeat(1, 1, 2), 3), 0)
    return colors, *torch.autograd.grad(colors, (means, sh0, shN), trial_values(device, 1, 71, 3, phase=1))


shade = Operation(
    "SH colour",
    reference,
    _trial,
    triton="splat_densify.render.cuda.harmonics:shade",
    numba="splat_densify.render.cpu.autograd:shade_on_cpu",
)
