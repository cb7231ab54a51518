"""Depth, normals and carrying, against planes whose geometry is known."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from splat_densify.render import rasterization
from splat_densify.render.geometry import (
    carry,
    normals,
    numba_stopping,
    opaque_depth,
    pixel_rays,
    project,
    sample,
    stopping,
    unproject,
)

WIDTH, HEIGHT = 45, 37
K = torch.tensor([[50.0, 0, 20], [0, 55, 19], [0, 0, 1]])
TILT = Rotation.from_rotvec([0.5, -0.3, 0.2])
NORMAL = -torch.tensor(TILT.as_matrix()[:, 2], dtype=torch.float32)  # of a plane through the origin


def camera(turn=(0.1, 0.2, -0.3), shift=(0.1, -0.1, 3.0)):
    viewmat = torch.eye(4)
    viewmat[:3, :3], viewmat[:3, 3] = (
        torch.tensor(Rotation.from_rotvec(turn).as_matrix()),
        torch.tensor(shift),
    )
    return viewmat


def plane_depth(viewmat):
    normal = viewmat[:3, :3] @ NORMAL
    return (viewmat[:3, 3] @ normal) / (pixel_rays(K, WIDTH, HEIGHT) @ normal)


def rendered(means, quats, scales, opacities, viewmat, packed=False):
    gaussians = {"means": means, "quats": quats, "scales": scales.log()}
    lens = viewmat[None], K[None], WIDTH, HEIGHT
    _, alpha, info = rasterization(means, quats, scales, opacities, means, *lens, packed=packed)
    return opaque_depth(gaussians, info, K, viewmat), alpha[0, ..., 0], info


@pytest.mark.parametrize("packed", [False, True])
def test_a_flat_gaussian_behind_haze_has_its_planes_depth(packed):
    viewmat = camera()
    means = torch.tensor([[0, 0, -9.0], [0, 0, -1.5], [0, 0, 0]])  # behind the camera, the haze, the plane
    quats = 3 * torch.tensor(TILT.as_quat(), dtype=torch.float32).roll(1).expand(3, 4)
    scales = torch.tensor([0.6, 0.6, 1e-3]).expand(3, 3)
    depth, alpha, _ = rendered(means, quats, scales, torch.tensor([1, 0.15, 1]), viewmat, packed)
    assert torch.equal(depth > 0, alpha >= 0.5)
    assert 0.2 < (depth > 0).float().mean() < 0.8
    assert (depth / plane_depth(viewmat) - 1)[depth > 0].abs().max() < 0.005


@pytest.mark.parametrize(("behind", "expected"), [(3.06, 3.025), (6, 3)])
def test_layers_are_averaged_only_where_they_lie_together(behind, expected):
    """The first layer takes 0.35 of the middle light, and the second the other 0.25."""
    means, quats = torch.tensor([[0, 0, 3.0], [0, 0, behind]]), torch.tensor([[1.0, 0, 0, 0]] * 2)
    scales, opacities = torch.tensor([[50, 50, 0.01]] * 2), torch.tensor([0.55, 0.9])
    depth, _, _ = rendered(means, quats, scales, opacities, torch.eye(4))
    assert float(depth[19, 20]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("count", [0, 400])
def test_the_torch_walk_for_a_gpu_finds_the_kernels_splats(count, monkeypatch):
    monkeypatch.setattr(stopping, "_AT_ONCE", 2**16)  # so that a tile's list takes several parts
    values = torch.rand(count, 11, generator=torch.Generator().manual_seed(0))
    means, quats, scales, opacities = values.split([3, 4, 3, 1], 1)
    _, alpha, info = rendered(2 * means - 1, quats - 0.5, 0.15 * scales, opacities[:, 0], camera())
    (found, *sums), (expected, *expected_sums) = numba_stopping.find_stops(info), stopping.find_stops(info)
    assert (found != expected).sum() <= 1
    assert ((torch.stack(sums) - torch.stack(expected_sums)).abs() > 1e-4).any(0).sum() <= 1
    assert ((found >= 0) != (alpha >= 0.5)).sum() <= 1
    assert len(found.unique()) > count / 4


def test_normals_stay_true_beside_a_step_and_a_hole():
    viewmat = camera()
    depth = plane_depth(viewmat)
    depth[:, 30:] *= 2
    depth[10, 10] = depth[20, 4] = depth[20, 6] = 0
    expected = (viewmat[:3, :3] @ NORMAL).repeat(HEIGHT, WIDTH, 1)
    expected[10, 10] = expected[20, 4:7] = 0
    found = normals(depth.requires_grad_(), K)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert torch.autograd.grad(found.sum(), depth)[0].isfinite().all()


def test_a_carried_pixel_shows_the_same_point_in_the_other_photo():
    own, other = camera(), camera((0, -0.1, 0.2), (0.4, 0, 2.5))
    depth = plane_depth(own)
    depth[18, 20] = 0
    landing = carry(depth, K, own, K, other)
    shown = landing.within(WIDTH, HEIGHT)
    assert not shown[18, 20] and 0.3 < shown.float().mean() < 0.95
    points, inner = unproject(depth, K, own), shown & (landing.pixels.amin(-1) > 0.5)
    inner &= landing.within(WIDTH - 0.5, HEIGHT - 0.5)
    assert (points @ NORMAL)[shown].abs().max() < 1e-5
    there = sample(unproject(plane_depth(other), K, other), landing.pixels)
    torch.testing.assert_close(there[inner], points[inner], atol=2e-3, rtol=0)


def test_pixel_centres_lie_at_halves_and_nothing_behind_the_camera_is_within():
    viewmat, image = camera(), torch.rand(HEIGHT, WIDTH, 2)
    pixels, _ = project(unproject(plane_depth(viewmat), K, viewmat), K, viewmat)
    assert pixels[2, 7].tolist() == pytest.approx([7.5, 2.5], abs=1e-3)
    assert torch.equal(sample(image, pixels + 0.4, nearest=True), image)
    behind = project(torch.tensor([[0, 0, -1.0], [0, 0, 0], [0, 0, math.nan]]), K, torch.eye(4))
    assert not behind.within(WIDTH, HEIGHT).any() and behind.pixels[:2].isfinite().all()


def test_carrying_is_differentiable_in_the_depth_and_both_poses():
    lens, image = (
        K.double(),
        torch.rand(HEIGHT, WIDTH, 1, generator=torch.Generator().manual_seed(0)).double(),
    )
    inputs = plane_depth(camera())[:2, :3], camera(), camera(shift=(0.5, 0.3, 3))

    def warped(depth, own, other):
        return sample(image, carry(depth, lens, own, lens, other).pixels)

    assert torch.autograd.gradcheck(warped, [tensor.double().requires_grad_() for tensor in inputs])
