"""Blend weights from gsplat's kernel in one process, for any number of channels."""

import gsplat
import pytest
import torch

from splat_densify import ScoreStrategy
from splat_densify.blending import gsplat_blend_weights
from splat_densify.densify import Score
from tests.densify.hosts import EVERY_STEP, HEIGHT, WIDTH, activated, cameras, draw, make_model

COMPILED_BY_GSPLAT_1_6 = (1, 2, 3, 4, 5, 6, 8, 9, 16, 17, 21, 23, 24, 32, 33)  # and wider ones


@pytest.fixture
def no_padding(monkeypatch):
    """gsplat's blend as strict as in its release 1.6."""
    blend = gsplat.rasterize_to_pixels

    def strict(means2d, conics, colors, *args, **kwargs):
        if colors.shape[-1] not in COMPILED_BY_GSPLAT_1_6:
            raise ValueError(f"Unsupported number of color channels: {colors.shape[-1]}")
        return blend(means2d, conics, colors, *args, **kwargs)

    monkeypatch.setattr(gsplat, "rasterize_to_pixels", strict)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("channels", [1, 7, 10, 71])
def test_the_sums_are_those_of_each_gaussians_own_picture(channels, packed, gpu, no_padding):
    params, _ = make_model(8, gpu)
    params["scales"].data += 2
    *gaussians, _ = activated(params)
    one_channel_each = torch.eye(8, device=gpu)
    weights, _, info = gsplat.rasterization(
        *gaussians, one_channel_each, *cameras(2, gpu), WIDTH, HEIGHT, packed=packed
    )
    maps = torch.rand(2, HEIGHT, WIDTH, channels, generator=torch.Generator().manual_seed(0))
    expected = torch.einsum("chwn,chwd->nd", weights.detach().cpu(), maps)
    assert expected.max() > 10
    sums = gsplat_blend_weights(info, maps.to(gpu), 8)
    torch.testing.assert_close(sums.cpu(), expected, atol=1e-4, rtol=1e-3)


class LastOfSeven(Score):
    def channels(self, pixel_map):
        return torch.stack([torch.zeros_like(pixel_map)] * 6 + [pixel_map], -1)

    def value(self, params, stats):
        return stats.sums[:, 6]


def test_a_score_with_seven_channels_gets_through_a_round(gpu, no_padding):
    scores = []
    for score in (LastOfSeven(), "error"):
        strategy, (params, optimizers) = ScoreStrategy(score=score, **EVERY_STEP), make_model(30, gpu)
        state = strategy.initialize_state()
        info, loss = draw(params, absgrad=True)
        strategy.step_pre_backward(params, optimizers, state, 1, info)
        loss.backward()
        strategy.observe_map(state, info, torch.linspace(0, 1, WIDTH).expand(HEIGHT, WIDTH))
        strategy.step_post_backward(params, optimizers, state, 1, info)
        scores.append(state["last_round"]["score"])
    assert scores[0].count_nonzero() > 10
    torch.testing.assert_close(*scores)
