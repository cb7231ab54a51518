"""Our CPU renderer against gsplat's CUDA kernels: live on a GPU or emulated, and from recordings anywhere."""

import os
from pathlib import Path

import numpy as np
import pytest

from splat_densify.render.choosing import RASTERIZER_SWITCH
from tests.cuda import emulation
from tests.cuda.cases import CASES, answers, disagreements, errors, record, recorded

RECORDINGS = Path(__file__).parent / "recordings"


def test_cpu_matches_gsplats_kernels(gpu, monkeypatch):
    monkeypatch.setenv(RASTERIZER_SWITCH, "gsplat")
    recording = os.environ.get("SPLAT_DENSIFY_RECORD")
    assert not (recording and emulation.installed()), "recordings must come from a real GPU"
    failures = {}
    for case in CASES:
        ours, theirs = answers(case, "cpu"), answers(case, gpu)
        if recording:
            record(RECORDINGS, case, theirs)
        print(f"\n{case}:", ", ".join(f"{name} {error:.0e}" for name, error in errors(ours, theirs).items()))
        failures |= {(case, name): error for name, error in disagreements(ours, theirs).items()}
    assert not failures


def test_cpu_matches_recordings_of_gsplats_kernels():
    if not RECORDINGS.is_dir():
        pytest.skip("nothing is recorded yet: run scripts/check_cuda.py --record on a GPU")
    for case in CASES:
        assert not disagreements(answers(case, "cpu"), recorded(RECORDINGS, case)), case


@pytest.mark.parametrize("case", CASES)
def test_the_comparison_passes_equal_answers_and_catches_each_wrong_one(case, tmp_path):
    ours = answers(case, "cpu")
    record(tmp_path, case, ours)
    theirs = recorded(tmp_path, case)
    assert not disagreements(ours, theirs)
    for name in ours:
        for factor in (1.02, np.nan):
            assert set(disagreements(ours | {name: ours[name] * factor}, theirs)) == {name}
