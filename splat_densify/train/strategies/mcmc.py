"""gsplat's `MCMCStrategy` on any device: its two CUDA-only helpers, in plain torch.

The method is from Kheradmand et al., "3D Gaussian Splatting as Markov Chain Monte Carlo" (2024).
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splat_densify.kernels.upstream import mcmc, ops
from splat_densify.render.geometry.opaque import rotated

# The noise gate counts as shut below sigmoid(-14) < 1e-6, which float32 positions barely register.
_GATE_SHUT = 14


@contextmanager
def cpu_helpers() -> Iterator[None]:
    """Within this block, gsplat's `MCMCStrategy` runs on CPU tensors."""
    theirs = ops.compute_relocation, mcmc.inject_noise_to_position
    ops.compute_relocation, mcmc.inject_noise_to_position = relocation, inject_noise
    try:
        yield
    finally:
        ops.compute_relocation, mcmc.inject_noise_to_position = theirs


def relocation(
    opacities: Tensor, scales: Tensor, ratios: Tensor, binoms: Tensor, min_opacity: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Opacity and scales with which n = `ratios` copies of a Gaussian look like the one (equation 9).

        o' = 1 - (1 - o)^(1/n)        s' = s * o / sum_{k=1..n} C(n, k) (-1)^(k-1) o'^k / sqrt(k)

    The paper's double sum becomes this single one through sum_{i<n} C(i, k - 1) = C(n, k).
    gsplat 1.6 raises o' to `min_opacity` before it computes the scales.
    """
    most = len(binoms)
    n = ratios.clamp(1, most).double()[:, None]
    k = torch.arange(1, most + 1, dtype=torch.float64, device=opacities.device)
    old = opacities.double().clamp(1e-12, 1 - 1e-7)[:, None]
    new = (-torch.expm1(torch.log1p(-old) / n)).clamp_(min=min_opacity)
    terms = -torch.cumprod(-new * (n - k + 1) / k, dim=1) / k.sqrt()
    return new[:, 0].to(opacities.dtype), scales * (old / terms.sum(1, keepdim=True)).to(scales.dtype)


@torch.no_grad()
def inject_noise(
    params: Mapping[str, Tensor],
    optimizers: Any = None,
    state: Any = None,
    scaler: float | None = None,
    *,
    noise_scale: float | None = None,
    t: float = 0.005,
    k: float = 100.0,
) -> None:
    """Shake the faint Gaussians: mean += scaler * sigmoid(k (t - opacity)) * covariance @ noise.

    The arguments are gsplat's. Its release 1.6 adds `t` and `k`, and calls the scaler `noise_scale`.
    """
    scale = scaler if noise_scale is None else noise_scale
    if scale is None:
        raise TypeError("inject_noise() needs scaler or noise_scale")
    opacities = params["opacities"].sigmoid()
    rows = (opacities < (t + _GATE_SHUT / k if k > 0 else math.inf)).nonzero()[:, 0]
    gate = scale * torch.sigmoid(k * (t - opacities.index_select(0, rows)))
    noise = torch.randn(len(rows), 3, device=rows.device) * gate[:, None]
    quats, log_scales = params["quats"].index_select(0, rows), params["scales"].index_select(0, rows)
    params["means"].index_add_(0, rows, times_covariance(noise, quats, log_scales))


def times_covariance(vectors: Tensor, quats: Tensor, log_scales: Tensor) -> Tensor:
    """R S^2 R^T v for each row, without building a matrix."""
    quats = normalize(quats, dim=1)
    w, axis = quats[:, :1], quats[:, 1:]
    return rotated(rotated(vectors, w, -axis) * (2 * log_scales).exp(), w, axis)
