"""Strategies and their states in every format. Each was saved between two rounds of a run of 13 steps."""

import pickle
from dataclasses import fields

import pytest
import torch
import yaml

from splat_densify import ScoreStrategy
from splat_densify.densify.state import COLUMNS, VALUES
from splat_densify.errors import InputError
from splat_densify.kernels.upstream import DefaultStrategy
from splat_densify.stored.strategy import FORMAT
from tests.densify.hosts import HEIGHT, WIDTH, make_model, noise, snapshot, train_step
from tests.stored.comparing import assert_holds, without
from tests.stored.host import FILES

FIRST, STEPS = FILES / "0.1.0", 13
GIVEN = {
    "budget": {"budget": 260, "backdrop": 0.25, "score": "importance"},
    "resets": {"budget": 260, "backdrop": 0.25, "reset_every": 7, "fade": 0, "score": "random"},
    "threshold": {"absgrad": False, "split": "classic", "grow_scale3d": 0.035, "score": "sensitivity"},
}


def blend(info, maps, count):
    return maps.flatten(0, 2)[:count]


def run(strategy, params, state, first):
    model = params, {name: torch.optim.Adam([param]) for name, param in params.items()}
    for step in range(first, STEPS):
        mask = (torch.arange(HEIGHT * WIDTH) % (step + 2) == 0).reshape(HEIGHT, WIDTH)
        gradient, sensitivity, radii = (noise(model, step + n, k) for n, k in ((0, 4e-4), (20, 1), (40, 9)))
        mask = mask if strategy.score == "importance" else None
        train_step(strategy, model, state, step, gradient, sensitivity, radii, pixel_map=mask)
    return snapshot(model)


def first_strategies(kind):
    text = (FIRST / f"strategies.{kind}").read_bytes()
    return pickle.loads(text) if kind == "pickle" else yaml.unsafe_load(text)


def check_finishes(strategy, saved, state, first=5):
    """With as many Gaussians as the release that saved it ended on."""
    result = run(strategy, torch.nn.ParameterDict(saved["params"]), state, first)
    expected = len(saved["result"]["means"])
    assert len(result["means"]) == (expected if strategy.budget else pytest.approx(expected, rel=0.05))
    assert expected != len(saved["params"]["means"])


def check_resumes(strategy, saved, first=5):
    state = strategy.initialize_state(blend_weights=blend)
    strategy.load_state_dict(state, saved["state"])
    assert_holds(strategy.state_dict(state), without(saved["state"], "format"))
    check_finishes(strategy, saved, state, first)


@pytest.mark.parametrize("kind", ["pickle", "yaml"])
@pytest.mark.parametrize("name", GIVEN)
def test_a_strategy_and_state_of_format_1_arrive_whole_and_finish_their_run(name, kind):
    strategy = first_strategies(kind)[name]
    assert {field: getattr(strategy, field) for field in GIVEN[name]} == GIVEN[name]
    check_resumes(strategy, torch.load(FIRST / f"strategy-{name}.pt", weights_only=True))


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_a_state_of_a_later_format_arrives_whole_and_finishes_its_run(number):
    saved = torch.load(FILES / f"formats/strategy-{number}.pt", weights_only=True)
    assert saved["state"]["format"] == number
    strategy = ScoreStrategy.__new__(ScoreStrategy)
    strategy.__setstate__(saved["fields"])  # as pickle would
    check_resumes(strategy, saved, first=8)


def test_a_state_that_was_pickled_whole_finishes_its_run():
    state = torch.load(FIRST / "strategy-whole-state.pt", weights_only=False) | {"blend_weights": blend}
    saved = torch.load(FIRST / "strategy-budget.pt", weights_only=True)
    check_finishes(first_strategies("pickle")["budget"], saved, state)


def test_a_strategy_under_method_comes_back_from_yaml():
    strategy = yaml.unsafe_load((FILES / "0.3.0/strategy.yaml").read_text())
    assert (strategy.budget, strategy.max_steps, strategy.refine_every, strategy.solid) == (60, 80, 8, True)
    assert strategy == pickle.loads((FILES / "0.3.0/host-pool.pickle").read_bytes())[2]


def test_a_stored_strategy_takes_no_field_from_todays_defaults():
    """A new field fails this, until `stored/strategy.py` gives old strategies the value that turns it off."""
    ours = {field.name for field in fields(ScoreStrategy)} - {field.name for field in fields(DefaultStrategy)}
    assert {"budget", "solid"} < ours <= set(vars(first_strategies("pickle")["budget"]))


def test_an_upgrade_adds_all_that_todays_state_saves():
    """A new column or value fails this, until `stored/strategy.py` has a format that adds it."""
    strategy, saved = ScoreStrategy(), torch.load(FIRST / "strategy-budget.pt", weights_only=True)["state"]
    state = strategy.initialize_state()
    strategy.load_state_dict(state, saved)
    assert set(strategy.state_dict(state)) == {"format", *COLUMNS, *VALUES}
    assert "format" not in saved


def test_a_state_of_format_1_from_before_the_first_step_starts_a_run():
    schedule = {"refine_start_iter": 0, "refine_every": 3, "refine_stop_iter": STEPS, "max_steps": STEPS}
    strategy = ScoreStrategy(budget=30, **schedule)
    state, sums = strategy.initialize_state(), ("count", "grad2d", "grad2d_fourth", "sensitivity")
    saved = dict.fromkeys((*sums, "carried_count", "score_sums", "last_round"))
    strategy.load_state_dict(state, saved | {"scene_scale": 1.0, "seed": 0, "non_finite": 0})
    assert len(run(strategy, make_model(9)[0], state, 0)["means"]) == 30


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved | {"format": 99}, "has format 99.*Upgrade splat-densify"),
        (lambda saved: saved | {"format": "ply"}, "no state_dict.*its format is 'ply'"),
        (lambda saved: {"format": 1}, "no state_dict.*lacks count"),
        (lambda saved: None, "no state_dict.*NoneType"),
    ],
)
def test_a_state_that_cannot_be_read_is_named_and_replaces_nothing(spoil, message):
    strategy = ScoreStrategy()
    state = strategy.initialize_state(2.0)
    with pytest.raises(InputError, match=message):
        strategy.load_state_dict(state, spoil(strategy.state_dict(strategy.initialize_state())))
    assert state == strategy.initialize_state(2.0)
