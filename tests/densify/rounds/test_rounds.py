import math

import pytest
import torch
from gsplat.strategy import DefaultStrategy
from hypothesis import given, settings
from hypothesis import strategies as st

from splat_densify import ScalarScale, ScoreStrategy
from tests.densify.hosts import EVERY_STEP, descendants, for_gsplat, make_model, noise, one_round, train_step

PLAIN = {**EVERY_STEP, "score": None, "recycle": 0, "split": "long-axis", "prune_opa": 0.005}
PLAIN |= {"backdrop": 0, "fade": 0}


def strategy_with(**fields):
    return ScoreStrategy(**{**PLAIN, **fields})


@pytest.mark.parametrize("step", [600, 3100])
@pytest.mark.parametrize(
    "fields",
    [
        {"absgrad": False},
        {"absgrad": True, "grow_grad2d": 0.0003, "revised_opacity": True},
        {"absgrad": False, "refine_scale2d_stop_iter": 4000},
    ],
)
def test_with_everything_off_it_selects_what_default_strategy_selects(step, fields, device):
    models = []
    for strategy in (
        DefaultStrategy(**fields),
        ScoreStrategy(score=None, recycle=0, split="classic", **fields),
    ):
        model = for_gsplat(make_model(2000, device))
        model[0]["scales"].data += (noise(model, 1, 5.0) - 2)[:, None]
        model[0]["opacities"].data -= noise(model, 2, 6.0)
        radii = noise(model, 4, 12.0)
        train_step(strategy, model, strategy.initialize_state(2.0), step, noise(model, 3, 5e-4), None, radii)
        models.append(model)
    assert {0, 1, 2} <= set(descendants(models[0], 2000))
    for name in ("ids", "scales", "opacities", "quats", "sh0"):  # the children's means are random
        torch.testing.assert_close(models[1][0][name], models[0][0][name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("scaler", "middle"), [("linear", 2.5), ("sqrt", 2.0), ("log", 3 - 2 * math.log(26) / math.log(101))]
)
def test_without_a_budget_the_scaled_threshold_decides(scaler, middle, device):
    strategy = strategy_with(score="sensitivity", scaler=scaler, alpha=2, grow_grad2d=1.0)
    thresholds, sensitivity = [1, middle, 3], [4e-6, 1e-6, 0.0] * 2
    gradient = [value * margin for margin in (1.01, 0.99) for value in thresholds]
    rows, _ = one_round(strategy, make_model(6, device), gradient, sensitivity)
    assert rows == [2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(("alpha", "expected"), [(0, [2, 1, 1]), (1, [1, 2, 1])])
def test_a_budget_goes_to_the_best_gradient_over_threshold(alpha, expected, device):
    strategy = strategy_with(budget=4, score="sensitivity", alpha=alpha)
    rows, _ = one_round(strategy, make_model(3, device), [3e-9, 2e-9, 1e-9], [0.0, 1.0, 1.0])
    assert rows == expected


@settings(max_examples=15)
@given(
    start=st.integers(1, 60),
    room=st.integers(0, 900),
    rounds=st.integers(1, 6),
    recycle=st.sampled_from([0, 0.05, 0.5]),
    split=st.sampled_from([{}, {"split": "classic", "grow_scale3d": 0.035}]),
    tied=st.booleans(),
)
def test_in_a_healthy_run_the_count_only_rises(start, room, rounds, recycle, split, tied):
    strategy = strategy_with(budget=start + room, refine_stop_iter=rounds + 1, recycle=recycle, **split)
    model, state, counts = make_model(start), strategy.initialize_state(), [start]
    for step in range(1, rounds + 2):
        train_step(strategy, model, state, step, 1.0 if tied else noise(model, step))
        counts.append(len(model[0]["means"]))
    assert counts == sorted(counts)
    assert counts[-2:] == [start + room] * 2
    assert all(param.isfinite().all() for param in model[0].values())


def test_recycling_takes_the_least_worth_of_the_seen_and_refills(device):
    strategy, model = strategy_with(budget=6, recycle=0.25), make_model(6, device)
    model[0]["opacities"].data[5] = -9
    means = model[0]["means"].detach().clone()
    rows, state = one_round(
        strategy, model, [1.0, 9.0, 3.0, 2.0, 1.0, 9.0], [0.0, 1.0, 4.0, 3.0, 2.0, 9.0], [0, 1, 1, 1, 1, 1]
    )
    assert rows == [1, 0, 2, 2, 1, 0]
    record = state["last_round"]
    assert [record[key] for key in ("step", "count", "added", "pruned", "recycled")] == [1, 6, 2, 1, 1]
    assert torch.equal(record["added_positions"], means[[2, 3]])
    assert torch.equal(record["recycled_positions"], means[[1]])


@pytest.mark.parametrize(("growing", "count"), [(0, 100), (6, 103), (40, 130)])
def test_without_a_budget_recycling_cannot_wear_the_model_away(growing, count):
    model = make_model(100)
    strategy = strategy_with(recycle=0.1, grow_grad2d=0.5)
    one_round(strategy, model, torch.arange(100) >= 100 - growing, torch.arange(100))
    assert len(model[0]["means"]) == count


@pytest.mark.parametrize(("views", "recycled"), [(1, 1), (40, 0)])
def test_only_rounds_with_few_views_remember_earlier_sensitivity(views, recycled):
    strategy, model = strategy_with(budget=4, score="sensitivity", refine_stop_iter=3), make_model(4)
    state, gradient = strategy.initialize_state(), torch.ones(views, 4)
    train_step(strategy, model, state, 1, gradient, [9.0, 1.0, 2.0, 2.0])
    strategy.recycle = 0.25
    train_step(strategy, model, state, 2, gradient, [0.0, 1.0, 2.0, 2.0])  # the best one is hidden this time
    assert descendants(model, 4).index(0) == recycled


def test_thousands_of_photos_leave_no_part_of_the_scene_behind():
    """A round sees a tenth of 200 places. All matter equally, so each should end near its share."""
    strategy = strategy_with(budget=8000, recycle=0.05, score="sensitivity", refine_stop_iter=81)
    model, state = make_model(2000), strategy.initialize_state()
    order = torch.cat([torch.randperm(200, generator=torch.Generator().manual_seed(n)) for n in range(8)])
    for step, shown in enumerate(order.split(20), 1):
        place = model[0]["ids"].long() // 10
        detail = noise(model, step) / torch.bincount(place)[place]  # the more Gaussians, the less each does
        train_step(strategy, model, state, step, detail, detail, torch.isin(place, shown))
    counts = torch.bincount(model[0]["ids"].long() // 10, minlength=200)
    assert counts.sum() == 8000
    assert 20 <= counts.min() <= counts.max() <= 80


def test_large_on_screen_goes_first_but_stays_within_the_budget():
    strategy = strategy_with(budget=4, refine_scale2d_stop_iter=9, grow_scale2d=0.25)
    rows, _ = one_round(strategy, make_model(3), [9.0, 1.0, 1.0], None, [1, 30, 30])
    assert rows == [1, 2, 1]


@pytest.mark.parametrize(("reset_every", "expected"), [(0, [1, 1, 1]), (9, [1, 1, 1]), (2, [0, 1, 1])])
def test_oversized_gaussians_go_only_after_a_reset(reset_every, expected):
    strategy, model = (
        strategy_with(reset_every=reset_every, refine_stop_iter=9, prune_scale3d=0.1),
        make_model(3),
    )
    model[0]["scales"].data[0, 1] = 0
    train_step(strategy, model, strategy.initialize_state(), 3, 0.0)
    assert descendants(model, 3) == expected


@pytest.mark.parametrize("scale", [0.5, 3.0])
@pytest.mark.parametrize("reset_every", [0, 1])
def test_pruning_splitting_and_reset_act_on_the_effective_opacity(scale, reset_every, device):
    head, opacities = ScalarScale(scale).to(device), torch.tensor([0.05, 0.15, 0.6, 0.9], device=device)
    results = []
    for opacity_head, divisor in ((None, 1.0), (head, scale)):
        strategy, model = (
            strategy_with(budget=4, prune_opa=0.1, reset_every=reset_every),
            make_model(4, device),
        )
        model[0]["opacities"].data.copy_(opacities.logit() / divisor)
        state = strategy.initialize_state(opacity_head=opacity_head)
        rows, _ = one_round(strategy, model, [1.0, 1.0, 9.0, 1.0], state=state, head=opacity_head)
        assert rows == [0, 1, 2, 1]
        results.append(torch.sigmoid(model[0]["opacities"] * divisor))
    torch.testing.assert_close(results[1], results[0])
    assert results[1][:2].tolist() == pytest.approx([0.15, 0.2 if reset_every else 0.9])
    moments = model[1]["opacities"].state[model[0]["opacities"]]
    assert bool(moments["exp_avg"].any()) != bool(reset_every)


@pytest.mark.parametrize(("alpha", "expected"), [(0, [2, 1]), (4, [1, 2])])
def test_the_peak_score_favours_a_gaussian_that_one_view_needs(alpha, expected, device):
    strategy = ScoreStrategy(**EVERY_STEP, budget=3, recycle=0, score="peak", alpha=alpha)
    gradients = [[1.1e-4, 16e-4]] + [[1.1e-4, 0.0]] * 15
    rows, state = one_round(strategy, make_model(2, device), gradients)
    assert rows == expected
    assert state["last_round"]["score"].min().item() == pytest.approx(16**0.25 / 16)


def test_recycling_spares_a_gaussian_that_few_views_show_but_need(device):
    strategy = ScoreStrategy(**EVERY_STEP, budget=3, recycle=0.34)
    radii = [[1, 1, 1]] + [[0, 1, 1]] * 8
    rows, _ = one_round(strategy, make_model(3, device), torch.ones(9, 3), [2.0, 1.0, 3.0], radii)
    assert rows.index(0) == 1
