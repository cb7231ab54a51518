"""What a host's user meets first: a large cloud, a short run, a score that needs maps, a packed rendering."""

import math
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splat_densify import ScoreStrategy
from splat_densify.densify import Score
from splat_densify.densify.schedule import Schedule
from splat_densify.densify.scores import NAMED_SCORES, check_fed
from splat_densify.errors import InputError
from tests.densify.hosts import Scene, draw, make_model, noise, same, snapshot, train_step

ROUNDS = {"refine_start_iter": 2, "refine_every": 2, "refine_stop_iter": 9}  # at 4, 6 and 8


@pytest.mark.parametrize("first", [0, 4])
def test_a_start_above_the_budget_is_thinned_with_one_word(first, device):
    strategy, model, scene = ScoreStrategy(budget=50, **ROUNDS), make_model(400, device), Scene(400, device)
    strategy.check_sanity(*model)
    state, before, counts = strategy.initialize_state(), snapshot(model), []
    with pytest.warns(UserWarning, match="Thinned the start from 400 to 30") as said:
        for step in range(first, 9):
            train_step(strategy, model, state, step, noise(model, step), hook={"scene": scene})
            counts.append(len(model[0]["means"]))
            if step == 0:
                ids = model[0]["ids"].long()
                assert ids.min() < 100 and ids.max() > 300
                assert torch.equal(model[0]["means"], before["means"][ids])
                assert (model[0]["scales"] > before["scales"][ids] + 1).all()
    assert len(said) == 1
    assert max(counts) == counts[-1] == 50
    assert scene.ids.tolist() == model[0]["ids"].tolist()


def test_a_start_within_the_budget_is_left_as_it_is():
    strategy, model = ScoreStrategy(budget=50, **ROUNDS), make_model(50)
    before = snapshot(model)
    train_step(strategy, model, strategy.initialize_state(), 0, 1.0)
    assert same(snapshot(model), before)


@pytest.mark.parametrize("steps", [1, 2, 7, 70])
def test_a_short_run_of_known_length_ends_on_the_budget(steps):
    strategy, model = ScoreStrategy(budget=90, max_steps=steps), make_model(20)
    state = strategy.initialize_state()
    for step in range(steps):
        train_step(strategy, model, state, step, noise(model, step))
    assert len(model[0]["means"]) == 90


@given(st.integers(1, 40_000), st.sampled_from([15_000, math.inf]), st.sampled_from([0, 3000]))
def test_a_shortened_schedule_has_its_last_round_within_the_run(steps, stop, reset_every):
    schedule = Schedule(500, stop, 100, reset_every, 0)
    assert schedule.within(steps).last_round() < steps
    assert (schedule.within(steps) == schedule) == (stop <= steps)


def rounds_of(strategy, steps):
    return [step for step in range(steps) if strategy._schedule.is_round(step)]


@pytest.mark.parametrize(
    ("start", "fields"),
    [(3, {}), (90, {"refine_every": 70}), (90, {"refine_start_iter": 0}), (900, {"trained": True})],
)
def test_a_run_of_unknown_length_is_on_its_budget_early_and_goes_on_recycling(start, fields):
    strategy, model = ScoreStrategy(budget=300, **fields), make_model(start)
    state, counts = strategy.initialize_state(), {}
    for step in rounds_of(strategy, 1000):
        train_step(strategy, model, state, step, noise(model, step))
        counts[step] = len(model[0]["means"])
    assert {count for step, count in counts.items() if step >= 800} == {300}
    assert max(counts.values()) <= max(start, 300)
    assert state["last_round"]["recycled"] == state["last_round"]["added"] == 15


def test_a_trained_model_of_unknown_length_soon_follows_a_lowered_budget():
    strategy, model = ScoreStrategy(budget=100, trained=True), make_model(130)
    state = strategy.initialize_state()
    for step in (900, 1000):
        train_step(strategy, model, state, step, noise(model, step))
    assert len(model[0]["means"]) == 100


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [*range(110, 800, 10), 800, 900]),
        ({"refine_every": 250}, [250, 500, 750]),
        ({"refine_start_iter": 800}, list(range(810, 1000, 10))),
        ({"budget": None}, [600, 700, 800, 900]),
        ({"max_steps": 30_000}, [600, 700, 800, 900]),
        ({"refine_stop_iter": 5000}, [600, 700, 800, 900]),
    ],
)
def test_early_rounds_come_only_where_nobody_has_chosen_otherwise(fields, expected):
    assert rounds_of(ScoreStrategy(**{"budget": 9} | fields), 1000) == expected


@pytest.mark.parametrize("score", ["error", "importance"])
def test_a_score_without_its_maps_fails_in_the_first_step(score):
    strategy = ScoreStrategy(score=score)
    with pytest.raises(InputError, match=r"strategy\.observe_map\(state, info, "):
        train_step(strategy, make_model(4), strategy.initialize_state(), 0, 1.0)


@pytest.mark.parametrize(("blend", "warned"), [(None, 1), (print, 0)])
def test_a_first_photo_may_lack_its_mask_where_masks_can_come(blend, warned):
    state = {"rows": 4, "blend_weights": blend}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            check_fed(NAMED_SCORES["importance"], state, on_cuda=True)
    assert ["observe_map" in str(word.message) for word in said] == [True] * warned


@pytest.mark.parametrize("views", [1, 2])
def test_an_own_score_observes_the_same_packed_and_unpacked(views, device):
    class Depth(Score):
        def observe(self, params, info):
            depths = info["depths"]
            return self.per_gaussian(torch.stack([depths, torch.ones_like(depths)], -1), params, info)

    sums = []
    for packed in (False, True):
        strategy, model = ScoreStrategy(score=Depth()), make_model(200, device)
        state = strategy.initialize_state()
        info, loss = draw(model[0], views, packed=packed, absgrad=True)
        strategy.step_pre_backward(*model, state, 0, info)
        loss.backward()
        strategy.step_post_backward(*model, state, 0, info)
        assert torch.equal(state["score_sums"][:, 1], state["count"])
        assert state["count"].min() < state["count"].max() == views
        sums.append(state["score_sums"])
        with pytest.raises(InputError, match="per_gaussian"):
            Score.per_gaussian(torch.ones(3), model[0], info)
    alike = sums[0][:, 1] == sums[1][:, 1]  # gsplat 1.4's two layouts can cull differently at the edge
    assert alike.sum() >= 199
    torch.testing.assert_close(sums[0][alike], sums[1][alike])
