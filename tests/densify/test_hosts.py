"""Each host's call order, arguments and tensor shapes, with its own Adam.

On CUDA, `info` comes from gsplat's kernels.
"""

import pickle
from dataclasses import dataclass, field

import gsplat
import numpy as np
import pytest
import torch
import tyro
from gsplat.strategy import DefaultStrategy, MCMCStrategy

from splat_densify import ScoreStrategy
from splat_densify.densify import Score
from splat_densify.kernels.extension import gsplat_series
from tests.densify.hosts import (
    HEIGHT,
    WIDTH,
    Scene,
    activated,
    cameras,
    draw,
    make_model,
    noise,
    render,
    train_step,
)


@dataclass
class Config:
    strategy: DefaultStrategy | MCMCStrategy = field(default_factory=DefaultStrategy)


class Height(Score):
    def value(self, params, stats):
        return params["means"][:, 2].abs()


def parse(strategy, *flags):
    configs = {"default": ("Scored.", Config(strategy)), "mcmc": ("MCMC.", Config(MCMCStrategy()))}
    return tyro.extras.overridable_config_cli(configs, args=["default", *flags]).strategy


def rescale(strategy, factor):
    for name in ("refine_start_iter", "refine_stop_iter", "reset_every", "refine_every"):
        setattr(strategy, name, int(getattr(strategy, name) * factor))


def step_optimizers(optimizers):
    for optimizer in optimizers.values():
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)


def test_fields_become_flags_and_survive_yaml_and_pickle():
    import yaml  # here, so that the device tests do without it

    flags = "--strategy.budget 900 --strategy.alpha 2 --strategy.score None --strategy.split classic"
    strategy = parse(ScoreStrategy(budget=500, verbose=True), *flags.split())
    assert strategy == ScoreStrategy(budget=900, verbose=True, alpha=2.0, score=None, split="classic")
    assert yaml.unsafe_load(yaml.dump(vars(Config(strategy))))["strategy"] == strategy
    assert pickle.loads(pickle.dumps(strategy)) == strategy


def test_an_own_score_can_be_set_after_parsing():
    strategy = parse(ScoreStrategy(budget=10, recycle=0, sampling=0))
    strategy.score = Height()
    strategy, model = pickle.loads(pickle.dumps(strategy)), make_model(9)
    highest, state = int(model[0]["means"][:, 2].abs().argmax()), strategy.initialize_state()
    train_step(strategy, model, state, 600, 1.0)
    assert model[0]["ids"][-2:].tolist() == [highest] * 2


@pytest.mark.parametrize(
    ("views", "packed", "with_scene"),
    [(1, False, False), (1, True, False), (2, False, True), (2, True, True)],
)
def test_simple_trainer(views, packed, with_scene, capsys, device):
    strategy, (params, optimizers) = ScoreStrategy(budget=300, verbose=True), make_model(40, device)
    rescale(strategy, 0.001 if views == 1 else 0.0005)  # refine_every rounds down to zero
    assert isinstance(strategy, DefaultStrategy)
    strategy.check_sanity(params, optimizers)
    state, extra = (
        strategy.initialize_state(scene_scale=np.float64(1.1)),
        {"scene": Scene(40, device)} if with_scene else {},
    )
    for step in range(17):
        info, loss = draw(params, views, step, packed=packed, absgrad=strategy.absgrad)
        strategy.step_pre_backward(params=params, optimizers=optimizers, state=state, step=step, info=info)
        loss.backward()
        step_optimizers(optimizers)
        strategy.step_post_backward(
            params=params, optimizers=optimizers, state=state, step=step, info=info, packed=packed, **extra
        )
    assert len(params["means"]) == 300
    assert "Now having 300 GSs" in capsys.readouterr().out
    if with_scene:
        assert extra["scene"].ids.tolist() == params["ids"].tolist()


def draw_surfels(params, step, absgrad):
    """The CPU has no 2DGS renderer, so there the info is built by hand."""
    if params["means"].is_cuda:
        views = cameras(1, params["means"].device, step)
        *gaussians, colors = activated(params)
        mode = "RGB+ED" if gsplat_series() < (1, 6) else "RGB"  # with depth, 1.6's own backward pass raises
        image, *_, info = gsplat.rasterization_2dgs(
            *gaussians, colors[None], *views, WIDTH, HEIGHT, absgrad=absgrad, render_mode=mode
        )
        return info, (image[..., :3] - 0.7).square().mean()
    info, loss = render(params, 0.0, noise((params,), step), absgrad=False)
    info["gradient_2dgs"] = torch.zeros_like(info["means2d"], requires_grad=True)  # a leaf
    return info, loss + info["gradient_2dgs"].sum()


@pytest.mark.parametrize("split", ["long-axis", "classic"])
@pytest.mark.parametrize("absgrad", [False, True])
@pytest.mark.filterwarnings("ignore:.*has no absgrad")
def test_2dgs_trainer_splits_surfels_in_their_plane(split, absgrad, device):
    fields = {"refine_start_iter": 1, "refine_stop_iter": 7, "refine_every": 2, "reset_every": 3000}
    strategy = ScoreStrategy(
        budget=90, split=split, absgrad=absgrad, key_for_gradient="gradient_2dgs", **fields
    )
    params, optimizers = make_model(30, device)
    params["quats"].data.copy_(torch.tensor([1.0, 0, 0, 0]))
    params["means"].data[:, 2] = 0
    params["scales"].data += 1.5  # surfels under a pixel wide get no gradient_2dgs
    params["scales"].data[:, 2] = -1  # the longest scale is the one that 2DGS never draws
    strategy.check_sanity(params, optimizers)
    state = strategy.initialize_state()
    for name in ("means", "quats"):
        optimizers[name].param_groups[0]["lr"] = 0
    for step in range(8):
        info, loss = draw_surfels(params, step, absgrad)
        strategy.step_pre_backward(params=params, optimizers=optimizers, state=state, step=step, info=info)
        loss.backward()
        strategy.step_post_backward(
            params=params, optimizers=optimizers, state=state, step=step, info=info, packed=False
        )
        step_optimizers(optimizers)
    assert len(params["means"].unique(dim=0)) > 30
    assert len(params["means"]) == 90
    assert not params["means"][:, 2].any()


def splatfacto(device, photos, steps, resumed=False):
    strategy = ScoreStrategy(
        budget=400,
        prune_opa=0.1,
        grow_grad2d=0.0008,
        prune_scale3d=0.5,
        refine_scale2d_stop_iter=4000,
        reset_every=3000,
        pause_refine_after_reset=photos + 100,
        absgrad=True,
    )
    state = strategy.initialize_state(scene_scale=1.0)
    params, optimizers = make_model(50, device, opacity_shape=(1,))
    params["features_dc"], optimizers["features_dc"] = params.pop("sh0"), optimizers.pop("sh0")
    optimizers["opacities"].param_groups[0]["lr"] = 1.0  # one step stands for hundreds, which undo a reset
    pose = torch.nn.Parameter(torch.zeros(50, 6, device=device))
    optimizers["camera_opt"] = torch.optim.Adam([pose])
    if resumed:  # it loads a checkpoint into new parameters after it has built the optimisers
        params.update({name: torch.nn.Parameter(p.detach(), p.requires_grad) for name, p in params.items()})
    for step in steps:
        info, loss = draw(params, first=step, packed=False, absgrad=True)
        if info["radii"].dim() == 3:  # nerfstudio pins gsplat 1.4, which has one radius
            info["radii"] = info["radii"].amax(-1)
        strategy.step_pre_backward(params, optimizers, state, step, info)
        loss.backward()
        step_optimizers(optimizers)
        strategy.step_post_backward(
            params=params, optimizers=optimizers, state=state, step=step, info=info, packed=False
        )
    assert optimizers["camera_opt"].param_groups[0]["params"][0] is pose
    return params, optimizers


@pytest.mark.parametrize("photos", [200, 5000])
def test_splatfacto(photos, device):
    params, _ = splatfacto(device, photos, [*range(0, 15_000, 500), 14_900, 15_000, 29_999])
    assert params["opacities"].shape == (400, 1)


@pytest.mark.parametrize(
    ("steps", "count"), [([14_799, 14_800, 14_900], 400), ([14_900], 400), ([20_000], 50)]
)
def test_splatfacto_resumed_late_with_empty_state(steps, count, device):
    params, optimizers = splatfacto(device, 200, steps, resumed=True)
    assert len(params["means"]) == count
    assert count == 50 or optimizers["means"].param_groups[0]["params"][0] is params["means"]


@pytest.mark.parametrize("budget", [None, 600])
def test_the_defaults_grow_a_model_over_a_30000_step_run(budget):
    strategy, model = ScoreStrategy(budget=budget), make_model(200)
    state, counts = strategy.initialize_state(), []
    for step in range(0, 30_000, 100):
        rare = (noise(model, step) > 0.995) + 1e-6  # as in a real run, few Gaussians pass the threshold
        train_step(strategy, model, state, step, rare, noise(model, -step))
        model[0]["opacities"].data.clamp_(min=0)  # training restores what a reset or a split took
        counts.append(len(model[0]["means"]))
    assert counts[-1] == max(counts) > 300
    assert budget in (None, counts[-1])
