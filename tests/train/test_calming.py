"""The calm colours with which a run ends."""

import numpy as np
import pytest
import torch

from splat_densify.color import SH_C0
from splat_densify.data.splats.harmonics import higher_basis
from splat_densify.train.calming import calm_colors
from splat_densify.train.frame import Frame
from splat_densify.train.model import from_splats
from tests.present.rigs import balls, camera, orbit
from tests.train.runs import finish, trainer_for

FRAME, UPRIGHT = Frame((0, 0, 0), 1, 1), np.eye(3)


def garish(degree, device="cpu"):
    splats = balls([[0, 0, 0]]).with_sh_degree(degree)
    splats.shN[:] = np.random.default_rng(0).normal(0, 0.2, splats.shN.shape)
    return from_splats(splats, FRAME, torch.device(device))


def coefficients(gaussians):
    return torch.cat([gaussians["sh0"][0], gaussians["shN"][0]]).cpu().numpy()


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_it_is_the_ridge_regression_on_what_the_cameras_saw(degree, device):
    gaussians, cameras = garish(degree, device), orbit(UPRIGHT, 120)  # each sees as much of the ball
    basis = higher_basis(np.array([-c.center / 5 for c in cameras]), degree)
    design = np.column_stack([np.full(12, SH_C0), basis])
    seen = design @ coefficients(gaussians)
    bands = np.sqrt(np.arange((degree + 1) ** 2)).astype(int)
    ridge = np.diag(1e-3 * (5 + (bands * (bands + 1) / 2) ** 2) * (bands > 0))
    expected = np.linalg.solve(design.T @ design + ridge, design.T @ seen)
    calm_colors(gaussians, cameras, FRAME)
    assert coefficients(gaussians) == pytest.approx(expected, abs=2e-3)


def test_two_photos_among_hundreds_keep_their_colours():
    gaussians, (first, *_, last) = garish(3), orbit(UPRIGHT, 180)
    basis = torch.from_numpy(higher_basis(np.array([-first.center, -last.center]) / 5, 3)).float()
    before = SH_C0 * gaussians["sh0"][0] + basis @ gaussians["shN"][0]
    calm_colors(gaussians, [first, last, *[camera(UPRIGHT, [0, 9, 0], 0, 0)] * 200], FRAME)
    assert (before[0] - before[1]).abs().max() > 0.2
    assert torch.allclose(SH_C0 * gaussians["sh0"][0] + basis @ gaussians["shN"][0], before, atol=0.01)


def test_a_run_ends_with_smoother_colours_and_nothing_else_changed(dataset):
    calm, plain = (
        finish(trainer_for(dataset, steps=105, tuning={"calm_colors": on})).params for on in (True, False)
    )
    assert calm["shN"][:, 8:].norm() < 0.7 * plain["shN"][:, 8:].norm()
    assert all(torch.equal(calm[name], plain[name]) for name in ("means", "scales", "quats", "opacities"))


@pytest.mark.parametrize("flags", [{"steps": 104}, {"sh_keep": 0.5}, {"tuning": {"shN_rate": 0.0}}])
def test_short_runs_and_sparse_or_frozen_harmonics_are_left_alone(dataset, flags):
    assert trainer_for(dataset, steps=105).settings.calms(7)
    assert not trainer_for(dataset, **{"steps": 105} | flags).settings.calms(7)
