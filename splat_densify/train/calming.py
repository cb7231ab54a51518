"""Calming the colours of directions that no photo saw, where harmonics are free to be garish.

Each Gaussian gets the smoothest harmonics that show the cameras nearly what they saw of it before. That is a
ridge regression, which needs the mean of every product of two harmonics over those cameras. On the sphere,
the 256 products of degree 3 are sums of 49 monomials, so only these are kept, however many photos there are.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from splat_densify.color import SH_C0
from splat_densify.data.dataset import Camera
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.render import blend_weights
from splat_densify.train.frame import Frame
from splat_densify.train.model import draw
from splat_densify.train.views import blank_view

# A coefficient of degree l has the ridge _RIDGE * (_FLOOR + (l (l + 1) / 2)^2) / its number of photos.
# Without the floor, degree 1 would take over from the others and be more garish than they on the far side.
_RIDGE, _FLOOR = 1e-3, 5.0
_MOST_PHOTOS = 40  # With more, the ridge would sink into the rounding of the sums.
_LEAST_WEIGHT = 0.05  # pixels' worth. The colours of a Gaussian that the cameras saw less of stay as they are
_SIDE = 400  # pixels
_BLOCK = 8192


@torch.no_grad()
def calm_colors(gaussians: Mapping[str, Tensor], cameras: Iterable[Camera], frame: Frame) -> None:
    """Change "sh0" and "shN" in place. A Gaussian would lose the colours that only a missing camera saw."""
    means, sh0, shN = (gaussians[name] for name in ("means", "sh0", "shN"))
    if not (degree := math.isqrt(shN.shape[1] + 1) - 1):
        return
    moments = means.new_zeros(len(means), (2 * degree + 1) ** 2)
    weights, squares = means.new_zeros(2, len(means))
    for camera in cameras:
        view = blank_view(camera, frame, _SIDE).to(means.device)
        _, alpha, info = draw(gaussians, view, sh_degree=0)
        weight = blend_weights(info, torch.ones_like(alpha))[:, 0]
        weights += weight
        squares += weight.square()
        eye = -view.viewmat[0, :3, 3] @ view.viewmat[0, :3, :3]
        for rows in (weight > 0).nonzero()[:, 0].split(8 * _BLOCK):
            moments.index_add_(0, rows, _monomials(means[rows] - eye, degree) * weight[rows, None])

    bands = torch.arange(1, shN.shape[1] + 1, device=means.device).sqrt().floor().double()
    roughness, to_products = _FLOOR + (bands * (bands + 1) / 2).square(), _products(degree).to(means.device)
    for rows in (weights > _LEAST_WEIGHT).nonzero()[:, 0].split(_BLOCK):
        products = (moments[rows].double() @ to_products).unflatten(1, (len(bands) + 1, -1))
        products /= products[:, :1, :1].clone()
        mean, photos = products[:, :1, 1:], (weights[rows].square() / squares[rows]).clamp(max=_MOST_PHOTOS)
        ridge = _RIDGE * roughness / photos[:, None]
        spread = products[:, 1:, 1:] - mean.mT * mean + ridge.diag_embed()
        lost = torch.linalg.solve(spread, ridge[..., None] * shN[rows])
        shN[rows] -= lost.to(shN)
        sh0[rows] += (mean @ lost / SH_C0).to(sh0)  # the mean colour stays


def _monomials(rays: Tensor, degree: int) -> Tensor:
    """[M, (2 degree + 1)^2]: those of the orders 2 degree and 2 degree - 1, of the rays' directions."""
    x, y, z = torch.linalg.vander(torch.nn.functional.normalize(rays), N=2 * degree + 1).permute(1, 2, 0)
    orders = 2 * degree, 2 * degree - 1
    a, b, c = torch.tensor(
        [(i, j, n - i - j) for n in orders for i in range(n + 1) for j in range(n + 1 - i)]
    ).T
    return (x[a] * y[b] * z[c]).T


def _products(degree: int) -> Tensor:
    """The matrix from the monomials to the product of each two of 1 and the higher harmonics."""
    rays = np.random.default_rng(0).normal(size=(4 * (2 * degree + 1) ** 2, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    basis = np.column_stack([np.ones(len(rays)), higher_basis(rays, degree)])
    products = (basis[:, :, None] * basis[:, None]).reshape(len(rays), -1)
    return torch.from_numpy(np.linalg.pinv(_monomials(torch.from_numpy(rays), degree).numpy()) @ products)
