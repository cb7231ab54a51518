import math

import pytest
import torch

from splat_densify import ScoreStrategy
from splat_densify.errors import InputError
from tests.densify.hosts import (
    EVERY_STEP,
    descendants,
    make_model,
    one_round,
    render,
    same,
    snapshot,
    train_step,
)

PAUSE = {"pause_refine_after_reset": 1}


@pytest.mark.parametrize("name", ["means", "scales", "quats", "opacities", "sh0"])
@pytest.mark.parametrize("value", [math.nan, -math.inf, math.inf])
@pytest.mark.parametrize("budget", [None, 6])
def test_non_finite_rows_are_removed_and_counted_never_cloned(name, value, budget, device):
    model = make_model(4, device)
    model[0][name].data.view(4, -1)[1, -1] = value
    strategy = ScoreStrategy(budget=budget, recycle=0, **EVERY_STEP)
    rows, state = one_round(strategy, model, [1.0, 9.0, 1.0, 1.0])
    assert rows == [2, 0, 2, 2]
    assert state["non_finite"] == state["last_round"]["non_finite"] == 1
    assert all(param.isfinite().all() for param in model[0].values())


def test_a_row_with_a_non_finite_gradient_is_not_judged():
    strategy = ScoreStrategy(budget=5, recycle=0.5, **EVERY_STEP)
    rows, state = one_round(strategy, make_model(4), [math.inf, 1.0, 1.0, 1.0], [1.0, math.nan, 2.0, 3.0])
    assert rows == [1, 1, 0, 3]
    assert state["sensitivity"].isfinite().all()


def test_a_model_that_is_all_nan_is_reported_and_left():
    model = make_model(4)
    model[0]["sh0"].data.fill_(math.nan)
    with pytest.raises(InputError, match="Every Gaussian is NaN"):
        one_round(ScoreStrategy(**EVERY_STEP), model, 1.0)
    assert descendants(model, 4) == [1] * 4


@pytest.mark.parametrize(("count", "survivors"), [(1, [0]), (30, [0, 1, 2])])
def test_the_most_opaque_tenth_survives_any_number_of_rounds_when_all_are_transparent(count, survivors):
    strategy, model = ScoreStrategy(recycle=0.9, **{**EVERY_STEP, "refine_stop_iter": 9}), make_model(count)
    model[0]["opacities"].data.copy_(torch.linspace(-10, -20, count))
    state = strategy.initialize_state()
    for step in range(1, 9):
        train_step(strategy, model, state, step, 0.0)
    assert model[0]["ids"].tolist() == survivors


@pytest.mark.parametrize(("budget", "small"), [(None, 1), (20, 9)])
def test_a_tiny_scene_scale_does_not_prune_most_as_oversized(budget, small):
    fields = {**EVERY_STEP, "refine_stop_iter": 9, "reset_every": 2, "recycle": 0}
    strategy, model = ScoreStrategy(budget=budget, **fields), make_model(20)
    model[0]["scales"].data[:small] = -30
    with pytest.warns(UserWarning, match="scene_scale is probably too small"):
        train_step(strategy, model, strategy.initialize_state(1e-6), 3, 0.0)
    assert len(model[0]["means"]) == 20


def add_scalar(params, optimizers):
    params["gain"] = torch.nn.Parameter(torch.tensor(1.0))
    optimizers["gain"] = torch.optim.Adam([params["gain"]])


@pytest.mark.parametrize("calls_check_sanity", [True, False])
@pytest.mark.parametrize(
    ("fields", "spoil", "message"),
    [
        ({"refine_start_iter": 500, "refine_stop_iter": 550, "refine_every": 100}, None, "no refinement"),
        ({"refine_stop_iter": math.inf, "budget": 9}, None, "refine_stop_iter is infinite"),
        ({"refine_stop_iter": math.inf, "reset_every": 2, "refine_every": 2, **PAUSE}, None, "no refinement"),
        ({"scaler": "cubic"}, None, "scaler is 'cubic', but it must be one of"),
        ({}, add_scalar, r"params\['gain'\] has shape \(\), so it is not per-Gaussian"),
        ({}, lambda params, optimizers: params.pop("quats"), "lacks quats"),
        ({}, lambda params, optimizers: optimizers.pop("sh0"), r"optimizers\['sh0'\]"),
    ],
)
def test_what_cannot_work_is_refused_before_any_change(fields, spoil, message, calls_check_sanity):
    strategy, model = ScoreStrategy(**EVERY_STEP), make_model(4)
    vars(strategy).update(fields)  # as hosts do, after construction
    if spoil:
        spoil(*model)
    before = snapshot(model)
    with pytest.raises(InputError, match=message):
        if calls_check_sanity:
            strategy.check_sanity(*model)
        else:
            train_step(strategy, model, strategy.initialize_state(), 0, 1.0)
    assert same(snapshot(model), before)


@pytest.mark.parametrize("absgrad", [True, False])
@pytest.mark.parametrize("skipped", ["step_pre_backward", "backward"])
def test_a_skipped_call_is_named(absgrad, skipped):
    strategy, model = ScoreStrategy(absgrad=absgrad, **EVERY_STEP), make_model(4)
    state, before = strategy.initialize_state(), snapshot(model)
    info, loss = render(model[0], 1.0, absgrad=absgrad and skipped != "backward")
    if skipped == "backward":
        strategy.step_pre_backward(*model, state, 1, info)
    else:
        loss.backward()
    with pytest.raises(InputError, match=rf"{skipped}\(\)"):
        strategy.step_post_backward(*model, state, 1, info)
    assert same(snapshot(model), before)


def test_an_info_without_gradients_or_of_other_gaussians_is_refused():
    strategy, model = ScoreStrategy(), make_model(4)
    state = strategy.initialize_state()
    with torch.no_grad(), pytest.raises(InputError, match="gradients enabled"):
        strategy.step_pre_backward(*model, state, 1, render(model[0], 1.0)[0])
    info, loss = render(make_model(3)[0], 1.0)
    strategy.step_pre_backward(*model, state, 1, info)
    loss.backward()
    with pytest.raises(InputError, match="describes 3 Gaussians, but params holds 4"):
        strategy.step_post_backward(*model, state, 1, info)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name in ("budget", "max_steps") for value in (0, -1, 2.5)),
        *(("alpha", value) for value in (-1, math.nan)),
        *(("recycle", value) for value in (-0.1, 1, "much")),
        *((name, "no") for name in ("solid", "trained")),
        *((name, "other") for name in ("score", "scaler", "split", "ranks")),
        *((name, -1) for name in ("reset_every", "refine_every", "prune_opa", "grow_grad2d")),
        *((name, math.nan) for name in ("refine_start_iter", "refine_stop_iter", "refine_every")),
        *((name, math.inf) for name in ("refine_start_iter", "refine_every")),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name} is .*, but it must be"):
        ScoreStrategy(**{name: value})


def test_a_bad_scene_scale_or_foreign_state_dict_is_named():
    strategy = ScoreStrategy()
    with pytest.raises(InputError, match="scene_scale"):
        strategy.initialize_state(math.nan)
    with pytest.raises(InputError, match="no state_dict of a ScoreStrategy"):
        strategy.load_state_dict(strategy.initialize_state(), {"binoms": torch.ones(1)})


@pytest.mark.parametrize("reset_every", [3000, math.inf])
def test_without_a_budget_rounds_may_go_on_for_ever(reset_every):
    strategy, model = ScoreStrategy(refine_stop_iter=math.inf, reset_every=reset_every), make_model(4)
    strategy.check_sanity(*model)
    train_step(strategy, model, strategy.initialize_state(), 3 * 10**9, 1.0)
    assert len(model[0]["means"]) == 8
    assert bool((model[0]["opacities"].sigmoid() < 0.02).all()) == (reset_every == 3000)
