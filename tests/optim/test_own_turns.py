"""RMSprop's turns about each Gaussian's own axes."""

import math

import torch
from gsplat.utils import normalized_quat_to_rotmat
from torch.nn.functional import normalize
from torch.testing import assert_close

from splat_densify.optim import RMSprop
from tests.optim.gaussians import noise


def matrices(quats):
    return normalized_quat_to_rotmat(normalize(quats, dim=-1))


def test_a_turn_is_short_where_the_other_two_scales_differ(device):
    quats = noise(1, 4).to(device).requires_grad_()
    model = {"quats": quats, "scales": torch.tensor([[1.75, 0.0, 0.0]], device=device)}  # a needle along x
    before = matrices(quats.detach().clone())[0]
    own = before.T @ matrices(quats)[0]
    (own[1, 2] + 9 * own[2, 0] - 0.1 * own[0, 1]).backward()  # asks for turns about +x, +y and -z
    RMSprop([quats], 1e-3, warmup=1.0, eps=0, own_axes=model).step()
    turn = (before.T @ matrices(quats.detach())[0]).cpu()
    angles = torch.stack([turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]]) / 2
    assert_close(angles, 2e-3 * torch.tensor([1 / 0.25, 1 / 2, -1 / 2]), rtol=2e-3, atol=1e-6)


def test_it_finds_a_rotation_and_keeps_each_quaternions_length():
    quats = (3 * noise(40, 4)).requires_grad_()
    lengths, log_scales = quats.detach().norm(dim=1), torch.tensor([[math.log(4), 0.0, -1.0]]).repeat(40, 1)
    optimizer = RMSprop([quats], 0.02, warmup=1.0, own_axes={"quats": quats, "scales": log_scales})

    def covariances(rotations):
        axes = matrices(rotations) * log_scales.exp()[:, None]
        return axes @ axes.mT

    def error():
        return (covariances(quats) - covariances(noise(40, 4, seed=1))).square().sum()

    first = float(error().detach())
    for _ in range(150):
        optimizer.zero_grad()
        error().backward()
        optimizer.step()
    assert error() < 0.01 * first
    assert_close(quats.detach().norm(dim=1), lengths, rtol=1e-4, atol=0)
