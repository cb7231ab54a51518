"""Compiling is timed apart from training."""

from itertools import count
from types import SimpleNamespace

import numba

from splat_densify.kernels import jit, stopwatch  # noqa: F401 - importing `jit` starts the timing of Numba
from splat_densify.kernels.stopwatch import COMPILING, Stopwatch
from splat_densify.train.run import journal


def test_nested_blocks_count_once(monkeypatch):
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=count().__next__))
    watch = Stopwatch()
    with watch, watch:
        pass
    assert watch.seconds == 1


def test_numba_is_timed_while_it_compiles_and_not_while_it_runs():
    double, before = numba.njit(lambda x: 2 * x), COMPILING.seconds
    double(1)
    compiled = COMPILING.seconds
    double(2)
    assert before < compiled == COMPILING.seconds


def test_a_step_that_compiles_is_divided(monkeypatch):
    clock = SimpleNamespace(perf_counter=iter([0, 1, 8, 10]).__next__)
    for module in stopwatch, journal:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(COMPILING, "seconds", 100)
    record = journal.Journal(SimpleNamespace(device="cpu"))
    with record.timing(), COMPILING:
        pass
    assert (record.seconds, record.compile_seconds) == (3, 7)
