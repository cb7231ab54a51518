import math

import pytest
import torch

from splat_densify.errors import InputError
from splat_densify.render import depth_loss
from splat_densify.train.evaluation.shape import depth_scores

DEPTH = 1 + torch.rand(2, 6, 8, generator=torch.Generator().manual_seed(0))
OPAQUE = torch.ones(2, 6, 8, 1)


def test_the_loss_is_the_logarithm_of_the_relative_error():
    assert depth_loss(1.5 * DEPTH[..., None], OPAQUE, DEPTH) == pytest.approx(math.log(6) / 10)
    assert depth_loss(0.5 * DEPTH, 0.5 * OPAQUE, DEPTH) == pytest.approx(0.05)


@pytest.mark.parametrize("unknown", [0, math.nan, math.inf])
def test_unknown_pixels_pull_nothing_and_empty_ones_stay_finite(unknown):
    target, alpha = DEPTH.flip(2), OPAQUE.clone()
    target[0], target[1, 0], alpha[1, 1] = unknown, unknown, 0
    depth = (DEPTH * alpha[..., 0]).requires_grad_()
    depth_loss(depth, alpha.requires_grad_(), target).backward()
    assert depth.grad.isfinite().all() and alpha.grad.isfinite().all()
    assert not depth.grad[0].any() and not depth.grad[1, 0].any() and depth.grad[1, 2:].all()


def test_a_map_of_another_shape_is_refused():
    with pytest.raises(InputError, match="same pixels"):
        depth_loss(DEPTH, OPAQUE, DEPTH.mT)


def test_scores_count_measured_pixels_and_a_hole_is_all_wrong():
    rendered, measured = torch.tensor([2.08, 1.8, 9, 0, 5, 5]), torch.tensor([2.0, 2, 2, 2, 0, 1])
    scores = depth_scores(rendered, measured, torch.arange(6) < 5)
    assert scores == pytest.approx({"depth_error": (0.04 + 0.1 + 1 + 1) / 4, "depth_within_5": 0.25})
    assert depth_scores(rendered, 0 * measured, None) == {}
