"""A needle's gradients, entry by entry. Its length is a tiny difference between the entries of its conic."""

import math
from functools import cache

import pytest
import torch

from splat_densify.color import SH_C0
from splat_densify.render import rasterization
from splat_densify.render.choosing import back_end_for
from splat_densify.render.in_view import Model, Shot
from tests.render import reference

WIDTH, HEIGHT, FOCAL, DEPTH = 320, 240, 300.0, 3.0
VIEWMATS = torch.eye(4)[None]
KS = torch.tensor([[[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]])


def needle(length, degrees):
    """About 0.1 pixels thick, and tilted out of the picture's plane so that no gradient is zero."""
    half = math.radians(degrees) / 2
    params = {
        "means": torch.tensor([[0.13, -0.07, DEPTH]]),
        "quats": torch.tensor([[math.cos(half), 0.1, 0.05, math.sin(half)]]),
        "scales": (torch.tensor([[length, 0.1, 0.08]]) * DEPTH / FOCAL).log(),
        "opacities": torch.tensor([1.0]),
    }
    return {name: values.requires_grad_() for name, values in params.items()}


def rendered(function, params):
    means, quats, scales, logits = params.values()
    lens = (matrices.to(means.dtype) for matrices in (VIEWMATS, KS))
    return function(
        means, quats, scales.exp(), logits.sigmoid(), torch.ones_like(means), *lens, WIDTH, HEIGHT
    )


@cache
def in_float64(length, degrees):
    """The gradient of the image, and those of the parameters that follow from it."""
    params = {name: p.detach().double().requires_grad_() for name, p in needle(length, degrees).items()}
    images, _, (view,) = rendered(reference.render, params)
    ramp = 1 + torch.arange(WIDTH) / 100 + torch.arange(HEIGHT)[:, None] / 150
    # A smooth loss alone hardly changes as the needle turns, which would leave only rounding to compare.
    texture = torch.randn(HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0))
    d_image = ((ramp + texture) * ~view["unsure"])[..., None].expand(-1, -1, 3)
    images[0].backward(d_image.double())
    return d_image, {name: p.grad for name, p in params.items()}


def by_rasterization(params, d_image):
    rendered(rasterization, params)[0][0].backward(d_image)
    return {name: p.grad for name, p in params.items()}


def by_drawing(params, d_image):
    params |= {"sh0": torch.full((1, 1, 3), 0.5 / SH_C0), "shN": torch.zeros(1, 0, 3)}
    model = Model(params, {name: torch.zeros_like(p) for name, p in params.items()}, torch.zeros(1))
    shot = Shot(VIEWMATS, KS, WIDTH, HEIGHT, 0.01, 0.3, sh_degree=0, depth=False, absgrad=False)
    back_end_for(torch.device("cpu")).draw(model, shot).image.backward(d_image)
    return model.grads


@pytest.mark.parametrize("gradients", [by_rasterization, by_drawing])
@pytest.mark.parametrize("degrees", [0, 7, 30, 45, 89, 125])
@pytest.mark.parametrize("length", [30, 120])
def test_each_gradient_is_within_two_percent(length, degrees, gradients):
    d_image, expected = in_float64(length, degrees)
    found = gradients(needle(length, degrees), d_image)
    for name, true in expected.items():
        assert (found[name] / true - 1).abs().max() < 0.02, (name, found[name], true)
