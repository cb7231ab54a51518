"""The laws in `densify/round.py`, against a host that trains nothing and does its worst between rounds."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from splat_densify import ScoreStrategy
from splat_densify.densify import strategy as hooks
from splat_densify.densify.round import plan
from tests.densify.hosts import EVERY_STEP, WIDTH, make_model, noise, one_round, same, snapshot, train_step

MISHAPS = ["none", "transparent", "oversized", "no gradient", "one gradient", "out of frame", "non-finite"]
PLAIN = {"recycle": 0.05, "backdrop": 0.5, "fade": 0.3, "split": "long-axis", "reset_every": 0}


def troubled_round(strategy, model, state, step, mishap):
    """The backdrop is in no view, and the mishap strikes all other Gaussians."""
    params = model[0]
    near = state["backdrop"] == 0 if "backdrop" in state else torch.ones(len(params["means"]), dtype=bool)
    gradient = noise(model, step, 1e-3) * (mishap != "no gradient")
    if mishap == "transparent":
        params["opacities"].data[near] = -12
    elif mishap == "oversized":
        params["scales"].data[near & (noise(model, -step) < 0.45)] = 1
    elif mishap == "one gradient":
        gradient[1:] = 0
    elif mishap == "non-finite" and near.sum() > 1:
        params["sh0"].data[near.nonzero()[0]] = math.nan
    finite = int((near & params["sh0"].isfinite().flatten(1).all(1)).sum())
    radii = near * WIDTH * (mishap != "out of frame")
    train_step(strategy, model, state, step, gradient, noise(model, -step), radii)
    return finite


@pytest.mark.filterwarnings("ignore:Most Gaussians exceed")
@settings(max_examples=40)
@given(
    start=st.integers(1, 80),
    room=st.none() | st.integers(0, 400),
    mishaps=st.lists(st.sampled_from(MISHAPS), min_size=1, max_size=6),
    fields=st.fixed_dictionaries(
        {
            "recycle": st.sampled_from([0, 0.05, 0.99]),
            "backdrop": st.sampled_from([0, 0.5, 0.99]),
            "fade": st.sampled_from([0, 0.3, 0.99]),
            "split": st.sampled_from(["long-axis", "classic"]),
            "reset_every": st.sampled_from([0, 1, 2]),
            "sampling": st.sampled_from([0, 1]),
        }
    ),
)
@example(start=5, room=200, mishaps=["none", "transparent"], fields=PLAIN)  # only unseen backdrop is opaque
@example(start=80, room=None, mishaps=["transparent"] * 3, fields=PLAIN)
@example(start=80, room=0, mishaps=["no gradient"], fields=PLAIN | {"recycle": 0.99})
def test_never_over_the_budget_never_collapsing_and_ending_on_the_budget(start, room, mishaps, fields):
    budget = None if room is None else start + room
    strategy = ScoreStrategy(budget=budget, **EVERY_STEP | fields | {"refine_stop_iter": len(mishaps) + 1})
    model, state = make_model(start), strategy.initialize_state()
    for step, mishap in enumerate(mishaps, 1):
        before = troubled_round(strategy, model, state, step, mishap)
        record = state["last_round"]
        assert record["count"] == len(model[0]["means"]) <= (budget or math.inf)
        least = min(before, max(before, start) / 10)
        assert record["count"] - record["added"] >= least  # the survivors, before any growth
        assert (state["backdrop"] == 0).sum() >= least
    assert budget in (None, len(model[0]["means"]))
    assert all(param.isfinite().all() for param in model[0].values())


@settings(max_examples=10)
@given(fade=st.floats(0.2, 0.9), radius=st.integers(WIDTH // 4, WIDTH), logit=st.floats(-1, 4))
def test_fading_pauses_at_half_of_the_opacity_and_goes_on_once_that_is_won_back(fade, radius, logit):
    strategy = ScoreStrategy(budget=20, fade=fade, recycle=0, **EVERY_STEP | {"refine_stop_iter": 99})
    model, state = make_model(20), strategy.initialize_state()
    logits = model[0]["opacities"].data.add_(logit)
    start = logits.clone()
    for step in range(1, 13):
        train_step(strategy, model, state, step, 1.0, None, radius)
    assert (1 - fade) / 2 <= logits.sigmoid().mean() / start.sigmoid().mean() < 0.5
    logits.copy_(start)
    train_step(strategy, model, state, 13, 1.0, None, radius)
    assert (logits < start).all()


def test_a_budget_that_was_lowered_below_the_start_count_is_still_reached():
    strategy = ScoreStrategy(budget=100, recycle=0, **EVERY_STEP | {"refine_stop_iter": 3})
    model, state = make_model(100), strategy.initialize_state()
    model[0]["opacities"].data[:50] = -12
    train_step(strategy, model, state, 1, 0.0)
    strategy.budget = 60
    train_step(strategy, model, state, 2, 1.0)
    assert len(model[0]["means"]) == 60


def test_a_plan_changes_nothing_and_can_be_repeated(monkeypatch):
    def plan_twice(policy, stats, context, params):
        before = snapshot(model), strategy.state_dict(state), stats.generator.get_state()
        edits.extend(plan(policy, stats, context, params) for _ in range(2))
        assert same(snapshot(model), before[0])
        torch.testing.assert_close(strategy.state_dict(state), before[1], rtol=0, atol=0)
        assert stats.generator.get_state().equal(before[2])
        return edits[0]

    fields = {"budget": 300, "score": "random", "split": "classic", "backdrop": 0.3, "refine_stop_iter": 3}
    fields |= {"fade": 0.3, "sampling": 0.5}
    strategy, model, edits = ScoreStrategy(**EVERY_STEP | fields), make_model(50), []
    state = strategy.initialize_state()
    monkeypatch.setattr(hooks, "plan", plan_twice)
    one_round(strategy, model, noise(model, 0), state=state)
    (first, _), (second, _) = edits
    assert first.remove.any() and first.split.any() and first.insert and first.update
    assert first.origin.equal(second.origin)
    assert same(first.children.values, second.children.values)
