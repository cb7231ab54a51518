import pickle

import pytest
import torch
import yaml

from splat_densify import ScoreStrategy
from splat_densify.densify.saving import FORMAT
from splat_densify.densify.state import COLUMNS, VALUES
from splat_densify.errors import InputError
from tests.densify import later_formats
from tests.densify.format1 import FOLDER, RUNS, SAVED_AT, SCHEDULE, STEPS, blend, run
from tests.densify.hosts import make_model


def stored_strategies(kind):
    text = (FOLDER / f"strategies.{kind}").read_bytes()
    return pickle.loads(text) if kind == "pickle" else yaml.unsafe_load(text)


def check_finishes_as_it_did(strategy, saved, state, step=SAVED_AT):
    result = run(strategy, torch.nn.ParameterDict(saved["params"]), state, range(step, STEPS))
    torch.testing.assert_close(result, saved["result"])


@pytest.mark.parametrize("kind", ["pickle", "yaml"])
@pytest.mark.parametrize("name", RUNS)
def test_a_strategy_and_state_of_format_1_finish_their_run_as_they_did(name, kind):
    strategy, saved = stored_strategies(kind)[name], torch.load(FOLDER / f"{name}.pt", weights_only=True)
    state = strategy.initialize_state(blend_weights=blend)
    strategy.load_state_dict(state, saved["state"])
    check_finishes_as_it_did(strategy, saved, state)


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_a_state_of_a_later_format_finishes_its_run_as_it_did(number):
    saved = torch.load(later_formats.file_of(number), weights_only=True)
    strategy = ScoreStrategy.__new__(ScoreStrategy)
    strategy.__setstate__(saved["fields"])  # as pickle would
    state = strategy.initialize_state()
    strategy.load_state_dict(state, saved["state"])
    check_finishes_as_it_did(strategy, saved, state, later_formats.SAVED_AT)


def test_a_state_that_was_pickled_whole_finishes_its_run_as_it_did():
    state = torch.load(FOLDER / "whole_state.pt", weights_only=False) | {"blend_weights": blend}
    saved = torch.load(FOLDER / "budget.pt", weights_only=True)
    check_finishes_as_it_did(stored_strategies("pickle")["budget"], saved, state)


def test_a_stored_strategy_takes_no_field_from_todays_defaults():
    """A new field fails this, until a `__setstate__` gives old strategies the value that keeps their ways."""
    assert set(ScoreStrategy.__annotations__) <= set(vars(stored_strategies("pickle")["budget"]))


def test_an_upgrade_adds_all_that_todays_state_saves():
    """A new column or value fails this, until `saving.py` has a frozen value for it."""
    strategy, saved = ScoreStrategy(), torch.load(FOLDER / "budget.pt", weights_only=True)["state"]
    state = strategy.initialize_state()
    strategy.load_state_dict(state, saved)
    assert set(strategy.state_dict(state)) == {"format", *COLUMNS, *VALUES}
    assert "format" not in saved


def test_a_state_of_format_1_from_before_the_first_step_starts_a_run():
    strategy = ScoreStrategy(**SCHEDULE, budget=30)
    state, sums = strategy.initialize_state(), ("count", "grad2d", "grad2d_fourth", "sensitivity")
    saved = dict.fromkeys((*sums, "carried_count", "score_sums", "last_round"))
    strategy.load_state_dict(state, saved | {"scene_scale": 1.0, "seed": 0, "non_finite": 0})
    assert len(run(strategy, make_model(9)[0], state, range(STEPS))["means"]) == 30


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
