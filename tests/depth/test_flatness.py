"""The flatness term, and the count of photos that weights it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.errors import InputError
from splat_densify.render import flatness_loss
from splat_densify.train.frame import Frame
from splat_densify.train.terms import Sample
from splat_densify.train.terms.flat import FlatSurfaces
from splat_densify.train.views import View
from tests.present.rigs import camera

OPAQUE, GREY = torch.ones(48, 96), torch.full((48, 96, 3), 0.5)
LEFT = (torch.arange(96) < 48).expand(48, 96)
STEP = torch.where(LEFT, 1.0, 2.0)
# On each row, four triples have the inverse depths (1, 1, 1/2), and four (1, 1/2, 1/2).
STEP_COST = 4 * (math.log1p(10 * (2 / 3.5 - 0.04)) + math.log1p(10 * (2 / 2.5 - 0.04))) / 10 / 96


def test_a_slanted_and_slightly_rough_plane_costs_nothing():
    plane = 1 / (1 + torch.linspace(0, 3, 96) + torch.linspace(0, 1, 48)[:, None])
    assert flatness_loss(0.7 * plane * (1 + 0.015 * torch.rand(48, 96)), 0.7 * OPAQUE, GREY) == 0


@pytest.mark.parametrize(("zoom", "unit"), [(1, 1), (3, 1), (1, 1000)])
def test_a_step_costs_the_same_at_any_resolution_and_in_any_unit(zoom, unit):
    large = [t.repeat_interleave(zoom, 0).repeat_interleave(zoom, 1) for t in (unit * STEP, OPAQUE, GREY)]
    assert flatness_loss(*large) == pytest.approx(STEP_COST, rel=1e-5)


def test_a_step_is_free_at_an_edge_of_the_photo_a_mask_or_the_model():
    assert flatness_loss(STEP, OPAQUE, GREY * LEFT[..., None]) < 0.01 * STEP_COST
    assert flatness_loss(STEP, OPAQUE, GREY, LEFT) == flatness_loss(STEP * LEFT, OPAQUE * LEFT, GREY) == 0


def test_weights_span_the_photo():
    weights = torch.tensor([[0.0], [3.0]])
    depth = STEP[None, ..., None].clone().requires_grad_()
    value = flatness_loss(depth, OPAQUE[None, ..., None], GREY, weights=weights)
    value.backward()
    assert value.item() == pytest.approx(1.5 * STEP_COST, rel=1e-5)
    assert not depth.grad[0, :24].any() and depth.grad[0, 24:, 47].max() < 0  # the nearer side must recede


@pytest.mark.parametrize(
    "wrong", [{"photo": GREY.permute(2, 0, 1)}, {"depth": STEP.T}, {"valid": LEFT[1:]}, {"weights": STEP[0]}]
)
def test_other_shapes_are_refused(wrong):
    with pytest.raises(InputError, match="must be"):
        flatness_loss(**{"depth": STEP, "alpha": OPAQUE, "photo": GREY} | wrong)


@pytest.fixture(scope="module")
def term_for(tmp_path_factory):
    """The term among cameras at these places, which look along y with a field as wide as it is far."""
    write_demo_dataset(folder := tmp_path_factory.mktemp("flat"), size=16, views=3)

    def make(places):
        dataset = replace(load_dataset(folder), train=tuple(range(len(places))))
        vars(dataset)["cameras"] = [camera(np.eye(3), place, 0, 0) for place in places]
        return FlatSurfaces(2.0, dataset, Frame((0, 0, 0), 1, 1), torch.device("cpu"))

    return make


def test_a_photo_counts_where_it_frames_the_surface_and_by_its_pixels(term_for):
    term = term_for([[0, 0, 0], [5, 0, 0], [0, -10, 0], [0, 20, 0]])  # itself, aside, twice as far, beyond
    photos = term.photos(5 * OPAQUE[..., None], 0.5 * OPAQUE, 0)
    assert torch.allclose(photos, torch.tensor([1.25] * 4 + [2.25] * 4).expand(8, 8))


@pytest.mark.parametrize(
    ("photos", "contrast", "share"), [(1, 100, 1), (10, 50, 1), (30, 50, 1 / 9), (10, 25, 1 / 4)]
)
def test_the_weight_falls_for_many_photos_and_for_dull_ones(term_for, photos, contrast, share):
    rgb = torch.zeros(48, 96, 3, dtype=torch.uint8)
    rgb[24:] = 2 * contrast
    view = View(torch.eye(4), torch.eye(3), rgb, None, None, None, index=0)
    sample, term = Sample(GREY, OPAQUE, view, 4, dict, STEP[..., None]), term_for([[0, 0, 0]] * photos)
    assert term(sample) == pytest.approx(2 * share * STEP_COST, rel=1e-5)
    assert term(sample._replace(depth=0 * sample.depth, alpha=0 * OPAQUE)) == 0
