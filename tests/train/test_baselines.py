import copy
import math

import pytest
import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci
from gsplat.strategy import MCMCStrategy, ops
from gsplat.strategy import mcmc as gsplats_mcmc

from splat_densify.errors import InputError
from splat_densify.train import memory
from splat_densify.train.model import TrainingDrawer
from splat_densify.train.settings.tuning import NO_SHAPING
from splat_densify.train.strategies import baselines, mcmc
from tests.train.runs import finish, trainer_for


def unpacked(info, count):
    """A drawer's info as gsplat's own rasterizer gives it, with a row for every Gaussian."""

    def spread(values):
        return values.new_zeros(count, *values.shape[1:]).index_copy_(0, info["gaussian_ids"], values)[None]

    centres = spread(info["means2d"].detach())
    centres.grad = spread(info["means2d"].grad)
    if hasattr(info["means2d"], "absgrad"):
        centres.absgrad = spread(info["means2d"].absgrad)
    return info | {"means2d": centres, "radii": spread(info["radii"]), "gaussian_ids": None}


@pytest.mark.parametrize("strategy", ["gsplat-default", "gsplat-absgrad"])
def test_the_pieces_do_what_gsplats_own_hook_does(dataset, strategy):
    tuning = {"average_last": 0.0, "skip_unseen": False} | NO_SHAPING
    ours, stock = (trainer_for(dataset, strategy=strategy, tuning=tuning) for _ in range(2))
    gsplats, state, optimizers = stock.densifier.strategy, stock.densifier.state, stock.densifier.optimizers
    drawer = TrainingDrawer(torch.device("cpu"))
    for step in range(20):
        view, (grads, seen) = stock.views[step], stock.engine.pool.buffers()
        options = {"sh_degree": min(step // 2, 3), "depth": False, "absgrad": gsplats.absgrad}
        image, _, alpha, info = drawer.draw(stock.params, grads, seen, view, **options)
        stock.loss(image, alpha, view).backward()
        stock.engine.update({}, without=() if options["sh_degree"] else ("shN",))
        with baselines.seeded(torch.device("cpu"), 0, step):
            gsplats.step_post_backward(stock.params, optimizers, state, step, unpacked(info, stock.count))
    assert stock.count > 100
    assert torch.equal(finish(ours).params["means"], stock.params["means"])


@pytest.mark.parametrize("strategy", ["gsplat-default", "score"])
@pytest.mark.parametrize("every", [0.0, 0.25])
def test_the_opacity_reset_can_be_on_or_off(dataset, strategy, every):
    trainer = trainer_for(dataset, strategy=strategy, tuning={"opacity_reset_every": every})
    for _ in range(6):
        trainer.step()
    assert (trainer.gaussians()["opacities"].sigmoid().max() < 0.0101) == (every > 0)


@pytest.mark.parametrize(
    ("strategy", "message"), [("gsplat-default", "pruned every Gaussian"), ("gsplat-mcmc", "transparent")]
)
def test_a_baseline_that_loses_every_gaussian_says_so(dataset, strategy, message):
    with pytest.raises(InputError, match=message):
        finish(trainer_for(dataset, strategy=strategy, tuning={"prune_opacity": 0.9999, "opacities_rate": 0}))


def test_growth_without_a_cap_stops_at_the_limit(dataset, monkeypatch):
    monkeypatch.setattr(memory, "MAX_GAUSSIANS", 250)
    trainer = trainer_for(dataset, strategy="gsplat-default", tuning={"grow_gradient": 0})
    with pytest.raises(InputError, match="limit of 250"):
        finish(trainer)
    assert 100 < trainer.densifier.peak <= 250


@pytest.mark.parametrize("copies", [1, 2, 7, 51, 80])
@pytest.mark.parametrize("opacity", [0.006, 0.5, 0.999])
def test_relocation_is_the_papers_double_sum(opacity, copies):
    n = min(copies, 51)
    new = 1 - (1 - opacity) ** (1 / n)
    total = sum(
        math.comb(i - 1, k) * (-1) ** k * new ** (k + 1) / math.sqrt(k + 1)
        for i in range(1, n + 1)
        for k in range(i)
    )
    arguments = torch.tensor([opacity]), torch.ones(1, 3), torch.tensor([copies]), torch.zeros(51, 51)
    opacities, scales = mcmc.relocation(*arguments)
    assert opacities.item() == pytest.approx(new, rel=1e-4)
    assert scales[0].tolist() == pytest.approx([opacity / total] * 3, rel=1e-4)


def test_relocation_is_gsplats_kernel(gpu):
    opacities, scales = torch.linspace(0.01, 0.99, 50), torch.linspace(0.1, 2, 150).view(50, 3)
    arguments = opacities, scales, torch.arange(50) % 8 + 1, MCMCStrategy().initialize_state()["binoms"]
    theirs = ops.compute_relocation(*(tensor.to(gpu) for tensor in arguments))
    for ours, expected in zip(mcmc.relocation(*arguments), theirs, strict=True):
        torch.testing.assert_close(ours, expected.cpu(), atol=0, rtol=1e-3)


def test_relocation_takes_the_least_opacity_of_gsplat_1_6():
    arguments = torch.tensor([0.006, 0.75]), torch.ones(2, 3), torch.tensor([2, 2]), torch.zeros(51, 51)
    opacities, scales = mcmc.relocation(*arguments, min_opacity=0.005)
    assert opacities.tolist() == pytest.approx([0.005, 0.5])
    assert scales[0, 0].item() == pytest.approx(0.006 / (2 * 0.005 - 0.005**2 / math.sqrt(2)))


@pytest.mark.parametrize(("t", "k"), [(0.005, 100), (0.5, 100), (0.005, 5), (0.005, 0)])
def test_the_noise_takes_the_arguments_of_gsplat_1_6(t, k, monkeypatch):
    opacities = torch.linspace(0.001, 0.999, 200)
    params = {"means": torch.zeros(200, 3), "quats": torch.ones(200, 4), "scales": torch.zeros(200, 3)}
    params["opacities"] = opacities.logit()
    monkeypatch.setattr(torch, "randn", torch.ones)
    mcmc.inject_noise(params=params, optimizers={}, state={}, noise_scale=2.0, t=t, k=k)
    expected = 2 * torch.sigmoid(k * (t - opacities))[:, None].expand(200, 3)
    torch.testing.assert_close(params["means"], expected, atol=1e-5, rtol=1e-4)


def test_the_noise_is_gsplats(monkeypatch):
    torch.manual_seed(0)
    ours = {"means": torch.zeros(200, 3), "quats": torch.randn(200, 4), "scales": torch.randn(200, 3) / 3}
    ours["opacities"] = torch.linspace(-7, 2, 200)
    theirs, noise = copy.deepcopy(ours), torch.randn(200, 3)
    monkeypatch.setattr(ops, "quat_scale_to_covar_preci", _quat_scale_to_covar_preci)
    monkeypatch.setattr(torch, "randn_like", lambda _: noise)
    monkeypatch.setattr(torch, "randn", lambda rows, *_, **__: noise[:rows])  # the faint rows come first
    ops.inject_noise_to_position(theirs, {}, {}, scaler=1.0)
    mcmc.inject_noise(ours, scaler=1.0)
    assert theirs["means"].abs().max() > 0.5
    torch.testing.assert_close(ours["means"], theirs["means"], atol=1e-5, rtol=1e-4)


def test_a_baseline_leaves_gsplat_and_the_global_generator_as_they_were(dataset):
    before = torch.get_rng_state(), ops.compute_relocation
    finish(trainer_for(dataset, strategy="gsplat-mcmc"))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert ops.compute_relocation is before[1]


def test_gsplats_helpers_come_back_after_an_error():
    before = ops.compute_relocation, gsplats_mcmc.inject_noise_to_position
    with pytest.raises(TypeError, match="scaler or noise_scale"), mcmc.cpu_helpers():
        gsplats_mcmc.inject_noise_to_position({}, {}, {})
    assert (ops.compute_relocation, gsplats_mcmc.inject_noise_to_position) == before
