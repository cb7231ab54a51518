"""`RMSprop.anchor_to`: steps of shN that leave the mean colour alone."""

import copy

import pytest
import torch
from gsplat.strategy.ops import duplicate
from torch.testing import assert_close

from splat_densify.errors import InputError
from splat_densify.optim import RMSprop, SHSparsity, make_optimizers
from tests.optim.gaussians import RATES, make_params, noise, step_all, through_a_file

MEAN = torch.tensor([1.5, -1.0, 0.5])  # of three harmonics, in units of the constant one


def anchored(params):
    optimizers = make_optimizers(params, RATES, own_axes=True)
    optimizers["shN"].anchor_to(optimizers["sh0"])
    return optimizers


def fit(anchor, clear=True):
    """A colour that changes with the view, seen from a narrow range. Returns the error and shN's state."""
    sh0, shN = (torch.zeros(8, bands, 3, requires_grad=True) for bands in (1, 3))
    optimizers = [RMSprop([param], 0.01, alpha=0.999, warmup=1.0) for param in (sh0, shN)]
    if anchor:
        optimizers[1].anchor_to(optimizers[0])
    harmonics, true = MEAN + 0.1 * noise(300, 3), 0.3 * noise(8, 3, 3, seed=1)

    def errors(views):
        return sh0[:, 0] - 0.5 + torch.einsum("...k,nkc->...nc", views, shN - true)

    for view in harmonics:
        errors(view).abs().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=clear)
    return float(errors(harmonics).detach().abs().mean()), optimizers[1].state[shN]


@pytest.mark.parametrize("clear", [True, False], ids=["gradients dropped", "gradients zeroed"])
def test_it_finds_the_mean_harmonics_and_fits_a_narrow_range_of_views_better(clear):
    error, state = fit(True, clear)
    assert_close(state["anchor_slopes"], MEAN.expand(8, 3), atol=0.02, rtol=0)
    assert error < 0.5 * fit(False)[0]


@pytest.mark.parametrize("flat", [False, True], ids=["gsplat's sh0", "nerfstudio's"])
def test_a_step_of_shN_leaves_the_mean_colour_alone(device, flat):
    sh0 = noise(5, *[1] * (not flat), 3).to(device).requires_grad_()
    shN = noise(5, 15, 3, seed=1).to(device).requires_grad_()
    optimizer = RMSprop([shN], 0.1, warmup=0.4)
    optimizer.anchor_to(RMSprop([sh0], 0.1))
    sh0.grad, shN.grad = noise(*sh0.shape, seed=2).to(device), noise(5, 15, 3, seed=3).to(device)
    optimizer.step()
    slopes, before = optimizer.state[shN]["anchor_slopes"].clone(), shN.detach().clone()
    mean = sh0.view(5, 3) + (slopes[..., None] * shN).sum(1)
    optimizer.step()
    assert (shN - before).abs().mean() > 0.01
    assert_close(sh0.view(5, 3) + (slopes[..., None] * shN).sum(1), mean, atol=1e-4, rtol=0)


def test_it_follows_row_surgery_copies_and_checkpoints():
    params = make_params(30)
    optimizers = anchored(params)
    step_all(params, optimizers, 0)
    duplicate(params, optimizers, {}, torch.arange(30) % 3 == 0)
    assert not optimizers["shN"].state[params["shN"]]["anchor_slopes"][30:].any()
    copied, loaded, loose = (
        copy.deepcopy((params, optimizers)),
        copy.deepcopy(params),
        copy.deepcopy((params, optimizers)),
    )
    fresh = anchored(loaded)
    for name in RATES:
        fresh[name].load_state_dict(through_a_file(optimizers[name].state_dict()))
    loose[1]["shN"].anchor_to(None)
    for pair in (params, optimizers), copied, (loaded, fresh), loose:
        step_all(*pair, 1)
    assert torch.equal(copied[0]["sh0"], params["sh0"])
    assert torch.equal(loaded["sh0"], params["sh0"])
    assert not torch.allclose(loose[0]["sh0"], params["sh0"])


def test_sparse_gradients_give_their_rows_the_dense_steps():
    results = []
    for sparse in False, True:
        params = make_params(9)
        optimizers = anchored(params)
        for seed in range(2):
            for param in params.values():
                gradient = noise(*param.shape, seed=seed)
                gradient[::2] = 0
                param.grad = gradient.to_sparse(1) if sparse else gradient
            for optimizer in optimizers.values():
                optimizer.step()
                optimizer.zero_grad()
        results.append(dict(params))
    assert_close(*results)


def test_sh0_does_not_make_up_for_steps_that_sparsity_takes_back():
    params = make_params(9)
    optimizers = anchored(params)
    step_all(params, optimizers, 0)
    SHSparsity(optimizers["shN"], 0.2).threshold()
    before = params["sh0"].detach().clone()
    params["sh0"].grad, params["shN"].grad = (noise(*params[name].shape) for name in ("sh0", "shN"))
    optimizers["shN"].step()
    assert torch.equal(params["sh0"], before)


def test_the_wrong_pair_is_named():
    params = make_params(9)
    optimizers = make_optimizers(params, RATES)
    for wrong in optimizers["shN"], torch.optim.Adam([params["sh0"]]), RMSprop(params.values(), 0.1):
        with pytest.raises(InputError, match="two RMSprop optimisers"):
            optimizers["shN"].anchor_to(wrong)
    step_all(params, optimizers, 0)
    optimizers["sh0"].anchor_to(optimizers["shN"])
    with pytest.raises(InputError, match="Call it on the optimiser of shN"):
        step_all(params, optimizers, 0)


def test_views_whose_pulls_on_the_mean_colour_cancel_do_not_throw_it_off(device):
    sh0, shN = (torch.zeros(20, bands, 3, device=device, requires_grad=True) for bands in (1, 15))
    optimizer = RMSprop([shN], 0.01, warmup=1.0)
    optimizer.anchor_to(RMSprop([sh0], 0.01))
    for pull in 1e-5, 1.0:  # two views from opposite sides, pooled, and then an ordinary one
        sh0.grad, shN.grad = torch.full_like(sh0, pull), torch.ones_like(shN)
        optimizer.step()
    assert 0 < sh0.abs().max() < 1
