import math

import pytest
import torch

from splat_densify.densify.split import Shapes, split_again, split_classic, split_long_axis

QUARTER_TURN_ABOUT_Z = [3.0, 0.0, 0.0, 3.0]  # not normalised, like a trained quaternion


def parents(scales, count=1, opacity=0.5, device="cpu"):
    rows = ([1.0, 2.0, 3.0], QUARTER_TURN_ABOUT_Z, [math.log(scale) for scale in scales])
    columns = [torch.tensor([row], device=device).repeat(count, 1) for row in rows]
    return Shapes(*columns, torch.full((count,), opacity, device=device).logit())


def test_long_axis_children_lie_along_the_rotated_longest_axis(device):
    children = split_long_axis(parents([2.0, 0.5, 1.0], device=device), offset=0.75, shrink=0.5, fade=0.8)
    torch.testing.assert_close(children.means.cpu(), torch.tensor([[1.0, 3.5, 3.0], [1.0, 0.5, 3.0]]))
    torch.testing.assert_close(children.log_scales.exp().cpu(), torch.tensor([[1.0, 0.5, 1.0]] * 2))
    assert children.logits.sigmoid().tolist() == pytest.approx([0.4, 0.4])


def test_classic_children_follow_the_parents_density():
    children = split_classic(parents([2.0, 0.5, 1.0], 5000), torch.Generator().manual_seed(0), False)
    assert children.means.mean(0).tolist() == pytest.approx([1, 2, 3], abs=0.06)
    assert children.means.std(0).tolist() == pytest.approx([0.5, 2, 1], rel=0.03)
    assert children.log_scales[-1].exp().tolist() == pytest.approx([1.25, 0.3125, 0.625])


def test_two_revised_opacities_cover_as_much_as_their_parent():
    children = split_classic(parents([1, 1, 1], opacity=0.75), torch.Generator(), revised_opacity=True)
    assert children.logits.sigmoid().tolist() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("opacity", [0.0, 1.0])
def test_saturated_opacities_give_finite_children(opacity):
    saturated = parents([1, 1, 1], opacity=opacity)
    assert split_long_axis(saturated, fade=1.0).logits.isfinite().all()
    assert split_classic(saturated, torch.Generator(), True).logits.isfinite().all()


def test_splitting_again_gains_exactly_the_rows_asked_for_in_distinct_places():
    children, passes = split_again(split_long_axis(parents([2.0, 0.5, 1.0])), 9, split_long_axis)
    assert passes == [2, 4, 3]
    assert len(children.means.unique(dim=0)) == 11
