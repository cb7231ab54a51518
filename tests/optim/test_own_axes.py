"""RMSprop's steps along each Gaussian's own axes."""

import copy
import math

import pytest
import torch
from gsplat.strategy.ops import remove
from torch.testing import assert_close

from splat_densify.errors import InputError
from splat_densify.optim import RMSprop, make_optimizers
from tests.optim.gaussians import RATES, make_params, noise, step_all, through_a_file

QUARTER_TURN_ABOUT_Z = [2.0, 0.0, 0.0, 2.0]  # takes x to y; its length does not matter


def test_each_axis_steps_by_the_root_of_its_scale(device):
    model = {
        "quats": torch.tensor([QUARTER_TURN_ABOUT_Z], device=device),
        "scales": torch.tensor([[math.log(9), 0.0, -math.log(9)]], device=device),
    }
    means = torch.zeros(1, 3, device=device, requires_grad=True)
    means.grad = torch.tensor([[5.0, 0.01, -70.0]], device=device)
    RMSprop([means], 0.1, warmup=1.0, eps=0, own_axes=model).step()
    # Along world y lies the long axis, and along z the short one, whose factor of 1/3 is raised to 1/2.
    assert_close(means.detach().cpu(), torch.tensor([[-0.1, -0.3, 0.05]]))


@pytest.mark.parametrize("options", [{}, {"momentum": 0.5, "centered": True, "weight_decay": 0.1}], ids=str)
def test_turning_the_world_turns_the_steps(options):
    turn = torch.tensor([[0.0, -1, 0], [0.6, 0, -0.8], [0.8, 0, 0.6]])
    half = torch.tensor(
        [1 + turn.trace(), turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]]
    )
    results = []
    for matrix, quat in (torch.eye(3), torch.tensor([1.0, 0, 0, 0])), (turn, half):
        means = (noise(20, 3) @ matrix.T).requires_grad_()
        model = {"quats": quat.repeat(20, 1), "scales": noise(20, 3, seed=1)}
        optimizer = RMSprop([means], 0.1, warmup=0.4, own_axes=model, **options)
        for seed in range(3):
            means.grad = noise(20, 3, seed=seed + 2) @ matrix.T
            optimizer.step()
        results.append(means.detach() @ matrix)
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_it_follows_row_surgery_copies_and_checkpoints():
    params = make_params(30)
    optimizers = make_optimizers(params, RATES, own_axes=True)
    step_all(params, optimizers, 0)
    remove(params, optimizers, {}, torch.arange(30) % 3 == 0)
    copied = copy.deepcopy((params, optimizers))
    loaded = copy.deepcopy(params)
    fresh = make_optimizers(loaded, RATES, own_axes=True)
    plain = copy.deepcopy(params)
    for name in RATES:
        fresh[name].load_state_dict(through_a_file(optimizers[name].state_dict()))
    for pair in (params, optimizers), copied, (loaded, fresh), (plain, make_optimizers(plain, RATES)):
        step_all(*pair, 1)
    assert torch.equal(copied[0]["means"], params["means"])
    assert torch.equal(loaded["means"], params["means"])
    assert not torch.allclose(plain["means"], params["means"])


def test_a_sparse_gradient_gives_its_rows_the_dense_step():
    results = []
    for sparse in False, True:
        params = make_params(9)
        gradient = noise(9, 3, seed=9) * (torch.arange(9) % 2)[:, None]
        params["means"].grad = gradient.to_sparse(1) if sparse else gradient
        make_optimizers(params, RATES, own_axes=True)["means"].step()
        results.append(params["means"])
    assert_close(*results)


def test_one_broken_gaussian_does_not_spread():
    params = make_params(9)
    params["scales"].data[0], params["quats"].data[1] = torch.inf, torch.nan
    step_all(params, make_optimizers(params, RATES, own_axes=True), 0)
    assert params["means"][2:].isfinite().all()


def test_a_stale_copy_of_the_model_is_named():
    params = make_params(9)
    optimizer = RMSprop([params["means"]], 0.1, own_axes=make_params(8))
    params["means"].grad = noise(9, 3)
    with pytest.raises(InputError, match="not a copy"):
        optimizer.step()


@pytest.mark.parametrize("momentum", [0, 0.5], ids=["kernels", "torch"])
def test_max_step_shortens_only_the_steps_that_pass_it(momentum, device):
    moves = []
    for bound in 0, 0.5:
        params = {"means": noise(99, 3), "quats": noise(99, 4, seed=1), "scales": noise(99, 3, seed=2)}
        params = {name: values.to(device).requires_grad_() for name, values in params.items()}
        before = {name: param.detach().clone() for name, param in params.items()}
        options = {"momentum": momentum, "warmup": 1.0, "max_step": bound}
        for name, own in ("means", {"own_axes": params}), ("scales", {}):
            params[name].grad = noise(99, 3, seed=3).to(device)
            RMSprop([params[name]], 1.0, eps=0.3, **options, **own).step()
        moves.append({name: (params[name] - before[name]).detach() for name in params})
    free, bounded = moves
    share = 0.5 * before["scales"].amax(1, keepdim=True).exp() / free["means"].norm(dim=1, keepdim=True)
    assert (share < 1).any() and (share > 1).any() and (free["scales"].abs() > 0.5).any()
    assert_close(bounded["means"], free["means"] * share.clamp(max=1))
    assert_close(bounded["scales"], free["scales"].clamp(-0.5, 0.5))
