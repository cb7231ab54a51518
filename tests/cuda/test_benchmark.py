"""The GPU benchmark's own logic, on a tiny scene."""

import math
import sys
from importlib import import_module
from pathlib import Path

import pytest

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "scripts"), *sys.path])
    module = import_module("benchmarking.gpu.runs")
    for name, value in {"_STEPS_AT_A_TIME": 2, "EARLY_STEPS": 2, "STEPS": 6}.items():
        monkeypatch.setattr(module, name, value)
    return module


def test_gsplats_run_goes_on_after_its_time_is_up(gpu, runs, tmp_path):
    write_demo_dataset(tmp_path / "demo", size=24, views=9)
    dataset, device, progress = (
        load_dataset(tmp_path / "demo"),
        runs.torch.device(gpu, 0),
        tmp_path / "a/run.pt",
    )
    whole = runs.plain_run(dataset, device, math.inf, progress)
    for rows, waits in (1, True), (1, True), (2, False):
        pieces = runs.plain_run(dataset, device, 0, progress)
        assert (len(pieces), progress.exists()) == (rows, waits)
    early, last = (float(row[4]) for row in whole)
    assert last > early + 0.1
    assert [float(row[4]) for row in pieces] == pytest.approx([early, last], abs=0.02)
