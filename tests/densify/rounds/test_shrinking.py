"""A model above its budget shrinks a share at a time, by what each Gaussian contributes."""

from itertools import pairwise

import pytest
import torch

from splat_densify import ScoreStrategy
from tests.densify.hosts import Scene, make_model, noise, train_step

ROUNDS = {"refine_start_iter": 0, "refine_every": 2, "refine_stop_iter": 21}


def counts_over(steps, strategy, model, state, **options):
    """Each Gaussian contributes as much as its id says."""
    counts = []
    for step in steps:
        train_step(strategy, model, state, step, noise(model, step), model[0]["ids"] + 1, **options)
        counts.append(len(model[0]["means"]))
    return counts


@pytest.mark.parametrize("lowered_at", [3, 17, 40], ids=["early", "near the last round", "after it"])
@pytest.mark.parametrize("recycle", [0, 0.05])
def test_a_lowered_budget_is_reached_and_keeps_those_that_contribute_most(lowered_at, recycle, device):
    strategy, model = ScoreStrategy(budget=300, recycle=0, backdrop=0, **ROUNDS), make_model(300, device)
    state, scene = strategy.initialize_state(), Scene(300, device)
    counts_over(range(1, lowered_at), strategy, model, state, hook={"scene": scene})
    strategy.budget, strategy.recycle = 100, recycle
    counts = counts_over(range(lowered_at, 60), strategy, model, state, hook={"scene": scene})
    assert counts[-1] == 100
    assert counts == sorted(counts, reverse=True)
    assert counts[0] == 300
    assert model[0]["ids"].min() >= 200
    assert scene.ids.tolist() == model[0]["ids"].tolist()
    if lowered_at == 17:
        assert counts[20 - 17] == 100  # faster, so as to end with the last round
    else:
        assert min(after / before for before, after in pairwise(counts)) > 0.84


def test_a_trained_start_is_not_thinned_and_gets_no_backdrop():
    strategy, model = ScoreStrategy(budget=100, trained=True, backdrop=0.9, **ROUNDS), make_model(3000)
    state = strategy.initialize_state()
    counts = counts_over(range(1, 22), strategy, model, state)
    assert (counts[0], counts[-1]) == (3000, 100)
    assert model[0]["ids"].min() >= 2890  # later rounds recycle

    strategy.budget, model, state = 400, make_model(100), strategy.initialize_state()
    counts_over(range(1, 3), strategy, model, state)
    assert not state["unseen"].any()


def test_a_trained_start_shrinks_by_one_factor_until_the_last_round():
    strategy, model = ScoreStrategy(budget=1000, trained=True, **ROUNDS), make_model(2000)
    counts = sorted(set(counts_over(range(1, 22), strategy, model, strategy.initialize_state())))
    assert [low / high for low, high in pairwise(counts)] == pytest.approx([0.5**0.1] * 10, abs=0.002)


def test_what_no_view_showed_goes_last():
    strategy, model = ScoreStrategy(budget=10, trained=True, **ROUNDS), make_model(100)
    state, seen = strategy.initialize_state(), torch.arange(100) >= 20
    for step in 1, 2:
        train_step(strategy, model, state, step, 1.0, model[0]["ids"] + 1, seen)
    assert model[0]["ids"].tolist() == [*range(20), *range(41, 100)]


def test_parents_are_drawn_in_proportion_to_the_square_of_their_gradient():
    gradient = 1.0 + torch.arange(4000) % 2

    def strong_share(**fields):
        strategy = ScoreStrategy(
            budget=4400, recycle=0, score=None, **ROUNDS | {"refine_stop_iter": 3}, **fields
        )
        model = make_model(4000)
        train_step(strategy, model, {**strategy.initialize_state(), "seed": 1}, 2, gradient)
        return float((model[0]["ids"][-400:] % 2).mean())

    assert strong_share() == pytest.approx(0.8, abs=0.06)
    assert strong_share(sampling=0) == 1
