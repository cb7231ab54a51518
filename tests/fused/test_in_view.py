"""The kernels of a step that works only on the rows in view, each against its torch reference."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from splat_densify.densify.evidence.cover import Screen, vote
from splat_densify.kernels.paths import TRITON_SWITCH, largest_gap
from splat_densify.optim.rmsprop.seen_rows import NAMES, seen_rows_step, trial_update
from splat_densify.render import in_view
from splat_densify.render.by_autograd import draw_by_autograd
from splat_densify.render.choosing import back_end_for, draw_in_view, rasterize, render
from splat_densify.render.excess_depth import excess_depth
from splat_densify.render.flatness import flatness
from splat_densify.render.shading import shade
from tests.optim.gaussians import noise

CPU = torch.device("cpu")
by_autograd = partial(draw_by_autograd, rasterize)


def everything(update):
    return [t.cpu().clone() for name in NAMES for t in (update.part(name)[0], *update.part(name)[1].values())]


@pytest.mark.parametrize(("count", "bands"), [(1, 15), (71, 0), (71, 3), (530, 15)])
@pytest.mark.parametrize("everyone", [False, True])
def test_rows_that_waited_catch_up_with_the_updates_that_they_missed(fused, count, bands, everyone):
    step, device = fused(seen_rows_step)
    results = []
    for function, where in (step, device), (seen_rows_step.reference, CPU):
        seen, update = trial_update(where, count, bands)
        seen[0] = 1
        for grad in update.grads.values():
            grad[seen == 0] = torch.nan  # what is not seen must not be read
        update.part("scales")[2]["max_step"] = update.part("means")[2]["max_step"] = 0.003
        before = everything(update)
        function(seen, update._replace(everyone=everyone))
        assert not seen.any()
        results.append(
            ([new - old for new, old in zip(everything(update), before, strict=True)], update.last.cpu())
        )
    (found, last), (expected, true_last) = results
    assert torch.equal(last, true_last)
    for ours, true in zip(found, expected, strict=True):
        assert_close(ours, true, rtol=0, atol=0.02 * float(true.abs().max()) + 3e-7 if true.numel() else 0)


def test_rows_out_of_view_stay_exactly_as_they_are(fused):
    step, device = fused(seen_rows_step)
    seen, update = trial_update(device)
    hidden, before = (seen == 0).cpu(), everything(update)
    step(seen, update)
    assert all(
        torch.equal(old[hidden], new[hidden]) for old, new in zip(before, everything(update), strict=True)
    )
    assert not torch.equal(before[0][~hidden], everything(update)[0][~hidden])


def drawn(drawer, device, count, bands, degree, depth):
    model, shot = in_view.trial_model(device, count, bands), in_view.trial_shot(device, degree, depth)
    return [t.cpu() for t in in_view.drawn_and_learned(drawer, model, shot)]


SHOTS = [(71, 15, 3, True), (1100, 15, 1, False), (48, 3, 1, True), (71, 0, 0, False)]


@pytest.mark.parametrize("case", SHOTS, ids=str)
def test_the_cpus_drawer_agrees_with_rasterization_and_autograd(case):
    assert largest_gap(drawn(back_end_for(CPU).draw, CPU, *case), drawn(by_autograd, CPU, *case)) < 2e-4


def test_a_gpu_without_triton_draws_what_the_cpu_does(gpu, monkeypatch):
    monkeypatch.setenv(TRITON_SWITCH, "0")
    for operation in draw_in_view, render, shade:
        monkeypatch.setattr(operation, "paths", {})
    found, expected = (
        drawn(back_end_for(where, training=True).draw, where, *SHOTS[0]) for where in (torch.device(gpu), CPU)
    )
    assert largest_gap(found, expected) < 1e-3


def test_every_drawer_sees_a_gaussian_whose_opacity_rounds_to_one():
    marks = []
    for draw in back_end_for(CPU).draw, by_autograd:
        model = in_view.trial_model(CPU)
        model.params["opacities"].data.fill_(20)
        model.seen.zero_()
        draw(model, in_view.trial_shot(CPU)).image.sum().backward()
        marks.append(model.seen)
    assert marks[0].max() == 1
    assert torch.equal(*marks)


@pytest.mark.parametrize("depth", [False, True])
def test_a_gradient_that_the_clamp_removes_does_not_count_as_seen(device, depth):
    """A black Gaussian on black changes no colour, whatever its opacity. It does change the depth."""
    device = torch.device(device)
    for draw in back_end_for(device, training=True).draw, by_autograd:
        model = in_view.trial_model(device)
        model.params["sh0"].data.fill_(-20)
        model.seen.zero_()
        picture = draw(model, in_view.trial_shot(device, depth=depth))
        (picture.image.sum() + (picture.depth.sum() if depth else 0)).backward()
        assert bool(model.seen.any()) == depth


def test_a_drawer_that_sees_nothing_gives_an_empty_picture_and_no_gradient():
    model, shot = in_view.trial_model(CPU), in_view.trial_shot(CPU)
    model.params["means"].data[:, 2] -= 50
    picture = back_end_for(CPU).draw(model, shot)
    model.seen.zero_()
    picture.image.sum().backward()
    assert not (picture.image.any() or picture.alpha.any() or model.seen.any())
    assert (
        len(picture.info["gaussian_ids"]) < 16
    )  # at most the last group, whose idle lanes lie at the origin


@pytest.mark.parametrize("operation", [excess_depth, flatness], ids=lambda operation: operation.name)
def test_the_terms_on_depth(fused, operation):
    term, device = fused(operation)
    found, expected = operation.trial(term, device), operation.trial(operation.reference, CPU)
    assert largest_gap([t.cpu() for t in found], expected) < 1e-5


@pytest.mark.parametrize("size", [(1, 1), (3, 60), (40, 25), (295, 31)])
def test_the_flatness_of_one_channel_of_any_picture(fused, size):
    kernel, device = fused(flatness)
    results = []
    for function, where in (kernel, device), (flatness.reference, CPU):
        image = (noise(*size, 4).abs() + 1).to(where).requires_grad_()
        alpha = noise(*size, seed=1).clamp(0, 1).to(where).requires_grad_()
        rgb = (noise(*size, 3, seed=2) * 9 + 128).byte().to(where)
        value = function(image[..., 3], alpha, rgb, None, noise(8, 8, seed=3).abs().to(where))
        results.append([t.cpu() for t in (value, *torch.autograd.grad(value, (image, alpha)))])
    assert (results[1][0] > 0) == (size != (1, 1))
    assert largest_gap(*results) < 1e-4


@pytest.mark.parametrize("packed", [False, True])
def test_the_cover_of_the_backdrop(fused, packed):
    kernel, device = fused(vote)
    centres, radii = noise(1, 4500, 2) * 9 + 11, (noise(1, 4500, 2, seed=1) + 2).clamp(min=0).int()
    ids = torch.arange(4500).flip(0) if packed else None
    covers = []
    for function, where in (kernel, device), (vote.reference, CPU):
        splats = [(t[0] if packed else t).to(where) for t in (centres, radii)]
        screen = Screen(splats[1], None if ids is None else ids.to(where), None, 50, 30, 1)
        arguments = (
            splats[0],
            screen,
            (noise(4500, seed=2) > 1).float().to(where),
            torch.zeros(4500, device=where),
        )
        if function(*arguments) is NotImplemented:
            assert (fused.kind, packed) == ("Triton", True)
            vote.reference(*arguments)
        covers.append(arguments[-1].cpu())
    assert len(covers[1].unique()) == 3
    assert_close(*covers)
