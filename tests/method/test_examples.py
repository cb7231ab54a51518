"""The examples run, on smaller photos and for fewer steps."""

import random
from importlib import import_module
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    random.seed(0)


def test_the_growing_scene_ends_on_its_budget_and_shows_every_frame():
    example = import_module("growing_scene")
    result = example.main(size=48, views=8, steps_a_frame=10)
    assert result["gaussians"] == example.BUDGET
    assert result["worst PSNR"] > 20


def test_repainting_changes_the_picture_and_no_frozen_value():
    result = import_module("repaint").main(size=48, views=8, steps=80)
    assert result["frozen values changed"] == 0
    assert result["error after"] < 0.95 * result["error before"]  # most of it lies in the frozen part
