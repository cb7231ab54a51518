import pickle

import pytest
import torch
import yaml

from splat_densify import ScoreStrategy
from tests.densify.format1 import FOLDER, RUNS, SAVED_AT, STEPS, blend, run


def stored_strategies(kind):
    text = (FOLDER / f"strategies.{kind}").read_bytes()
    return pickle.loads(text) if kind == "pickle" else yaml.unsafe_load(text)


def check_finishes_as_it_did(strategy, saved, state):
    result = run(strategy, torch.nn.ParameterDict(saved["params"]), state, range(SAVED_AT, STEPS))
    torch.testing.assert_close(result, saved["result"])


@pytest.mark.parametrize("kind", ["pickle", "yaml"])
@pytest.mark.parametrize("name", RUNS)
def test_a_strategy_and_state_of_format_1_finish_their_run_as_they_did(name, kind):
    strategy, saved = stored_strategies(kind)[name], torch.load(FOLDER / f"{name}.pt", weights_only=True)
    state = strategy.initialize_state(blend_weights=blend)
    strategy.load_state_dict(state, saved["state"])
    check_finishes_as_it_did(strategy, saved, state)


def test_a_state_that_was_pickled_whole_finishes_its_run_as_it_did():
    state = torch.load(FOLDER / "whole_state.pt", weights_only=False) | {"blend_weights": blend}
    saved = torch.load(FOLDER / "budget.pt", weights_only=True)
    check_finishes_as_it_did(stored_strategies("pickle")["budget"], saved, state)


def test_a_stored_strategy_takes_no_field_from_todays_defaults():
    """A new field fails this, until a `__setstate__` gives old strategies the value that keeps their ways."""
    assert set(ScoreStrategy.__annotations__) <= set(vars(stored_strategies("pickle")["budget"]))
