import io
from dataclasses import replace

import gsplat
import numpy as np
import pytest
import torch

from splat_densify.data.dataset import load_dataset
from splat_densify.data.options import DatasetOptions
from splat_densify.densify import ScoreStrategy
from splat_densify.errors import InputError
from splat_densify.train.evaluation import display, evaluate, solidity
from splat_densify.train.memory import bytes_per_gaussian
from splat_densify.train.model import draw, from_splats
from splat_densify.train.trainer import Trainer
from splat_densify.train.views import View
from tests.train.runs import STRATEGIES, finish, trainer_for, with_photos, write_masks

LEFT = slice(0, 16)


def same(a, b):
    return all(torch.equal(a.params[name], b.params[name]) for name in a.params)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_learns(dataset, device, strategy):
    trainer = trainer_for(dataset, device, strategy=strategy, steps=40)
    start, before = trainer.count, evaluate(trainer.splats(), dataset, device)["psnr"]
    assert evaluate(finish(trainer).splats(), dataset, device)["psnr"] > before + 2
    assert (trainer.count > start) == (strategy != "none")
    assert trainer.densifier.peak >= trainer.count


@pytest.mark.parametrize("strategy", ["score", "gsplat-mcmc"])
def test_the_budget_is_reached_and_never_passed(dataset, device, strategy):
    trainer = finish(trainer_for(dataset, device, strategy=strategy, budget=200, tuning={"start_share": 0.9}))
    assert trainer.count == trainer.densifier.peak == 200


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("steps", "views", "budget"), [(1, 1, 1), (2, 5, 50), (7, 3, 3)])
def test_any_positive_size_runs(dataset, strategy, steps, views, budget):
    trainer = finish(
        trainer_for(dataset, strategy=strategy, steps=steps, views_per_step=views, budget=budget)
    )
    assert (trainer.steps_done, trainer.updates_done) == (steps, -(-steps // views))
    assert len(trainer.splats()) > 0
    assert strategy != "score" or trainer.count == budget


@pytest.mark.parametrize(
    ("name", "values", "others"),
    [
        ("seed", (0, 1), {}),
        ("optimizer", ("rmsprop", "adam"), {}),
        ("schedule", ("resetting", "triangular", "exponential"), {}),
        ("opacity_head", (True, False), {}),
        ("views_per_step", (1, 2), {}),
        ("aggregator", ("mean", "pcgrad", "upgrad"), {"views_per_step": 2}),
        ("score", ("sensitivity", "error", "random", "none"), {"alpha": 8}),
        ("scaler", ("linear", "sqrt", "log"), {"alpha": 50, "score": "random"}),
        ("alpha", (0, 8), {"score": "random"}),
        ("split", ("long-axis", "classic"), {}),
        ("recycle", (0, 0.1), {}),
    ],
)
def test_each_value_of_a_flag_gives_another_model(dataset, name, values, others):
    others = others | {"steps": 10, "tuning": {"start_share": 0.7}}
    results = [finish(trainer_for(dataset, **{name: value}, **others)).splats().means for value in values]
    assert len({means.tobytes() for means in results}) == len(values)


@pytest.mark.parametrize(
    "flags",
    [
        *({"strategy": strategy} for strategy in STRATEGIES),
        {"optimizer": "adam", "schedule": "triangular", "score": "error", "split": "classic"},
        {"schedule": "exponential", "score": "random", "sh_keep": 0.3, "tuning": {"sparsify_at": 0.2}},
        {"exposure": "on", "refine_poses": True, "tuning": {"pooled_views": 4, "pool_from": 0.0}},
        {"steps": 39, "views_per_step": 2, "aggregator": "pcgrad"},
        {"steps": 105, "tuning": {"flat_weight": 2.5}},  # long enough to end with calming
    ],
    ids=str,
)
def test_a_saved_state_continues_exactly(dataset, flags):
    trainer, file = trainer_for(dataset, **flags), io.BytesIO()
    for _ in range(6):  # between two rounds
        trainer.step()
    torch.save(trainer.state_dict(), file)
    file.seek(0)
    finish(trainer)
    torch.manual_seed(12345)
    restored = Trainer(dataset, trainer.settings, saved=torch.load(file, weights_only=True))
    assert same(finish(restored), trainer)


def test_the_export_renders_as_the_live_model_with_its_learned_head(dataset, device):
    trainer = trainer_for(dataset, device, opacity_head=True, tuning={"head_start": 0.5, "head_rate": 0.01})
    np.testing.assert_allclose(1 / (1 + np.exp(-trainer.splats().opacity_logits)), 0.3, rtol=1e-5)
    trainer.step()  # later steps may take it back
    assert abs(trainer.engine.head.module.scale.item() - 0.5) > 0.01
    finish(trainer)
    exported = from_splats(trainer.splats(), trainer.frame, torch.device(device))
    view = trainer.views[0]
    torch.testing.assert_close(display(exported, view), display(trainer.gaussians(), view), atol=5e-3, rtol=0)


def test_the_export_leaves_out_invisible_and_broken_gaussians(dataset):
    trainer = trainer_for(dataset)
    with torch.no_grad():
        trainer.params["opacities"][0] = -50
        trainer.params["shN"][1, 2, 0] = torch.nan
    assert len(trainer.splats()) == trainer.count - 2


def test_harmonics_cost_nothing_until_their_degree_is_reached(dataset):
    trainer = trainer_for(dataset, tuning={"sh_degree_every": 0.25})
    for _ in range(5):
        trainer.step()
    assert "square_avg" not in trainer.optimizers["shN"].state[trainer.params["shN"]]
    trainer.step()
    assert trainer.params["shN"][:, :3].any()
    assert not trainer.params["shN"][:, 3:].any()
    assert finish(trainer).params["shN"][:, 8:].any()


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_a_lower_degree_stores_fewer_coefficients(dataset, degree):
    assert finish(trainer_for(dataset, sh_degree=degree, steps=5)).splats().sh_degree == degree


def test_sparsity_holds_its_share_while_training_goes_on(dataset, device):
    trainer = trainer_for(dataset, device, sh_keep=0.2)
    for _ in range(16):
        trainer.step()
    before = trainer.params["shN"].detach().clone()
    after = finish(trainer).params["shN"]
    assert before.count_nonzero().item() == pytest.approx(0.2 * before.numel(), abs=2)
    assert torch.equal(before != 0, after != 0)
    assert not torch.equal(before, after)


def test_masked_pixels_change_neither_training_nor_scores(tiny, tmp_path):
    def spoil(pixels):
        pixels[:, 16:] = (255, 0, 255)
        return pixels

    options = DatasetOptions(masks=write_masks(tiny, tmp_path / "masks", LEFT))
    clean, spoiled = (
        load_dataset(f, options) for f in (tiny, with_photos(tiny, tmp_path / "spoiled", spoil))
    )
    a, b = (finish(trainer_for(dataset, score="error")) for dataset in (clean, spoiled))
    assert same(a, b)
    assert evaluate(a.splats(), clean) == evaluate(a.splats(), spoiled)
    # Ignored is not black: nothing is asked of the render there.
    view, image = a.views[0], torch.rand(24, 32, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(a.loss(image, None, view), image)
    assert gradient[:, LEFT].all()
    assert not gradient[:, 16:].any()


def test_photos_with_nothing_to_count_do_no_harm(tiny, tmp_path):
    masks = write_masks(tiny, tmp_path / "masks", LEFT)
    for name in ("view_000.png", "view_001.png"):
        (masks / name).write_bytes((write_masks(tiny, tmp_path / name, slice(0)) / name).read_bytes())
    dataset = load_dataset(tiny, DatasetOptions(masks=masks))
    trainer = finish(trainer_for(dataset))
    assert all(param.isfinite().all() for param in trainer.params.values())
    assert list(evaluate(trainer.splats(), dataset)["photos"]) == ["view_008.png"]


def test_alpha_means_empty_and_not_black(tiny, tmp_path):
    def coverage(name, alpha):
        black = with_photos(
            tiny, tmp_path / name, lambda p: np.dstack([p * 0, np.full_like(p[..., 0], alpha)])
        )
        trainer = finish(trainer_for(load_dataset(black), strategy="none", tuning={"alpha_weight": 1}))
        return draw(trainer.gaussians(), trainer.views[0])[1].mean().item()

    assert coverage("empty", 0) < 0.1
    assert coverage("solid", 254) > 0.6


def test_importance_masks_draw_growth_to_the_subject(tiny, tmp_path):
    masks = write_masks(tiny, tmp_path / "masks", slice(13, 19))
    dataset = load_dataset(tiny, DatasetOptions(importance=masks))

    def on_subject(alpha):
        trainer = trainer_for(dataset, importance=masks, alpha=alpha, tuning={"start_share": 0.7})
        return finish(trainer).densifier.state["last_round"]["score"].mean()

    assert on_subject(50) > 1.1 * on_subject(0)


def test_the_subject_is_scored_by_itself(tiny, dataset, tmp_path):
    masks = write_masks(tiny, tmp_path / "masks", LEFT)
    splats = trainer_for(dataset).splats()
    scores = evaluate(splats, load_dataset(tiny, DatasetOptions(importance=masks)))
    assert scores["psnr"] == evaluate(splats, dataset)["psnr"]
    assert scores["subject_psnr"] == evaluate(splats, load_dataset(tiny, DatasetOptions(masks=masks)))["psnr"]
    assert "subject_psnr" not in evaluate(splats, dataset)


def test_psnr_is_the_mean_over_held_out_photos_on_black(dataset):
    splats = trainer_for(dataset).splats()
    invisible = replace(splats, opacity_logits=np.full(len(splats), -30))
    expected = [-10 * np.log10(np.mean((dataset.photo(i).rgb / 255) ** 2)) for i in (0, 8)]
    assert evaluate(invisible, dataset)["psnr"] == pytest.approx(np.mean(expected), abs=1e-4)


def test_non_finite_gaussians_count_as_divergence_although_the_loss_is_finite(dataset):
    trainer = trainer_for(dataset, strategy="none")
    trainer.params["means"].data[::2] = torch.nan
    loss = trainer.step().item()
    assert np.isfinite(loss)
    with pytest.raises(InputError, match="Gaussians are not finite"):
        trainer.check_finite(loss)


def shapes_only(means, quats, scales, opacities, colors, viewmats, Ks, width, height, render_mode, **_):
    """In place of gsplat's kernels: tensors of the right shapes, which depend on every parameter."""
    means2d, shown = means[None, :, :2] * 1, opacities[None] * 1
    means2d.absgrad = means2d.detach()
    total = sum(t.sum() for t in (means2d, shown, quats, scales, colors, viewmats, Ks))
    info = {"means2d": means2d, "opacities": shown, "radii": means2d.detach().int(), "gaussian_ids": None}
    info |= {"width": width, "height": height, "n_cameras": 1}
    return (
        total.expand(1, height, width, 3 + ("D" in render_mode)) * 1,
        total.expand(1, height, width, 1) * 1,
        info,
    )


@pytest.mark.parametrize("flags", [{}, {"views_per_step": 2, "steps": 40}, {"strategy": "none"}], ids=str)
def test_a_step_outside_rounds_never_waits_for_the_device(tiny, tmp_path, monkeypatch, flags):
    """Meta tensors have no values: reading one raises, as does mixing it with a CPU tensor."""
    monkeypatch.setattr(gsplat, "rasterization", shapes_only)
    monkeypatch.setattr(gsplat, "spherical_harmonics", lambda _, directions, terms, seen: terms.sum(-2))
    monkeypatch.setattr(ScoreStrategy, "check_sanity", lambda *_: None)  # once, before the first step
    clear = with_photos(tiny, tmp_path / "clear", lambda p: np.dstack([p, p[..., 0]]))
    dataset = load_dataset(clear, DatasetOptions(masks=write_masks(tiny, tmp_path / "masks", LEFT)))
    monkeypatch.setattr(solidity, "EVERY", 2)
    flags = flags | {"exposure": "on", "refine_poses": True, "background": "white"}
    trainer = trainer_for(dataset, "meta", tuning={"opacity_penalty": 0.1, "scale_penalty": 0.1}, **flags)
    assert all(trainer.step().is_meta for _ in range(4))
    if flags.get("strategy") != "none":
        with pytest.raises((RuntimeError, NotImplementedError), match=r"(?i)meta|data"):
            trainer.step()  # the first round, which has to read values


def test_an_antialiased_model_is_drawn_and_scored_in_that_mode(dataset, device):
    """The filter widens a variance of one square pixel to 1.1, and dims the Gaussian by that factor."""
    gaussian = {
        "means": torch.tensor([[0.0, 0, 1]]),
        "quats": torch.tensor([[1.0, 0, 0, 0]]),
        "scales": torch.full((1, 3), 0.01).log(),
        "opacities": torch.zeros(1),
        "sh0": torch.zeros(1, 1, 3),
        "shN": torch.zeros(1, 0, 3),
    }
    gaussian = {name: values.to(device) for name, values in gaussian.items()}
    K = torch.tensor([[[100.0, 0, 8.5], [0, 100, 8.5], [0, 0, 1]]])
    view = View(torch.eye(4)[None], K, torch.zeros(17, 17, 3), None, None, None).to(torch.device(device))
    for antialiased, peak, variance in (False, 0.5, 1.3), (True, 0.5 / 1.1, 1.1):
        alphas = draw(gaussian, view, antialiased=antialiased).alpha[0, 8, 8:10, 0].tolist()
        assert alphas == pytest.approx([peak, peak * np.exp(-0.5 / variance)], rel=1e-3)

    splats = trainer_for(dataset, tuning={"start_scale": 0.001}).splats()  # far smaller than a pixel
    invisible = replace(splats, opacity_logits=np.full(len(splats), -30))
    black, marked, classic = (
        evaluate(model, dataset, device)["psnr"]
        for model in (invisible, replace(splats, antialiased=True), splats)
    )
    assert marked == pytest.approx(black)
    assert classic > black + 0.1


@pytest.mark.parametrize("degree", [0, 3])
def test_the_memory_check_counts_what_a_run_holds(dataset, degree):
    trainer = finish(trainer_for(dataset, sh_degree=degree))
    states = [trainer.optimizers[name].state.get(param, {}) for name, param in trainer.params.items()]
    held = [*trainer.params.values()] * 2 + [tensor for state in states for tensor in state.values()]
    assert sum(tensor.nbytes for tensor in held) == trainer.count * bytes_per_gaussian(degree)
